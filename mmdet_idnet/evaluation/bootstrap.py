"""Intervals from resampling the images.

An evaluator run for each resample would take minutes. Matches do not change under resampling, so
they are made once, and each resample only reweights them.
"""

from collections.abc import Sequence

import numba
import numpy as np

from .average_precision import PROTOCOLS
from .outcomes import judge
from .truth import Detections, ImageTruth


def resamples(num_images: int, count: int = 500) -> np.ndarray:
    """(count, images) how often each image is drawn. Seeded, so that methods are paired."""
    chances = np.full(num_images, 1 / num_images)
    return np.random.default_rng(0).multinomial(num_images, chances, count).astype(np.float64)


def interval(values: np.ndarray) -> list[float] | None:
    """The central 95% of the values that are defined."""
    values = values[~np.isnan(values)]
    return np.percentile(values, [2.5, 97.5]).tolist() if len(values) else None


@numba.njit(cache=True)
def _weighted_ap(
    image: np.ndarray, hit: np.ndarray, objects: np.ndarray, weights: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """One class's AP in each resample, from its detections in order of falling score."""
    result = np.full(len(weights), np.nan)
    for sample, weight in enumerate(weights):
        total = (weight * objects).sum()
        if total == 0:
            continue
        best = np.zeros(len(points))  # the best precision from each recall point to the next
        kept, hits, point = 0.0, 0.0, 0
        for k in range(len(image)):
            kept += weight[image[k]]
            if hit[k] and weight[image[k]] > 0:
                hits += weight[image[k]]
                while point + 1 < len(points) and points[point + 1] <= hits / total:
                    point += 1
                best[point] = max(best[point], hits / kept)
        for point in range(len(points) - 2, -1, -1):
            best[point] = max(best[point], best[point + 1])
        result[sample] = best.mean()
    return result


def resampled_ap(
    detections: Sequence[Detections],
    truths: Sequence[ImageTruth],
    weights: np.ndarray,
    protocol: str,
) -> np.ndarray:
    """Mean AP in each resample; NaN in one that drew no objects."""
    thresholds, recall_points = PROTOCOLS[protocol].thresholds, PROTOCOLS[protocol].recall_points
    judged = [judge(found, truth, thresholds) for found, truth in zip(detections, truths)]
    order = np.argsort(-np.concatenate([found.scores for found in detections]), kind='stable')
    hits = np.hstack([matches >= 0 for matches, _ in judged])[:, order]
    counts = np.hstack([counts for _, counts in judged])[:, order]
    labels = np.concatenate([found.labels for found in detections])[order]
    image = np.repeat(np.arange(len(truths)), [len(found.scores) for found in detections])[order]

    values = []
    for label in np.unique(np.concatenate([truth.objects.label for truth in truths])):
        objects = np.array([(truth.objects.label == label).sum() for truth in truths], np.float64)
        for hit, count in zip(hits, counts):
            rows = count & (labels == label)
            values.append(_weighted_ap(image[rows], hit[rows], objects, weights, recall_points))
    table = np.ma.masked_invalid(np.reshape(values, (-1, len(weights))))
    return table.mean(0).filled(np.nan)
