"""What became of each detection and each object at IoU 0.5: F1, counting error and recall."""

from collections.abc import Sequence

import numpy as np

from ..matching import match
from .truth import Detections, ImageTruth

OVERLAPS = tuple(step / 10 for step in range(8))  # above 0.7 too few objects are left to measure
_HALF = np.array([0.5])
_F1_SLACK = 0.01


def judge(
    found: Detections, truth: ImageTruth, thresholds: np.ndarray = _HALF
) -> tuple[np.ndarray, np.ndarray]:
    """(T, K) the object that each detection takes or -1, and (T, K) whether it counts at all."""
    matches = match(truth.iou(found.boxes, found.labels), thresholds)
    ignored = truth.ignored_share(found.boxes, found.labels) >= thresholds[:, None]
    return matches, (matches >= 0) | ~ignored


class Outcomes:
    """A split's detections against its truth. A threshold keeps the scores at or above it."""

    def __init__(self, detections: Sequence[Detections], truths: Sequence[ImageTruth]) -> None:
        scores, correct, found_at = [], [], []
        for found, truth in zip(detections, truths):
            (matches,), (counts,) = judge(found, truth)
            scores.append(found.scores[counts])
            correct.append(matches[counts] >= 0)
            found_at.append(np.full(len(truth), -1.0))
            found_at[-1][matches[matches >= 0]] = found.scores[matches >= 0]
        self.true_counts = np.array([len(truth) for truth in truths])
        # One entry a detection:
        self.image = np.repeat(np.arange(len(truths)), list(map(len, scores)))
        self.scores, self.correct = np.concatenate(scores), np.concatenate(correct)
        # One entry an object. `found_at` is its detection's score, or -1.
        self.found_at = np.concatenate(found_at)
        self.overlap = np.concatenate([truth.overlap for truth in truths])
        self.labels = np.concatenate([truth.objects.label for truth in truths])

    def _curve(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Every distinct threshold, falling, and the detections and true positives it keeps."""
        order = np.argsort(-self.scores, kind='stable')
        last = np.flatnonzero(np.diff(self.scores[order], append=-1))
        return self.scores[order][last], last + 1, np.cumsum(self.correct[order])[last]

    def _f1_curve(self) -> tuple[np.ndarray, np.ndarray]:
        thresholds, kept, hits = self._curve()
        return thresholds, 2 * hits / (kept + self.true_counts.sum())

    def best_threshold(self) -> float:
        """The one with the best F1; 1 if there are no detections."""
        thresholds, f1 = self._f1_curve()
        return float(thresholds[f1.argmax()]) if len(thresholds) else 1.0

    def steady_threshold(self) -> float:
        """The middle of those within a point of the best F1; 1 if there are no detections.

        This is the one to take to other images. F1 is often so flat that noise places its peak.
        """
        thresholds, f1 = self._f1_curve()
        if not len(thresholds):
            return 1.0
        gaps = -np.diff(thresholds, append=thresholds[-1])  # to the next lower score
        good = np.flatnonzero(f1 >= f1.max() - _F1_SLACK)
        lengths = np.cumsum(gaps[good])
        middle = good[np.searchsorted(lengths, lengths[-1] / 2)]
        return float(thresholds[middle] - gaps[middle] / 2)

    def threshold_for_precision(self, precision: float) -> float | None:
        """The one that finds most with at least this precision, if any does."""
        thresholds, kept, hits = self._curve()
        hits = np.where(hits / kept >= precision, hits, 0)
        return float(thresholds[hits.argmax()]) if hits.any() else None

    def counts(self, threshold: float) -> np.ndarray:
        """Each image's detections, apart from those on ignored regions."""
        return np.bincount(self.image[self.scores >= threshold], minlength=len(self.true_counts))

    def counting_threshold(self) -> float:
        """The one with the least sum of error² / (true count + 1); 1 if there are no detections.

        The absolute error is so flat around its least value that noise would choose. Without the
        divisor, a few very full images would.
        """
        thresholds, kept, _ = self._curve()
        # An image's detections are in order. Each takes its error from e to e + 1.
        places = np.arange(len(self.image)) - np.searchsorted(self.image, self.image)
        true_counts = self.true_counts[self.image]
        changes = (2 * (places - true_counts) + 1) / (true_counts + 1)
        errors = np.cumsum(changes[np.argsort(-self.scores, kind='stable')])[kept - 1]
        return float(thresholds[errors.argmin()]) if len(thresholds) else 1.0

    def weighted_f1(self, threshold: float, weights: np.ndarray) -> np.ndarray:
        """F1 for each row of `weights`, which says how often each image counts."""
        hits = weights[:, self.image[self.correct & (self.scores >= threshold)]].sum(1)
        return 2 * hits / np.maximum(weights @ (self.counts(threshold) + self.true_counts), 1)

    def at(self, threshold: float) -> dict[str, float]:
        kept = self.scores >= threshold
        hits, objects = int(self.correct[kept].sum()), int(self.true_counts.sum())
        return dict(
            F1=float(self.weighted_f1(threshold, np.ones((1, len(self.true_counts))))[0]),
            precision=hits / max(int(kept.sum()), 1),
            recall=hits / max(objects, 1),
            threshold=threshold,
            count_error=float(np.abs(self.counts(threshold) - self.true_counts).mean()),
        )

    def crowd_recall(self, overlap: float) -> float | None:
        """The share found of the objects that overlap another by more, averaged over classes."""
        crowded, found = self.overlap > overlap, self.found_at >= 0
        classes = np.unique(self.labels[crowded])
        shares = [found[crowded & (self.labels == label)].mean() for label in classes]
        return float(np.mean(shares)) if shares else None
