"""Writes some of an annotation file's images in a form that MMDetection evaluates correctly."""

import json
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..files import write_text
from .annotations import Annotations, Boxes

_FORMATS = {'.json': 'coco', '.txt': 'voc', '.odgt': 'odgt'}


def output_format(annotations: Annotations, out: Path) -> str:
    """COCO for a `.json`, and otherwise the input's own. Raises if `out` cannot be used."""
    inputs = [annotations.path, *(annotations.source if annotations.format == 'voc' else ())]
    if out.exists() and any(out.samefile(path) for path in inputs):
        raise InputError(f'{out} is the input, which is never overwritten: choose another name')
    if out.is_dir():
        raise InputError(f'{out} is a folder: name a file')
    wanted = _FORMATS.get(out.suffix.lower(), annotations.format)
    if wanted not in ('coco', annotations.format):
        raise InputError(f'{out}: {annotations.path} cannot become a {out.suffix} file; use .json')
    return wanted


def write_subset(
    annotations: Annotations,
    classes: list[str],
    boxes: Boxes,
    images: np.ndarray,
    out: Path,
    overwrite: bool,
) -> None:
    """`boxes` are labelled by their place in `classes`."""
    wanted = output_format(annotations, out)
    if wanted == 'coco':
        text = json.dumps(_coco(annotations, classes, boxes, images))
    elif wanted == 'voc':
        text = ''.join(annotations.images[index].id + '\n' for index in images)
    else:
        text = ''.join(annotations.source[index] + '\n' for index in images)
    write_text(out, text, overwrite)


def _coco(annotations: Annotations, classes: list[str], boxes: Boxes, images: np.ndarray) -> dict:
    """Category ids follow the classes, and annotation ids start at 1: pycocotools takes an
    id of 0 for "unmatched". Ignored and difficult boxes become `iscrowd`, the one flag it reads."""
    boxes = boxes.take(np.isin(boxes.image, images) & (boxes.area > 0))
    numeric = all(image.has_number for image in annotations.images)
    ids = [int(image.id) if numeric else n for n, image in enumerate(annotations.images, 1)]

    # MMDetection uses the size only to drop boxes outside it, so their extent can stand in.
    extents = np.ones((len(ids), 2))
    np.maximum.at(extents, boxes.image, np.ceil(boxes.corners[:, 2:]))
    records = []
    for index in images:
        image = annotations.images[index]
        width, height = (
            image.width or int(extents[index, 0]),
            image.height or int(extents[index, 1]),
        )
        records.append(dict(id=ids[index], file_name=image.file_name, width=width, height=height))

    sides = (boxes.corners[:, 2:] - boxes.corners[:, :2]).round(9)
    columns = (
        boxes.image,
        np.maximum(boxes.label, 0) + 1,
        np.hstack([boxes.corners[:, :2], sides]),
        boxes.area,
        (boxes.ignored | boxes.difficult).astype(int),
        boxes.mask,
    )
    rows = zip(*(column.tolist() for column in columns))
    return dict(
        info=dict(description=f'Crowd set of {annotations.path.name}'),
        images=records,
        annotations=[
            dict(
                id=number, image_id=ids[image], category_id=label, bbox=box, area=area, iscrowd=flag
            )
            | (dict(segmentation=mask) if mask else {})
            for number, (image, label, box, area, flag, mask) in enumerate(rows, 1)
        ],
        categories=[dict(id=number, name=name) for number, name in enumerate(classes, 1)],
    )
