"""What a box can learn from the boxes that overlap it."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ...dpp.overlap import box_intersection
from ...matching import same_class_iou

_BLOCK = 1024  # so many boxes make a matrix of 4 MB, which stays in the cache
_GPU_BLOCK = 4096  # there each strip would be a wait, and this takes only some 500 MB
STATISTICS = 10  # what `layout` says about a box


def sides_of(boxes: Tensor) -> Tensor:
    """(N, 4) the length that each coordinate is measured in."""
    return (boxes[:, 2:] - boxes[:, :2]).clamp(min=1).repeat(1, 2)


def _blocks(
    boxes: Tensor, labels: Tensor, others: tuple[Tensor, Tensor]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Vertical strips of boxes, each with the others that reach into it: no N x N matrix."""
    order = boxes[:, 0].argsort()
    for rows in order[labels[order].argsort(stable=True)].split(_BLOCK // 8):
        strip = torch.cat([boxes[rows, :2].amin(0), boxes[rows, 2:].amax(0)])
        related = (others[1] >= labels[rows[0]]) & (others[1] <= labels[rows[-1]])
        yield rows, (box_intersection(others[0], strip[None])[:, 0] * related).nonzero()[:, 0]


def overlap_sums(
    boxes: Tensor, labels: Tensor, others: tuple[Tensor, Tensor], values: list[Tensor], wide: bool
) -> list[Tensor]:
    """For each of `values` (M, V), its (W, N, V) sums over the `others` of each box's class.

    The last weight is IoU^8, for the likely copies. With `wide`, IoU^2 comes before it.
    """

    def sums(rows: Tensor | slice, columns: Tensor | slice) -> list[Tensor]:
        square = same_class_iou(boxes[rows], labels[rows], *(part[columns] for part in others)) ** 2
        weights = [square, (square**2) ** 2][not wide :]
        return [torch.stack([w.to(v.dtype) @ v[columns] for w in weights]) for v in values]

    with torch.autocast(boxes.device.type, enabled=False):
        side = _BLOCK if boxes.is_cpu else _GPU_BLOCK
        if torch.jit.is_tracing() or len(boxes) * len(others[0]) <= side**2:
            return sums(slice(None), slice(None))
        blocks = list(_blocks(boxes, labels, others))
        order = torch.cat([rows for rows, _ in blocks]).argsort()
        parts = zip(*(sums(*block) for block in blocks))
        return [torch.cat(part, 1)[:, order] for part in parts]


def moments(boxes: Tensor, quality: Tensor) -> Tensor:
    """What `layout` needs summed. In float32, a variance would drown in the large squares."""
    corners, weight = boxes.double(), quality.double()[:, None]
    return torch.cat([corners, corners * corners, weight, torch.ones_like(weight)], 1) * weight


def layout(sums: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """From summed `moments`: where the others lie and how they spread, in sides of each box,
    their mean quality, and their total weight."""
    mass = sums[..., 9:] + 1e-12
    centre, square, typical = (sums[..., :9] / mass).split([4, 4, 1], dim=-1)
    sides, variance = sides_of(boxes), (square - centre * centre).float()
    offset = ((centre - boxes).float() / sides).clamp(-1, 1)
    spread = (variance.clamp(min=0).sqrt() / sides).clamp(max=1)
    return offset, spread, typical.float(), mass.float().clamp(min=1e-6)


def summarize(values: Tensor, boxes: Tensor, quality: Tensor, labels: Tensor) -> Tensor:
    """(N, 2 * (V + STATISTICS)) for each box's surroundings and for its likely copies: the mean
    of `values` (N, V) weighted by quality and overlap, and their `layout`."""
    summed = [values.float() * quality[:, None], moments(boxes, quality)]
    means, sums = overlap_sums(boxes, labels, (boxes, labels), summed, wide=True)
    offset, spread, typical, mass = layout(sums, boxes)
    # The factors bring each to about unit size.
    statistics = [10 * offset, 10 * spread, 5 * (typical - quality[:, None]), mass.log() / 2]
    return torch.cat([*(means / mass).unbind(), *torch.cat(statistics, 2).unbind()], 1)
