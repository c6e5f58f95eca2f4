"""Close-ups of the objects that one method finds and another misses."""

from typing import NamedTuple

import cv2
import numpy as np
import torch

from ..dpp import box_iou
from .comparison import Comparison
from .outcomes import Outcomes, judge
from .truth import Detections, ImageTruth

COLOURS = dict(found='#19d15e', missed='#ff3b30', duplicate='#ffb000', false='#b26bff')
SIDE = 320  # of a close-up, in pixels
_MARGIN = 1.35  # times the side of the boxes in it
_NEAR = 0.3  # boxes with a smaller IoU with the object are not drawn


class Mark(NamedTuple):
    kind: str  # a key of COLOURS
    box: np.ndarray
    label: int
    score: float | None


class CloseUp(NamedTuple):
    image: int
    pixels: np.ndarray  # (SIDE, SIDE, 3) BGR
    label: int
    overlap: float
    marks: dict[str, list[Mark]]  # by method, in the coordinates of `pixels`


def marks(found: Detections, truth: ImageTruth, threshold: float) -> list[Mark]:
    """A duplicate is a further detection of an object that is already found."""
    found = Detections(*(column[found.scores >= threshold] for column in found))
    (matches,), (counts,) = judge(found, truth)
    repeated = (truth.iou(found.boxes, found.labels) >= 0.5).any(1)
    kinds = np.select([matches >= 0, repeated], ['found', 'duplicate'], 'false')
    missed = truth.objects.take(~np.isin(np.arange(len(truth)), matches))
    columns = (kinds, found.boxes, found.labels, found.scores)
    return [
        *map(Mark, *(column[counts] for column in columns)),
        *(Mark('missed', box, label, None) for box, label in zip(missed.corners, missed.label)),
    ]


def _threshold(comparison: Comparison, method: str) -> float:
    threshold = comparison.results['methods'][method]['equal_precision_threshold']
    return np.inf if threshold is None else threshold


def only_found_by(comparison: Comparison, method: str, other: str) -> list[tuple[int, int]]:
    """The (image, object) pairs that `method` finds and `other` misses, at equal precision.

    The largest come first, with size counting for more the more that an object is overlapped.
    Last come those that were merely swapped for a neighbour.
    """
    truths = comparison.split.truths
    ranked: list[tuple] = []
    found, also = (
        Outcomes(comparison.runs[name].detections, truths).found_at >= _threshold(comparison, name)
        for name in (method, other)
    )
    changes = np.split(found.astype(int) - also, np.cumsum(list(map(len, truths)))[:-1])
    for image, (truth, change) in enumerate(zip(truths, changes)):
        objects, won = truth.objects, np.flatnonzero(change > 0)
        swapped = (truth.iou(objects.corners[won], objects.label[won]) > _NEAR) @ change <= 0
        interest = np.sqrt(objects.area[won]) * (0.1 + truth.overlap[won])
        ranked += zip(swapped, -interest, [image] * len(won), won.tolist())
    return [(image, index) for _, _, image, index in sorted(ranked)]


def close_ups(
    comparison: Comparison, objects: list[tuple[int, int]], methods: list[str], count: int
) -> list[CloseUp]:
    """Of the first `count` objects that are each in another image."""
    first: dict[int, int] = {}
    for image, index in objects:
        first.setdefault(image, index)
    return [_close_up(comparison, *pair, methods) for pair in list(first.items())[:count]]


def _close_up(comparison: Comparison, image: int, index: int, methods: list[str]) -> CloseUp:
    truth = comparison.split.truths[image]
    box = torch.from_numpy(truth.objects.corners[index, None])
    near = {
        method: [
            mark
            for mark in marks(
                comparison.runs[method].detections[image], truth, _threshold(comparison, method)
            )
            if box_iou(box, torch.from_numpy(mark.box[None]).double()) > _NEAR
        ]
        for method in methods
    }
    corners = np.reshape([mark.box for listed in near.values() for mark in listed], (-1, 2))
    low, high = corners.min(0), corners.max(0)
    zoom = SIDE / (_MARGIN * max((high - low).max(), 1))
    shift = SIDE / 2 - zoom * (low + high) / 2
    # OpenCV counts from the centre of a pixel, and boxes from its corner.
    matrix = np.column_stack([zoom * np.eye(2), shift + (zoom - 1) / 2])
    pixels = cv2.warpAffine(
        comparison.split.image(image), matrix, (SIDE, SIDE), flags=cv2.INTER_CUBIC
    )
    moved = {
        method: [mark._replace(box=mark.box * zoom + np.tile(shift, 2)) for mark in listed]
        for method, listed in near.items()
    }
    return CloseUp(image, pixels, truth.objects.label[index], truth.overlap[index], moved)
