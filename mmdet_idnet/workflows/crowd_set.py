"""Writes the crowded images of an annotation file, and describes its overlap."""

from pathlib import Path

import numpy as np

from ..datasets.readers import read_annotations
from ..datasets.writers import output_format, write_subset
from ..errors import InputError
from ..evaluation.crowding import lost_to_nms, overlapping_pairs, worst_overlap
from ..evaluation.tables import as_text


def make_crowd_set(
    source: Path, out: Path, iou_thr: float, any_class: bool, difficult: bool
) -> str:
    """Returns the text to show."""
    if not 0 <= iou_thr < 1:
        raise InputError(f'--iou-thr must lie in [0, 1), not {iou_thr}')
    annotations = read_annotations(source)
    output_format(annotations, out)
    boxes = annotations.boxes()
    boxes = boxes.take(~boxes.ignored & (difficult | ~boxes.difficult))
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

    if len(crowded):
        write_subset(annotations, crowded, out)
        outcome = f'Wrote {out}'
    else:
        stale = f' {out} is an older file.' if out.exists() else ''
        outcome = f'The crowd set is empty: no IoU is over {iou_thr}. Nothing was written.{stale}'
    return (
        f'{total:,} boxes count as objects.\n\n{as_text(rows)}\n\n'
        f'{as_text([["Could never be kept by", "Boxes", "Share"], *lost])}\n\n'
        f'{outcome}\n{len(crowded)} of {len(annotations.images)} images are crowded'
    )
