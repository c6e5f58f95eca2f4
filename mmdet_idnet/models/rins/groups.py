"""Thins out near copies where there are too many to crop, and lets them vote.

A detector makes about ten boxes of one object. Their crops are dear, but their positions are
cheap, and say how well the best of them fits.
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


def chosen(
    boxes: Tensor, scores: Tensor, labels: Tensor, leaders: Tensor, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The rows to look at, with their boxes and votes: the leaders, and the best copies up to
    `count` rows in all.

    A near copy may lie on a second object. So none is left out while there is room for it, and
    only the leaders move.
    """
    others = scores.scatter(0, leaders, -1.0).argsort(descending=True)
    places = torch.arange(scores.shape[0], device=scores.device) + leaders.shape[0]
    copies = others[(places < count) & (places < scores.shape[0])]
    rows = torch.cat([leaders, copies])
    means, votes = voted(boxes, scores, labels, rows)
    return rows, torch.cat([means[: leaders.shape[0]], boxes[copies]]), votes
