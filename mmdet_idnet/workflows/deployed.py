"""A model as it is deployed: with its class names and threshold, and none of its data at hand."""

from typing import Any, NamedTuple

from mmdet.models import RPNHead
from mmdet.registry import DATASETS
from mmengine.config import Config

from ..checkpoints import check_class_names, trained_classes
from ..datasets.pipelines import inference_dataset
from ..errors import InputError
from ..models import IDNet
from .loading import build_as_written, load_weights

DEFAULT_THRESHOLD = 0.3  # MMDetection's, for drawing


class Deployed(NamedTuple):
    model: Any
    cfg: Config
    classes: list[str]
    threshold: float  # for counting
    threshold_source: str

    @property
    def meta(self) -> dict:
        """For a visualizer. MMDetection's random palette is seeded, and fits any class count."""
        palette = (inference_dataset(self.cfg).get('metainfo') or {}).get('palette')
        fits = isinstance(palette, list) and len(palette) >= len(self.classes)
        return dict(classes=self.classes, palette=palette if fits else 'random')


def _classes(cfg: Config, meta: dict, checkpoint: str) -> list[str]:
    dataset, stored = inference_dataset(cfg), trained_classes(meta)
    named = trained_classes(dataset.get('metainfo') or {})
    if named:
        check_class_names(stored, named, checkpoint)
    usual = getattr(DATASETS.get(dataset['type']), 'METAINFO', {}).get('classes')
    return list(map(str, named or (usual or () if stored is None else stored)))


def load_deployed(
    cfg: Config, checkpoint: str, device: str | None, threshold: float | None = None
) -> Deployed:
    """A stock config gives the stock model, in MMDetection's own classes."""
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f'--score-thr must be from 0 to 1, not {threshold}')
    model = build_as_written(cfg.model, device)
    classes = _classes(cfg, load_weights(model, checkpoint), checkpoint)
    parts = (part for part in model.modules() if not isinstance(part, RPNHead))
    counts = {getattr(part, 'num_classes', None) for part in parts} - {None}
    if len(classes) not in (counts or {len(classes) or None}):
        raise InputError(
            f"{checkpoint} and its config name {len(classes)} classes, which is not the model's "
            "num_classes. List them in the test data set's metainfo.classes."
        )
    is_ours = isinstance(model, IDNet)
    if is_ours and model.head.settings.selection.with_rin and not model.head.has_trained_rin:
        raise InputError(
            f'{checkpoint} has no trained RIN, which this config needs. Pass the checkpoint that '
            "`retrofit` wrote, or the stock detector's own config."
        )
    if threshold is not None:
        return Deployed(model, cfg, classes, threshold, 'as you asked')
    if is_ours and (saved := model.head.count_threshold) is not None:
        return Deployed(model, cfg, classes, saved, 'that counted best on the validation images')
    source = 'the default, as this model has no threshold of its own (--score-thr sets one)'
    return Deployed(model, cfg, classes, DEFAULT_THRESHOLD, source)
