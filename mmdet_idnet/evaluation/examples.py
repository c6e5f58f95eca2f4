"""The images on which two methods differ most, with each box marked."""

from typing import NamedTuple

import numpy as np

from .comparison import Comparison
from .outcomes import Outcomes, judge
from .truth import Detections, ImageTruth

COLOURS = dict(found='#19d15e', missed='#ff3b30', duplicate='#ffb000', false='#b26bff')


class Mark(NamedTuple):
    kind: str  # a key of COLOURS
    box: list[float]
    label: int
    score: float | None


def marks(found: Detections, truth: ImageTruth, threshold: float) -> list[Mark]:
    """A duplicate is a further detection of an object that is already found."""
    found = Detections(*(column[found.scores >= threshold] for column in found))
    (matches,), (counts,) = judge(found, truth)
    repeated = (truth.iou(found.boxes, found.labels) >= 0.5).any(1)
    kinds = np.select([matches >= 0, repeated], ['found', 'duplicate'], 'false')
    missed = truth.objects.take(~np.isin(np.arange(len(truth)), matches))
    columns = (kinds, found.boxes, found.labels, found.scores)
    return [
        *map(Mark, *(column[counts].tolist() for column in columns)),
        *(
            Mark('missed', box.tolist(), int(c), None)
            for box, c in zip(missed.corners, missed.label)
        ),
    ]


def marks_of(comparison: Comparison, method: str, image: int) -> list[Mark]:
    threshold = comparison.results['methods'][method]['threshold']
    return marks(
        comparison.runs[method].detections[image], comparison.split.truths[image], threshold
    )


def errors_saved(comparison: Comparison, ours: str, rival: str) -> np.ndarray:
    """How many fewer misses and false detections `ours` makes in each image."""
    own, other = (
        Outcomes(comparison.runs[method].detections, comparison.split.truths).errors(
            comparison.results['methods'][method]['threshold']
        )
        for method in (ours, rival)
    )
    return other - own
