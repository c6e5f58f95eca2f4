"""What a candidate can learn from the candidates that overlap it."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ...dpp.overlap import box_intersection
from ...matching import same_class_iou

_BLOCK = 1024  # so many candidates make a matrix of 4 MB, which stays in the cache
STATISTICS = 10  # what `summarize` adds to each of its two means


def _blocks(boxes: Tensor) -> Iterator[tuple[Tensor | slice, Tensor | slice]]:
    """Vertical strips of boxes, each with the boxes that reach into it: no N x N matrix."""
    if len(boxes) <= _BLOCK:
        yield slice(None), slice(None)
        return
    for rows in boxes[:, 0].argsort().split(_BLOCK // 4):
        strip = torch.cat([boxes[rows, :2].amin(0), boxes[rows, 2:].amax(0)])
        yield rows, box_intersection(boxes, strip[None]).nonzero()[:, 0]


def summarize(values: Tensor, boxes: Tensor, quality: Tensor, labels: Tensor) -> Tensor:
    """(N, 2 * (V + STATISTICS)) weighted means over each candidate's neighbours of its class.

    The weight is quality * IoU^2 for the wider surroundings, and quality * IoU^8 for the likely
    copies. Each gives the mean of `values` (N, V), where the boxes lie and how they spread
    relative to the candidate's own, their mean quality, and their total weight.
    """
    with torch.autocast(boxes.device.type, enabled=False):
        learned = values.float() * quality[:, None]
        # In float32, a variance would drown in the squares of large coordinates.
        corners, ones = boxes.double(), torch.ones_like(quality[:, None])
        fixed = torch.cat([corners, corners**2, quality[:, None], ones], 1) * quality[:, None]
        means = learned.new_zeros(2, *learned.shape)
        sums = fixed.new_zeros(2, *fixed.shape)
        for rows, columns in _blocks(boxes):
            wide = same_class_iou(boxes[rows], labels[rows], boxes[columns], labels[columns]) ** 2
            for index, weights in enumerate((wide, (wide**2) ** 2)):
                means[index, rows] = weights @ learned[columns]
                sums[index, rows] = weights.double() @ fixed[columns]

    mass = sums[..., 9:].clamp(min=1e-6)
    centre, square, typical = (sums[..., :9] / mass).split([4, 4, 1], dim=2)
    sides = (corners[:, 2:] - corners[:, :2]).clamp(min=1).repeat(1, 2)
    offset = ((centre - corners) / sides).clamp(-1, 1)
    spread = ((square - centre**2).clamp(min=0).sqrt() / sides).clamp(max=1)
    statistics = [10 * offset, 10 * spread, 5 * (typical - quality[:, None]), mass.log() / 2]
    return torch.cat([*means / mass.float(), *torch.cat(statistics, 2).float()], 1)
