"""Overlap between boxes, in torch and for compiled code."""

import numba
import numpy as np
import torch
from torch import Tensor

_TINY = np.float32(1e-12)  # a box with no area overlaps nothing


def box_area(boxes: Tensor) -> Tensor:
    return (boxes[:, 2:] - boxes[:, :2]).clamp(min=0).prod(1)


def box_intersection(a: Tensor, b: Tensor) -> Tensor:
    """(len(a), len(b)) areas in common."""
    width = torch.minimum(a[:, 2, None], b[:, 2]) - torch.maximum(a[:, 0, None], b[:, 0])
    height = torch.minimum(a[:, 3, None], b[:, 3]) - torch.maximum(a[:, 1, None], b[:, 1])
    return width.clamp(min=0) * height.clamp(min=0)


def _is_plain(boxes: Tensor) -> bool:
    """Whether compiled code can take them, which is ten times faster on a CPU."""
    return boxes.dtype == torch.float32 and boxes.is_cpu and not boxes.requires_grad


def box_iou(a: Tensor, b: Tensor) -> Tensor:
    """(len(a), len(b)) intersection over union."""
    if _is_plain(a) and _is_plain(b) and not torch.jit.is_tracing():
        return torch.from_numpy(_iou_rows(torch.cat([b, a]).T.contiguous().numpy(), len(b)))
    common = box_intersection(a, b)
    return common / (box_area(a)[:, None] + box_area(b) - common).clamp(min=float(_TINY))


@numba.njit(cache=True, fastmath=True, error_model='numpy', nogil=True)
def iou_row(corners: np.ndarray, i: int, out: np.ndarray) -> None:
    """Write box i's IoU with each of the first len(out) boxes to `out`.

    `corners` is (4, N) float32: one coordinate a row, so that the loop vectorises.
    """
    zero = np.float32(0)
    left, top, right, bottom = corners[0, i], corners[1, i], corners[2, i], corners[3, i]
    x1, y1, x2, y2 = corners[0], corners[1], corners[2], corners[3]
    area = (right - left) * (bottom - top)
    for j in range(len(out)):
        width = max(min(right, x2[j]) - max(left, x1[j]), zero)
        common = width * max(min(bottom, y2[j]) - max(top, y1[j]), zero)
        out[j] = common / max(area + (x2[j] - x1[j]) * (y2[j] - y1[j]) - common, _TINY)


@numba.njit(cache=True, nogil=True)
def _iou_rows(corners: np.ndarray, count: int) -> np.ndarray:
    """Of each box after the first `count`, with those."""
    out = np.empty((corners.shape[1] - count, count), np.float32)
    for row in range(len(out)):
        iou_row(corners, count + row, out[row])
    return out
