"""Intervals from resampling the images.

An evaluator run for each resample would take minutes. Matches do not change under resampling, so
they are made once, and each resample only reweights them.
"""

from collections.abc import Sequence

import numba
import numpy as np

from .average_precision import PROTOCOLS
from .truth import Detections, ImageTruth

# With fewer, the resamples repeat so few images that their spread says little: one gives none.
MIN_IMAGES = 20
_RESAMPLES = 500  # which leaves a dozen beyond each end of a 95% interval


def resamples(num_images: int, count: int = _RESAMPLES) -> np.ndarray:
    """(count, images) how often each image is drawn. Seeded, so that methods are paired.

    Below MIN_IMAGES there are no rows, so whatever is computed from them has no `interval`.
    """
    if num_images < MIN_IMAGES:
        return np.zeros((0, num_images))
    chances = np.full(num_images, 1 / num_images)
    return np.random.default_rng(0).multinomial(num_images, chances, count).astype(np.float64)


def interval(values: np.ndarray) -> list[float] | None:
    """The central 95% of one value a resample.

    None if any is NaN: a resample then drew none of the objects, so a handful of images hold all.
    """
    if not len(values) or np.isnan(values).any():
        return None
    return np.percentile(values, [2.5, 97.5]).tolist()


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


@numba.njit(cache=True)
def _weighted_area(
    image: np.ndarray, hit: np.ndarray, objects: np.ndarray, weights: np.ndarray, envelope: bool
) -> np.ndarray:
    """The same over the whole curve: under its envelope, or by trapezoids from its first point."""
    result = np.full(len(weights), np.nan)
    for sample, weight in enumerate(weights):
        total = (weight * objects).sum()
        if total == 0:
            continue
        drawn = np.repeat(hit, weight[image].astype(np.int64))
        precision = np.cumsum(drawn) / np.arange(1, len(drawn) + 1)
        area, best = 0.0, 0.0
        for k in range(len(drawn) - 1, -1, -1):
            best = max(best, precision[k])
            if drawn[k] and envelope:
                area += best
            elif drawn[k] and k > 0:
                area += (precision[k - 1] + precision[k]) / 2
        result[sample] = area / total
    return result


def resampled_ap(
    detections: Sequence[Detections],
    truths: Sequence[ImageTruth],
    weights: np.ndarray,
    protocol: str,
) -> np.ndarray:
    """Mean AP in each resample; NaN in one that drew no objects."""
    rules, values = PROTOCOLS[protocol], []
    for image, hit, objects in rules.ranked(detections, truths) if len(weights) else ():
        if rules.recall_points is None:
            values.append(_weighted_area(image, hit, objects, weights, rules.envelope))
        else:
            values.append(_weighted_ap(image, hit, objects, weights, rules.recall_points))
    if not values:
        return np.full(len(weights), np.nan)
    return np.ma.masked_invalid(values).mean(0).filled(np.nan)
