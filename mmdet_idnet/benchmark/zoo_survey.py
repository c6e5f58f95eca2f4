"""Puts one zoo config for each kind of detector through the parity check, with random weights."""

import contextlib
import copy
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.structures import InstanceData
from torch import nn

from ..datasets.pipelines import nested_dicts
from ..datasets.scenes import scene
from ..errors import InputError, first_line
from ..models import IDNet
from ..models.families import FAMILIES, IDNetRoIHead
from ..models.parity import check_parity
from ..workflows.loading import build_model, read_config
from ..workflows.recipe import retrofit_config
from ..workflows.sources import zoo_folder

_SIDE = 384  # large enough for SSD300, and a multiple of every neck's stride
_PROPOSALS = 100  # enough to overlap, and a tenth of a RoI head's usual work


def _kind(model: dict) -> tuple:
    """The classes of the detector, of its head, and of a RoI head's last box head."""
    head: Any = next(filter(None, (model.get(family.key) for family in FAMILIES)), {})
    head = head[-1] if isinstance(head, list) else head
    box_head = head.get('bbox_head') or {}
    box_head = box_head[-1] if isinstance(box_head, list) else box_head
    return model.get('type'), head.get('type'), box_head.get('type')


def _batch(with_proposals: bool) -> dict:
    pixels, objects, _ = scene(np.random.default_rng(0), 20, (_SIDE, _SIDE))
    shapes = dict(img_shape=(_SIDE, _SIDE), ori_shape=(_SIDE * 5 // 4,) * 2)
    sample = DetDataSample(metainfo=dict(shapes, scale_factor=(0.8, 0.8), img_id=0))
    if with_proposals:
        boxes = torch.from_numpy(np.stack([shape.box for shape in objects])).float()
        sample.proposals = InstanceData(bboxes=torch.cat([boxes, boxes + 2]))
    return dict(inputs=[torch.from_numpy(pixels).permute(2, 0, 1)], data_samples=[sample])


@torch.no_grad()
def _normalise(model: IDNet, batch: dict) -> None:
    """Give BatchNorm this image's statistics. Without them, deep random layers overflow."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.train().momentum = 1.0
    with contextlib.suppress(Exception):  # the parity check says what is wrong with the model
        model.test_step(copy.deepcopy(batch))
    model.eval()


def _check(stock: Config, device: str | None) -> None:
    torch.manual_seed(0)
    model_cfg = retrofit_config(stock, '', 1).model
    rpn_settings = model_cfg.test_cfg.get('rpn')
    if rpn_settings:
        rpn_settings.max_per_img = _PROPOSALS
    for part in nested_dicts(model_cfg):
        if isinstance(part, dict) and part.get('use_torchvision'):
            part['use_torchvision'] = False  # mmcv has the same op
    model = build_model(model_cfg, device)
    batch = _batch(with_proposals=isinstance(model.head, IDNetRoIHead) and not model.with_rpn)
    _normalise(model, batch)
    check_parity(model, model_cfg, [{key: only for key, (only,) in batch.items()}])


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Models warn and log as they are built, which would bury the survey's own lines."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter('ignore')
            yield
    finally:
        logging.disable(logging.NOTSET)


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
            with _quiet():
                stock = read_config(path)
        except InputError:  # a fragment, or one that imports another package
            continue
        if _kind(stock.model) in seen or 'type' not in stock.model:
            continue
        seen.add(_kind(stock.model))
        name = str(path.relative_to(root))
        try:
            with _quiet():
                _check(stock, device)
        except InputError as error:
            yield name, 'refused', str(error)
        except Exception as error:
            yield name, 'crashed', first_line(error)
        else:
            yield name, 'served', ''
