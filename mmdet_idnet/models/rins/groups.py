"""Thins out near copies before their crops are read, and lets them vote.

A detector makes about ten boxes of one object. Their crops are dear and add little, but their
positions are cheap, and say how well the best of them fits.
"""

import torch
from mmcv.ops import batched_nms
from torch import Tensor

from ..candidates import upright
from .neighbours import layout, moments, overlap_sums, sides_of


def leaders_of(boxes: Tensor, scores: Tensor, labels: Tensor, iou: float) -> Tensor:
    """The boxes that are no near copy of a better one of their class, best first."""
    if not len(boxes):
        return labels
    return batched_nms(boxes, scores, labels, dict(iou_threshold=iou))[1]


def voted(boxes: Tensor, scores: Tensor, labels: Tensor, leaders: Tensor) -> tuple[Tensor, Tensor]:
    """Each leader's box as the mean of its copies, and (K, STATISTICS) what they say about it."""
    leading, summed = boxes[leaders], [moments(boxes, scores)]
    (sums,) = overlap_sums(leading, labels[leaders], (boxes, labels), summed, wide=False)
    offset, spread, typical, mass = layout(sums[0], leading)
    support = (mass / scores[leaders, None].clamp(min=1e-6)).log()
    votes = torch.cat([20 * offset, 20 * spread, 2 * typical, support], 1)  # of about unit size
    offset = offset * (mass > 1e-6)  # a box with no area has no copy, not even itself
    return upright(leading + offset * sides_of(leading)), votes
