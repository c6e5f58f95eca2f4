"""An annotation file of any format, as arrays."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError


class Image(NamedTuple):
    id: str
    file_name: str
    width: int | None
    height: int | None

    @property
    def has_number(self) -> bool:
        """Whether the id is a plain integer, as COCO's are."""
        return self.id.isdecimal() and str(int(self.id)) == self.id


@dataclass
class Annotations:
    """B boxes in a list of images. A reader calls `add` for each box."""

    path: Path
    format: str  # 'coco', 'voc' or 'odgt'
    classes: list[str] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)
    source: list = field(default_factory=list)  # each image's file (voc) or line (odgt)
    rows: list[tuple] = field(default_factory=list)

    def add(
        self,
        image: int,
        label: int,
        box: tuple[float, float, float, float],
        ignored: bool = False,
        difficult: bool = False,
        area: float = 0.0,
    ) -> None:
        """`ignored` marks a region, such as a crowd, that holds no single object."""
        x1, y1, x2, y2 = box
        if not math.isfinite(x1 + y1 + x2 + y2 + area):
            raise InputError('the box has a value that is not a finite number')
        if x2 < x1 or y2 < y1:
            raise InputError('the box has a negative width or height')
        own = (x2 - x1) * (y2 - y1)
        # Nothing can overlap a box with no area. VOC counts pixels inclusively, so it has none.
        if own > 0 or self.format == 'voc':
            self.rows.append((image, label, *box, ignored, difficult, area if area > 0 else own))

    def boxes(self) -> 'Boxes':
        table = np.array(self.rows, dtype=np.float64).reshape(-1, 9)
        table = table[np.argsort(table[:, 0], kind='stable')]
        image, label = table[:, :2].T.astype(np.int64)
        return Boxes(image, label, table[:, 2:6], table[:, 6] > 0, table[:, 7] > 0, table[:, 8])


class Boxes(NamedTuple):
    """(B,) arrays, sorted by image."""

    image: np.ndarray
    label: np.ndarray
    corners: np.ndarray  # (B, 4)
    ignored: np.ndarray
    difficult: np.ndarray
    area: np.ndarray

    def take(self, rows: np.ndarray | slice) -> 'Boxes':
        return Boxes(*(column[rows] for column in self))

    def by_image(self, num_images: int) -> list['Boxes']:
        bounds = np.searchsorted(self.image, np.arange(num_images + 1))
        return [self.take(slice(start, stop)) for start, stop in zip(bounds, bounds[1:])]


def labels_by_name(annotations: Annotations, classes: list[str]) -> Boxes:
    """The boxes of these classes, labelled by their place in `classes`, and class-less regions."""
    if not set(classes) & set(annotations.classes):
        raise InputError(
            f'{annotations.path} has none of the classes {classes}; it has {annotations.classes}'
        )
    dropped = -2
    labels = [classes.index(name) if name in classes else dropped for name in annotations.classes]
    boxes = annotations.boxes()
    boxes = boxes._replace(label=np.array([*labels, -1])[boxes.label])  # -1 stays -1
    return boxes.take(boxes.label != dropped)
