"""The check that decides whether a detector can be served, whatever its classes are called.

With the detector's own NMS as the post-process, our path must give the stock detections.
"""

import copy
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from mmengine.model import revert_sync_batchnorm
from mmengine.structures import InstanceData

from ..datasets.batches import single_batches
from ..errors import InputError, first_line
from .conversion import as_stock, drop_pretrained
from .detector import IDNet

_IMAGES = 3
_SCORE_THR_FACTORS = (1, 0.3, 0.1, 0)
# Under this NMS any box suppresses any other, even if they lie apart or have no area.
_SUPPRESS_ALL = dict(type='nms', iou_threshold=-1.0, offset=1)
_NMS_PRE = 300  # a level: enough to suppress, and quick with no threshold at all
# Rounding can decide a tie between two boxes the other way, so a few may differ.
_MIN_AGREEMENT = 0.95
_PIXELS, _SCORE, _MASK_SHARE = 0.05, 1e-3, 0.02


def agreement(
    ours: InstanceData, stock: InstanceData, pixels: float = _PIXELS, score: float = _SCORE
) -> float:
    """The share of detections that have a twin on the other side, masks included."""
    twins = (ours.bboxes[:, None] - stock.bboxes).abs().amax(2) <= pixels
    twins &= (ours.scores[:, None] - stock.scores).abs() <= score
    twins &= ours.labels[:, None] == stock.labels
    if 'masks' in stock:
        for row, column in twins.nonzero().tolist():
            mask, other = ours.masks[row].bool(), stock.masks[column].bool()
            twins[row, column] = (mask ^ other).sum() <= _MASK_SHARE * (mask | other).sum()
    matched = int(twins.any(0).sum() + twins.any(1).sum())
    return matched / (len(ours) + len(stock)) if len(ours) + len(stock) else 1.0


def _trial(model: IDNet, stock: Any, batch: dict, limit: int) -> tuple[float, bool]:
    """The agreement on one image, and whether NMS had anything to suppress in it."""
    name = type(stock).__name__
    try:
        (theirs,) = stock.test_step(copy.deepcopy(batch))
    except Exception as error:
        raise InputError(
            f'{name} itself fails on this image and device: {first_line(error)}'
        ) from error
    if 'bboxes' not in theirs.get('pred_instances', {}):
        raise InputError(f'{name} cannot be served: its results are not scored boxes')
    try:
        (ours,) = model.test_step(copy.deepcopy(batch))
        features, samples, (candidates,) = model.candidates_of(copy.deepcopy(batch))
        if model.head.rin is not None:
            model.head.look(features, [candidates[:8]], [samples[0].metainfo])
        _, scores = model.head.settings.stock.post_process(candidates, -1)
        suppressed = len(scores) < len(candidates) or scores.sum() < 0.999 * candidates.scores.sum()
        # YOLOX's head takes no notice of max_per_img.
        expected = theirs.pred_instances[:limit] if limit > 0 else theirs.pred_instances
        found, unscored = ours.pred_instances, expected.scores.isnan()
        if unscored.any():  # `StockNMS` gives their places to the next best
            expected, found = expected[~unscored], found[: int((~unscored).sum())]
        return agreement(found, expected), bool(suppressed)
    except Exception as error:
        raise InputError(
            f'{name} cannot be served: its head does not run with NMS switched off '
            f'({first_line(error)})'
        ) from error


@torch.no_grad()
def check_parity(model: IDNet, model_cfg: ConfigDict, dataset: Any) -> None:
    """Raise unless `model`, built from `model_cfg`, agrees with the stock detector.

    On a few of the images, `score_thr` falls until NMS has something to suppress, and if no boxes
    overlap even then, so does the IoU threshold.
    """
    batches = single_batches(dataset, _IMAGES)
    stock_cfg = as_stock(model_cfg)
    drop_pretrained(stock_cfg)
    settings, training = model.head.settings, model.training
    with torch.random.fork_rng([]):  # a seeded run is the same with and without this check
        stock = revert_sync_batchnorm(MODELS.build(stock_cfg))
    stock_head = getattr(stock, model.head.key)
    stock.load_state_dict(model.state_dict(), strict=False)
    stock.to(next(model.parameters()).device).eval()
    model.eval()
    rounds = [(factor, settings.stock.nms) for factor in _SCORE_THR_FACTORS]
    try:
        for factor, nms in (*rounds, (0, _SUPPRESS_ALL)):
            shared: dict = dict(score_thr=factor * settings.score_thr, nms=nms)
            if 'nms_pre' in model.head.test_cfg:
                shared['nms_pre'] = _NMS_PRE
            if 'conf_thr' in model.head.test_cfg:  # YOLOv3's threshold on objectness
                shared['conf_thr'] = factor * model.head.test_cfg['conf_thr']
            for key, value in shared.items():  # `update` would merge one NMS into the other
                stock_head.test_cfg[key] = value
            with model.head.edited(with_rin=False, stock_nms=nms, **shared):
                trials = [_trial(model, stock, batch, settings.max_per_img) for batch in batches]
            share = sum(share for share, _ in trials) / len(trials)
            if share < _MIN_AGREEMENT:
                raise InputError(
                    f'{type(stock).__name__} cannot be served: its own NMS on its candidates gives '
                    f'only {share:.0%} of its detections, so its head does more than select boxes'
                )
            if any(suppressed for _, suppressed in trials):
                return
    finally:
        model.train(training)
    raise InputError(
        f'{type(stock).__name__} could not be checked: even with score_thr=0, it finds next to '
        f'nothing in {len(batches)} of the images. Is the detector trained, and on such images?'
    )
