"""The candidates of one image in plain tensor operations, for the heads that can be exported.

Stock `predict` methods branch on how many boxes there are, so they cannot be traced, and MMDeploy's
stand-ins for them give other candidates. These run inside MMDeploy's rewriters, which serve the
layers, the box coders and RoIAlign. Tests hold them equal to each family's `candidates`.
"""

from collections.abc import Callable
from typing import Any

import torch
from mmdet.models import RPNHead, StandardRoIHead
from mmdet.models.dense_heads import RTMDetHead, YOLOXHead
from torch import Tensor

from ...errors import InputError
from ..features import Features
from .roi import IDNetRoIHead

SEARCHED = 4  # times max_candidates: how far down a graph looks for stock detections to keep

Columns = dict[str, Tensor]  # as candidates have them. Those that are none score 0
Suppress = Callable[[Tensor, Tensor, float, int], Tensor]  # NMS: boxes, scores, IoU, most picks


def _rows(level: Tensor, width: int) -> Tensor:
    return level.permute(0, 2, 3, 1).reshape(-1, width)


def _clipped(boxes: Tensor, size: Tensor, coder: Any) -> Tensor:
    return boxes.clamp(min=0).minimum(size.repeat(2)) if coder.clip_border else boxes


def _large_enough(boxes: Tensor, cfg: dict) -> Tensor:
    sides, least = boxes[:, 2:] - boxes[:, :2], cfg.get('min_bbox_size', -1)
    return sides.min(1).values > (least if least >= 0 else -torch.inf)


def _best(scores: Tensor, cfg: dict) -> tuple[Tensor, Tensor]:
    count = cfg.get('nms_pre', -1)
    return scores.topk(count if count > 0 else 2**30)  # MMDeploy's takes all, if there are fewer


def _priors(head: Any, maps: list[Tensor], **options: bool) -> list[Tensor]:
    sizes = [level.shape[2:] for level in maps]
    return head.prior_generator.grid_priors(sizes, device='cpu', **options)


def _dense(boxes: Tensor, scores: Tensor, labels: Tensor) -> Columns:
    return dict(bboxes=boxes, scores=scores, labels=labels, priors=boxes, foreground=scores)


def _proposals(head: Any, features: Features, size: Tensor, suppress: Suppress) -> Tensor:
    (logits, deltas), cfg, kept = head(features), head.test_cfg, []
    for level_logits, level_deltas, anchors in zip(logits, deltas, _priors(head, logits)):
        scores, rows = _best(_rows(level_logits, 1)[:, 0].sigmoid(), cfg)
        boxes = head.bbox_coder.decode(anchors[rows][None], _rows(level_deltas, 4)[rows][None])[0]
        boxes = _clipped(boxes, size, head.bbox_coder)
        scores = scores * _large_enough(boxes, cfg)
        rows = suppress(boxes, scores, cfg.nms.iou_threshold, cfg.max_per_img)
        kept.append((boxes[rows], scores[rows]))
    boxes, scores = map(torch.cat, zip(*kept))
    return boxes[scores.topk(cfg.max_per_img).indices]


def _faster_rcnn(model: Any, features: Features, size: Tensor, suppress: Suppress) -> Columns:
    head, classes = model.head, model.head.class_count
    proposals = _proposals(model.rpn_head, features, size, suppress)
    # One more, with no area and no score, so that no layer ever gets an empty batch.
    rois = torch.cat([proposals, torch.zeros(1, 4)])
    outputs = head._bbox_forward(features, torch.cat([0 * rois[:, :1], rois], 1))
    is_real = torch.cat([torch.ones_like(proposals[:, :1]), torch.zeros(1, 1)])
    scores, coder = outputs['cls_score'].softmax(1), head.bbox_head.bbox_coder
    boxes = _clipped(coder.decode(rois[None], outputs['bbox_pred'][None]).view(-1, 4), size, coder)
    flat = (scores[:, :-1] * is_real).flatten()
    places = torch.arange(flat.shape[0])
    rows = torch.div(places, classes, rounding_mode='trunc')
    return dict(
        bboxes=boxes[rows] if head.bbox_head.reg_class_agnostic else boxes,
        scores=flat * (flat > head.settings.score_thr),
        labels=places - rows * classes,
        priors=rois[rows],
        foreground=1 - scores[:, -1][rows],
    )


def _rtmdet(model: Any, features: Features, size: Tensor, suppress: Suppress) -> Columns:
    head, classes, found = model.head, model.head.class_count, []
    logits, distances = head(features)
    for level_logits, level_distances, points in zip(logits, distances, _priors(head, logits)):
        scores = _rows(level_logits, classes).flatten().sigmoid()
        count = min(head.test_cfg.get('nms_pre', 2**30), SEARCHED * head.settings.max_candidates)
        scores, places = _best(scores, dict(nms_pre=count))  # no more could be shortlisted
        rows = torch.div(places, classes, rounding_mode='trunc')
        boxes = head.bbox_coder.decode(points[rows], _rows(level_distances, 4)[rows])
        found.append((_clipped(boxes, size, head.bbox_coder), scores, places - rows * classes))
    boxes, scores, labels = map(torch.cat, zip(*found))
    counts = (scores > head.settings.score_thr) & _large_enough(boxes, head.test_cfg)
    return _dense(boxes, scores * counts, labels)


def _yolox(model: Any, features: Features, size: Tensor, suppress: Suppress) -> Columns:
    head = model.head
    outputs = head(features)
    logits, deltas, objectness = (
        torch.cat([_rows(level, width) for level in levels])
        for levels, width in zip(outputs, (head.class_count, 4, 1))
    )
    priors = torch.cat(_priors(head, outputs[0], with_stride=True))
    best, labels = logits.max(1)
    scores = best.sigmoid() * objectness[:, 0].sigmoid()
    return _dense(
        head._bbox_decode(priors, deltas), scores * (scores >= head.settings.score_thr), labels
    )


def _predicts_as(head_class: type, stock: type) -> bool:
    steps = (name for name in dir(stock) if 'predict' in name or 'post_process' in name)
    same = (getattr(head_class, name, None) is getattr(stock, name) for name in steps)
    return issubclass(head_class, stock) and all(same)


def tracer_of(model: Any) -> Callable[[Any, Features, Tensor, Suppress], Columns]:
    """It is called with the model, one image's features, its (width, height), and an NMS."""
    head, stock = model.head, model.head.stock_class
    if isinstance(head, IDNetRoIHead) and _predicts_as(stock, StandardRoIHead):
        rpn = getattr(model, 'rpn_head', None)
        plain_rpn = _predicts_as(type(rpn), RPNHead) and rpn.use_sigmoid_cls  # type: ignore[union-attr]
        plain_boxes = head.rows_are_proposals and not head.bbox_head.custom_cls_channels
        if plain_rpn and plain_boxes and not head.with_mask:
            return _faster_rcnn
    for kind, tracer in ((RTMDetHead, _rtmdet), (YOLOXHead, _yolox)):
        if _predicts_as(stock, kind):
            return tracer
    raise InputError(
        f'{model.stock_class.__name__} with {stock.__name__} cannot be exported: only Faster '
        'R-CNN, RTMDet and YOLOX can, with their usual heads and no masks'
    )
