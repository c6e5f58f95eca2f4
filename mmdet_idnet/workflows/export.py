"""Writes a model as one ONNX file, and checks that file against torch on real images."""

import copy
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.structures import InstanceData

from ..console import log_to, progress, say
from ..datasets.batches import spread_over
from ..datasets.checks import build_dataset
from ..datasets.media import open_source
from ..datasets.pipelines import inference_dataset
from ..errors import InputError, blaming
from ..export.preprocessing import preprocessing_of
from ..files import replacing
from ..models.candidates import rescaled
from ..models.conversion import as_idnet
from ..models.families.tracing import tracer_of
from ..models.parity import agreement
from .deployed import Deployed, load_deployed
from .predict import packer

IMAGES = 10
_INSTALL = '`pip install ".[export]"` in a clone, and `pip install --no-deps mmdeploy==1.3.1`'
# Rounding can decide a tie the other way, which moves a few neighbours' scores a little.
_MIN_AGREEMENT, _PIXELS, _SCORE = 0.9, 0.5, 0.02


def _images(cfg: Config, source: Path | None) -> list[dict]:
    if source is not None:
        frames = zip(range(IMAGES), open_source(source, source / '.none'))
        packed = [packer(cfg)(frame) for _, frame in frames]
        for error in (image for image in packed if isinstance(image, InputError)):
            raise error
        return [{key: image[key] for key in ('inputs', 'data_samples')} for image in packed]  # type: ignore[index]
    with blaming('The test images, on which the file is checked, cannot be read. Pass --images'):
        dataset = build_dataset((cfg.get('test_dataloader') or cfg.val_dataloader).dataset)
        return spread_over(dataset, IMAGES)


def metadata_of(deployed: Deployed) -> dict[str, str]:
    """Each value is JSON."""
    pipeline = inference_dataset(deployed.cfg)['pipeline']
    values = dict(
        classes=deployed.classes,
        count_threshold=deployed.threshold,
        preprocessing=preprocessing_of(pipeline, deployed.model.data_preprocessor),
    )
    return {key: json.dumps(value) for key, value in values.items()}


def onnx_session(model: Any, example: torch.Tensor, metadata: dict[str, str]) -> tuple[bytes, Any]:
    """The content of the file, and an ONNX Runtime session on it."""
    with blaming(f'Export needs {_INSTALL}'):
        import onnxruntime

        from ..export.onnx_file import onnx_model

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads would go on spinning after a run, and slow down whatever runs next.
    options.add_session_config_entry('session.force_spinning_stop', '1')
    with blaming(f'{model.stock_class.__name__} cannot be exported'):
        content = onnx_model(model, example, metadata).SerializeToString()
        return content, onnxruntime.InferenceSession(content, options, ['CPUExecutionProvider'])


def run_onnx(session: Any, model: Any, image: dict) -> InstanceData:
    """The detections of an ONNX Runtime session on a packed image, as `model` would give them."""
    data = model.data_preprocessor(pseudo_collate([copy.deepcopy(image)]), False)
    (dets,), (labels,) = map(
        torch.from_numpy, session.run(None, dict(input=data['inputs'].numpy()))
    )
    found = InstanceData(bboxes=dets[:, :4], scores=dets[:, 4], labels=labels)
    return rescaled(found[found.scores > 0], data['data_samples'][0].metainfo)


@torch.no_grad()
def _check(session: Any, model: Any, images: list[dict]) -> str:
    shares, counts = [], []
    for image in progress(images, 'Checking'):
        expected = model.test_step(pseudo_collate([copy.deepcopy(image)]))[0].pred_instances
        found = run_onnx(session, model, image)
        shares.append(agreement(found, expected, _PIXELS, _SCORE))
        counts.append(len(found) + len(expected))
    if not sum(counts):
        raise InputError(
            f'The model finds nothing in {len(images)} images, so its export cannot be checked. '
            'Pass --images with some that show its objects.'
        )
    share = np.average(shares, weights=counts)
    result = (
        f'{share:.1%} of the detections in {len(images)} images are the same in ONNX Runtime and '
        f'in torch, within {_PIXELS} px and {_SCORE} in score'
    )
    if share < _MIN_AGREEMENT:
        raise InputError(f'Nothing was written: only {result}')
    return result


def export(
    cfg: Config, checkpoint: str, out: Path, images: Path | None = None, overwrite: bool = False
) -> None:
    if out.suffix != '.onnx':
        raise InputError(f'--out must end in .onnx, but it is {out}')
    if out.exists() and not overwrite:
        raise InputError(f'{out} exists. Choose another --out, or pass --overwrite.')
    cfg.model = as_idnet(cfg.model)
    deployed = load_deployed(cfg, checkpoint, 'cpu')
    model = deployed.model
    tracer_of(model)
    packed = _images(cfg, images)
    example = model.data_preprocessor(pseudo_collate(copy.deepcopy(packed[:1])), False)['inputs']
    addition = ' with IDNet+' * model.head.settings.selection.with_rin
    say(f'Exporting {model.stock_class.__name__}{addition}')
    content, session = onnx_session(model, example, metadata_of(deployed))
    say(_check(session, model, packed))
    with replacing(out) as partial:
        partial.write_bytes(content)
    log_to(out.with_suffix('.onnx.log'))
    say(f'Wrote {out}, {len(content) / 1e6:.0f} MB. It counts from {deployed.threshold:.3f} up.')
