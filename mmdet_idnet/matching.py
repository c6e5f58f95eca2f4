"""Which detections are true positives, by COCO's rule. Losses and metrics share it."""

import numba
import numpy as np
import torch
from torch import Tensor

from .dpp.overlap import box_area, box_intersection, box_iou

COCO_THRESHOLDS = np.linspace(0.5, 0.95, 10)
ANY_CLASS = -1  # the label of an ignored region that has no class


def same_class_iou(boxes: Tensor, labels: Tensor, others: Tensor, other_labels: Tensor) -> Tensor:
    """(N, G) IoU, and 0 between different labels. A batch axis may come first."""
    return box_iou(boxes, others).masked_fill(labels.unsqueeze(-1) != other_labels.unsqueeze(-2), 0)


def best_match(overlap: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's largest value and its column. With no columns, the values are 0."""
    values, columns = torch.nn.functional.pad(overlap, (0, 1)).max(-1)
    return values, columns


def ignored_share(boxes: Tensor, labels: Tensor, regions: Tensor, region_labels: Tensor) -> Tensor:
    """(N,) the largest share of each box that lies in an ignored region of its class."""
    applies = (labels[:, None] == region_labels) | (region_labels == ANY_CLASS)
    inside = best_match(box_intersection(boxes, regions) * applies)[0]
    return inside / box_area(boxes).clamp(min=1e-12)


@numba.njit(cache=True, nogil=True)
def match(iou: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """(T, K) the true box that each detection takes at each IoU threshold, or -1.

    The rows of `iou` (K, G) are in order of falling score. Each takes the best box still free.
    """
    matches = np.full((len(thresholds), len(iou)), -1)
    taken = np.zeros((len(thresholds), iou.shape[1]), np.bool_)
    for k in range(len(iou)):
        near = np.flatnonzero(iou[k] >= thresholds.min())
        for t, best in enumerate(thresholds):
            for g in near:
                if not taken[t, g] and iou[k, g] >= best:
                    best, matches[t, k] = iou[k, g], g
            if matches[t, k] >= 0:
                taken[t, matches[t, k]] = True
    return matches
