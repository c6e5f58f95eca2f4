"""Thins out near copies where there are too many to crop, and lets them vote.

A detector makes about ten boxes of one object. Their crops are dear, but their positions are
cheap, and say how well the best of them fits.
"""

import numba
import numpy as np
import torch
from torch import Tensor

from ...dpp.overlap import iou_row
from ..candidates import upright
from .neighbours import layout, moments, overlap_sums, sides_of


@numba.njit(cache=True, nogil=True)
def _leads(corners: np.ndarray, labels: np.ndarray, iou: np.float32) -> np.ndarray:
    """For boxes that have the best first. The leaders so far are moved to the arrays' start."""
    leads, overlap, count = np.zeros(len(labels), np.bool_), np.empty(len(labels), np.float32), 0
    for i in range(len(labels)):
        iou_row(corners, i, overlap[:count])
        label, copied = labels[i], 0
        for j in range(count):
            copied += (overlap[j] > iou) & (labels[j] == label)
        if not copied:
            corners[:, count], labels[count], leads[i] = corners[:, i], label, True
            count += 1
    return leads


def leaders_of(boxes: Tensor, scores: Tensor, labels: Tensor, iou: float) -> Tensor:
    """The boxes that are no near copy of a better one of their class, best first.

    This is NMS. mmcv's is slow on a CPU when, as here, it keeps most of the boxes.
    """
    order = scores.argsort(descending=True, stable=True)
    corners = boxes.detach()[order].float().T.contiguous().numpy()
    return order[torch.from_numpy(_leads(corners, labels[order].numpy(), np.float32(iou)))]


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
