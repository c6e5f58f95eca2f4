"""Writes one small data set in each annotation format."""

import contextlib
import json
import logging

import cv2
import numpy as np
from mmengine.logging import MMLogger

# Image 'a' is crowded (IoU 2/3), 'b' only across classes, 'c' only with its difficult box.
# Boxes are (class, x, y, width, height, difficult).
IMAGES = dict(
    a=[('cat', 10, 10, 50, 40, 0), ('cat', 20, 10, 50, 40, 0)],
    b=[('cat', 10, 10, 50, 40, 0), ('dog', 20, 10, 50, 40, 0)],
    c=[('dog', 10, 10, 50, 40, 0), ('dog', 20, 10, 50, 40, 1)],
    d=[],
)


@contextlib.contextmanager
def logged():
    """The lines that reach MMEngine's log."""
    lines, handler, logger = [], logging.Handler(), MMLogger.get_current_instance()
    handler.emit = lambda record: lines.append(record.getMessage())
    handler.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield lines
    finally:
        logger.removeHandler(handler)


def write_images(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name in IMAGES:
        cv2.imwrite(str(folder / f'{name}.jpg'), np.random.randint(0, 255, (64, 96, 3), np.uint8))


def coco(classes=('cat', 'dog')):
    annotations = [
        dict(image_id=n, category_id=classes.index(name) + 1, bbox=box, area=2000, iscrowd=flag)
        for n, boxes in enumerate(IMAGES.values(), 1)
        for name, *box, flag in boxes
    ]
    return dict(
        info={},
        images=[
            dict(id=n, file_name=f'{k}.jpg', width=96, height=64) for n, k in enumerate(IMAGES, 1)
        ],
        annotations=[dict(box, id=n) for n, box in enumerate(annotations, 1)],
        categories=[dict(id=n, name=name) for n, name in enumerate(classes, 1)],
    )


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def write_voc(root):
    """A devkit year under `root`. Returns the path of its test split."""
    write_images(root / 'JPEGImages')
    (root / 'Annotations').mkdir()
    part = '<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>'
    for key, boxes in IMAGES.items():
        objects = ''.join(
            f'<object>{part}<name>{name}</name><difficult>{flag}</difficult><bndbox>'
            f'<xmin>{x + 1}</xmin><ymin>{y + 1}</ymin><xmax>{x + w + 1}</xmax>'
            f'<ymax>{y + h + 1}</ymax></bndbox></object>'
            for name, x, y, w, h, flag in boxes
        )
        size = '<size><width>96</width><height>64</height></size>'
        (root / 'Annotations' / f'{key}.xml').write_text(
            f'<annotation>{size}{objects}</annotation>'
        )
    (root / 'ImageSets/Main').mkdir(parents=True)
    for split in ('trainval', 'test'):
        (root / f'ImageSets/Main/{split}.txt').write_text('\n'.join(IMAGES) + '\n')
    return root / 'ImageSets/Main/test.txt'


def write_odgt(path):
    """Cats are persons, and dogs are masks."""
    records = [
        dict(
            ID=key,
            gtboxes=[
                dict(
                    tag='person' if name == 'cat' else 'mask',
                    **dict.fromkeys(['fbox', 'vbox', 'hbox'], box),
                    extra=dict(ignore=int(name != 'cat')),
                )
                for name, *box, _ in boxes
            ],
        )
        for key, boxes in IMAGES.items()
        if boxes
    ]
    path.write_text(''.join(json.dumps(record) + '\n' for record in records))
    return path
