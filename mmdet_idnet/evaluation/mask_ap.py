"""COCO's mask AP on a split."""

from collections.abc import Sequence

import numpy as np
from pycocotools import mask as rle

from ..errors import InputError
from .cocoeval import CocoTruth, mean_precision
from .splits import Split


def _as_text(mask: dict) -> dict:
    counts = mask['counts']
    text = counts.decode() if isinstance(counts, bytes) else counts
    return dict(size=[int(side) for side in mask['size']], counts=text)


def _run_lengths(mask: list | dict, height: int, width: int) -> dict | None:
    """From any of COCO's three forms. None if no polygon has three corners."""
    if isinstance(mask, list):
        polygons = [points for points in mask if len(points) >= 6 and len(points) % 2 == 0]
        return rle.merge(rle.frPyObjects(polygons, height, width)) if polygons else None
    return rle.frPyObjects(mask, height, width) if isinstance(mask['counts'], list) else mask


def mask_ap(split: Split, found: Sequence[tuple[list[dict], np.ndarray, np.ndarray]]) -> float:
    """`found` has each image's run-length masks, scores and labels. All of them are scored."""
    sizes, annotations, results = [], [], []
    for position, (_, (masks, scores, labels)) in enumerate(zip(split.indices, found, strict=True)):
        record = split.record(position)
        sizes.append((int(record['height']), int(record['width'])))
        for instance in record.get('instances', ()):
            mask = _run_lengths(instance.get('mask') or [], *sizes[-1])
            if mask is not None:
                annotations.append(
                    dict(
                        image_id=position + 1,
                        category_id=int(instance['bbox_label']) + 1,
                        segmentation=_as_text(mask),
                        bbox=rle.toBbox(mask).tolist(),
                        area=float(rle.area(mask)),
                        iscrowd=int(instance['ignore_flag']),
                    )
                )
            elif not instance['ignore_flag']:
                raise InputError(
                    f'{split.paths[position]} has an object with no segmentation, '
                    'so masks cannot be scored'
                )
        scores = np.nan_to_num(scores)  # as in `Detections.of`
        for mask, score, label in zip(masks, scores.tolist(), labels.tolist(), strict=True):
            ids = dict(image_id=position + 1, category_id=label + 1)
            results.append(dict(ids, segmentation=_as_text(mask), score=score))
    truth = CocoTruth(sizes, len(split.classes), annotations)
    most = max(len(scores) for _, scores, _ in found)
    return mean_precision(truth.precision(results, 'segm', most)[..., 0])
