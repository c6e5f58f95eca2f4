"""Overlap between boxes, in torch and for compiled code."""

import numba
import numpy as np
import torch
from torch import Tensor

_TINY = np.float32(1e-12)  # a box with no area overlaps nothing


def box_area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=0).prod(-1)


def box_intersection(a: Tensor, b: Tensor) -> Tensor:
    """(N, M) areas in common, of (N, 4) and (M, 4) boxes. Both may have a batch axis in front."""
    a, b = a.unsqueeze(-2), b.unsqueeze(-3)
    width = torch.minimum(a[..., 2], b[..., 2]) - torch.maximum(a[..., 0], b[..., 0])
    height = torch.minimum(a[..., 3], b[..., 3]) - torch.maximum(a[..., 1], b[..., 1])
    return width.clamp(min=0) * height.clamp(min=0)


def _is_plain(boxes: Tensor) -> bool:
    """Whether compiled code can take them, which is ten times faster on a CPU."""
    return boxes.dtype == torch.float32 and boxes.is_cpu and not boxes.requires_grad


def box_iou(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union, in the shape of `box_intersection`."""
    if _is_plain(a) and _is_plain(b) and not torch.jit.is_tracing():
        corners = torch.cat([b, a], -2).mT.contiguous().numpy()
        rows = _iou_rows(corners if a.ndim == 3 else corners[None], b.shape[-2])
        return torch.from_numpy(rows if a.ndim == 3 else rows[0])
    common = box_intersection(a, b)
    union = box_area(a).unsqueeze(-1) + box_area(b).unsqueeze(-2) - common
    return common / union.clamp(min=float(_TINY))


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
    """For each image of (B, 4, N), of each box after the first `count` with those."""
    out = np.empty((len(corners), corners.shape[2] - count, count), np.float32)
    for image in range(len(out)):
        for row in range(out.shape[1]):
            iou_row(corners[image], count + row, out[image, row])
    return out
