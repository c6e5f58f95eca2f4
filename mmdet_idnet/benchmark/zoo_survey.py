"""Puts one zoo config for each kind of detector through the parity check, with random weights."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.config import Config

from ..datasets.scenes import scene
from ..errors import InputError, first_line
from ..models.parity import check_parity
from ..workflows.loading import build_model, read_config
from ..workflows.recipe import retrofit_config
from ..workflows.sources import zoo_folder

_SIDE = 384  # large enough for SSD300, and a multiple of every neck's stride


def _kind(model: dict) -> tuple:
    """The classes of the detector, of its head, and of a RoI head's last box head."""
    head = model.get('roi_head') or model.get('bbox_head') or {}
    head = head[-1] if isinstance(head, list) else head
    box_head = head.get('bbox_head') or {}
    box_head = box_head[-1] if isinstance(box_head, list) else box_head
    return model.get('type'), head.get('type'), box_head.get('type')


def _batch() -> dict:
    pixels = scene(np.random.default_rng(0), 20, (_SIDE, _SIDE))[0]
    shapes = dict(img_shape=(_SIDE, _SIDE), ori_shape=(_SIDE * 5 // 4,) * 2)
    sample = DetDataSample(metainfo=dict(shapes, scale_factor=(0.8, 0.8), img_id=0))
    return dict(inputs=[torch.from_numpy(pixels).permute(2, 0, 1)], data_samples=[sample])


def _check(stock: Config, device: str | None) -> None:
    torch.manual_seed(0)
    model_cfg = retrofit_config(stock, '', 1).model
    check_parity(build_model(model_cfg, device), model_cfg, [_batch()])


def survey(folders: Sequence[str], device: str | None) -> Iterator[tuple[str, str, str]]:
    """Each config's name; 'served', 'refused' or 'crashed'; and the reason."""
    root, seen = zoo_folder() / 'configs', set()
    for folder in folders:
        if not (root / folder).is_dir():
            raise InputError(f"MMDetection's zoo has no folder {folder!r} in {root}")
    paths = [path for folder in folders or ['[!_]*'] for path in root.glob(f'{folder}/*.py')]
    # Where there is a choice, a small ResNet is the quickest and needs no other package.
    paths.sort(key=lambda path: ('r18' not in path.name, 'r50' not in path.name, path.name))
    for path in paths:
        try:
            stock = read_config(path)
        except InputError:  # a fragment, or one that imports another package
            continue
        if _kind(stock.model) in seen or 'type' not in stock.model:
            continue
        seen.add(_kind(stock.model))
        name = str(path.relative_to(root))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter('ignore')
                _check(stock, device)
        except InputError as error:
            yield name, 'refused', str(error)
        except Exception as error:
            yield name, 'crashed', first_line(error)
        else:
            yield name, 'served', ''
