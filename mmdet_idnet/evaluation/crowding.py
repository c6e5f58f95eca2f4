"""How much the true boxes of a data set overlap."""

import collections
import heapq
from typing import NamedTuple

import numba
import numpy as np

from ..datasets.annotations import Boxes

CROWD_IOU = 0.3  # the paper's


class Pairs(NamedTuple):
    """Pairs of rows that overlap."""

    first: np.ndarray
    second: np.ndarray
    iou: np.ndarray


@numba.njit(cache=True)
def _intersections(corners: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(row, row, area) of what intersects within a group. Rows are sorted by group and x1."""
    found = []
    for i in range(len(corners)):
        for j in range(i + 1, len(corners)):
            if groups[j] != groups[i] or corners[j, 0] >= corners[i, 2]:
                break
            width = min(corners[i, 2], corners[j, 2]) - corners[j, 0]
            height = min(corners[i, 3], corners[j, 3]) - max(corners[i, 1], corners[j, 1])
            if width > 0 and height > 0:
                found.append((float(i), float(j), width * height))
    return np.array(found).reshape(-1, 3) if len(found) else np.empty((0, 3))


def overlapping_pairs(boxes: Boxes, any_class: bool = False) -> Pairs:
    """The pairs in one image, and of one class unless `any_class`, with an IoU over 0."""
    groups = boxes.image * (boxes.label.max(initial=0) + 1) + (0 if any_class else boxes.label)
    order = np.lexsort((boxes.corners[:, 0], groups))
    found = _intersections(np.ascontiguousarray(boxes.corners[order]), groups[order])
    first, second = order[found[:, :2].T.astype(np.int64)]
    areas = (boxes.corners[:, 2:] - boxes.corners[:, :2]).prod(1)
    return Pairs(first, second, found[:, 2] / (areas[first] + areas[second] - found[:, 2]))


def worst_overlap(pairs: Pairs, num_boxes: int) -> np.ndarray:
    """Each box's largest IoU with another."""
    worst = np.zeros(num_boxes)
    np.maximum.at(worst, pairs.first, pairs.iou)
    np.maximum.at(worst, pairs.second, pairs.iou)
    return worst


def lost_to_nms(pairs: Pairs, iou_threshold: float) -> int:
    """How many boxes NMS deletes although each is detected exactly, in the kindest order.

    That order, fewest conflicts first, is optimal for pairs, chains, trees and cliques.
    """
    conflicts = collections.defaultdict(set)
    over = pairs.iou > iou_threshold
    for a, b in zip(pairs.first[over].tolist(), pairs.second[over].tolist()):
        conflicts[a].add(b)
        conflicts[b].add(a)
    queue = sorted((len(others), box) for box, others in conflicts.items())
    lost = 0
    while queue:
        for deleted in conflicts.pop(heapq.heappop(queue)[1], ()):
            lost += 1
            for other in conflicts.pop(deleted) & conflicts.keys():
                conflicts[other].discard(deleted)
                heapq.heappush(queue, (len(conflicts[other]), other))
    return lost
