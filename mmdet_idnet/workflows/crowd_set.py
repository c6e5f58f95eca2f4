"""Writes the crowded images of an annotation file, and describes its overlap."""

from pathlib import Path

import numpy as np

from ..datasets.annotations import labels_by_name
from ..datasets.readers import read_annotations
from ..datasets.writers import output_format, write_subset
from ..errors import InputError
from ..evaluation.crowding import lost_to_nms, overlapping_pairs, worst_overlap
from ..evaluation.tables import as_text


def make_crowd_set(
    source: Path,
    out: Path | None,
    iou_thr: float,
    any_class: bool,
    difficult: bool,
    classes: list[str] | None = None,
    overwrite: bool = False,
) -> str:
    """Returns the text to show. With no `out`, nothing is written."""
    if not 0 <= iou_thr < 1:
        raise InputError(f'--iou-thr must lie in [0, 1), not {iou_thr}')
    if overwrite and out is None:
        raise InputError('--overwrite needs OUT, the file to write')
    annotations = read_annotations(source)
    if out is not None:
        output_format(annotations, out)
    classes = classes or annotations.distinct_classes()
    labels = annotations.labels(classes)
    absent = [name for label, name in enumerate(classes) if label not in labels]
    if absent:
        raise InputError(f'{source} has no class {absent}; it has {annotations.classes}')
    merged = ''.join(
        f'{name!r} counts as {classes[label]!r}.\n'
        for name, label in zip(annotations.classes, labels)
        if label is not None and name != classes[label]
    )
    every_box = labels_by_name(annotations, classes)
    boxes = every_box.take(~every_box.ignored & (difficult | ~every_box.difficult))
    pairs, total = overlapping_pairs(boxes, any_class), len(boxes.label)
    overlap = worst_overlap(pairs, total)
    crowded = np.unique(boxes.image[overlap > iou_thr])

    def share(count: int) -> list[str]:
        return [f'{count:,}', f'{count / max(total, 1):.1%}']

    rows = [
        [f'IoU with a box of {"any" if any_class else "its"} class', 'Boxes', 'Share', 'Images']
    ]
    for level in np.arange(10) / 10:
        images = len(np.unique(boxes.image[overlap > level]))
        rows.append([f'over {level:.1f}', *share(int((overlap > level).sum())), f'{images:,}'])
    within_class = overlapping_pairs(boxes) if any_class else pairs  # NMS works class by class
    lost = [[f'NMS {t}', *share(lost_to_nms(within_class, t))] for t in (0.3, 0.5, 0.7)]

    counts = np.bincount(boxes.label, minlength=len(classes))
    by_class = ', '.join(f'{count:,} of {name!r}' for name, count in zip(classes, counts) if count)

    if out is None:
        outcome = ''
    elif len(crowded):
        write_subset(annotations, classes, every_box, crowded, out, overwrite)
        outcome = f'Wrote {out}\n'
    else:
        stale = f' {out} is an older file.' if out.exists() else ''
        outcome = f'The crowd set is empty: no IoU is over {iou_thr}. Nothing was written.{stale}\n'
    return (
        f'{merged}{total:,} boxes count as objects: {by_class or "none"}.\n\n{as_text(rows)}\n\n'
        f'{as_text([["Could never be kept by", "Boxes", "Share"], *lost])}\n\n'
        f'{outcome}{len(crowded)} of {len(annotations.images)} images are crowded'
    )
