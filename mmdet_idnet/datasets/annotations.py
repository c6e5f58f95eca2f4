"""An annotation file of any format, as arrays."""

import collections
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..matching import ANY_CLASS
from .names import find_label, name_key, report_left_out


class Image(NamedTuple):
    id: str
    file_name: str
    width: int | None
    height: int | None
    coco_id: Any = None  # the id as a COCO file has it: 7, 7.0 or '7'

    @property
    def has_number(self) -> bool:
        """Whether the id is a plain integer, as COCO's are."""
        return self.id.isdecimal() and str(int(self.id)) == self.id


class Category(NamedTuple):
    """One entry of a COCO file's list."""

    id: Any
    name: str
    boxes: int


@dataclass
class Annotations:
    """B boxes in a list of images. A reader calls `add` for each box."""

    path: Path
    format: str  # 'coco', 'voc' or 'odgt'
    classes: list[str] = field(default_factory=list)  # every spelling that the file has
    categories: list[Category] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)
    source: list = field(default_factory=list)  # each image's file (voc) or line (odgt)
    rows: list[tuple] = field(default_factory=list)
    masks: list = field(default_factory=list)  # each row's COCO segmentation, or None

    def add(
        self,
        image: int,
        label: int,
        box: tuple[float, float, float, float],
        ignored: bool = False,
        difficult: bool = False,
        area: float = 0.0,
        mask: Any = None,
    ) -> None:
        """`ignored` marks a region, such as a crowd, that holds no single object."""
        x1, y1, x2, y2 = box
        if not math.isfinite(x1 + y1 + x2 + y2 + area):
            raise InputError('the box has a value that is not a finite number')
        if x2 < x1 or y2 < y1:
            raise InputError('the box has a negative width or height')
        box_area = (x2 - x1) * (y2 - y1)
        # Nothing can overlap a box with no area. VOC counts pixels inclusively, so it has none.
        if box_area > 0 or self.format == 'voc':
            area = area if area > 0 else box_area
            self.rows.append((image, label, *box, ignored, difficult, area))
            self.masks.append(mask or None)

    def boxes(self) -> 'Boxes':
        table = np.array(self.rows, dtype=np.float64).reshape(-1, 9)
        image, label = table[:, :2].T.astype(np.int64)
        ignored, difficult = table[:, 6:8].T > 0
        masks = np.fromiter(self.masks, object, len(self.masks))
        boxes = Boxes(image, label, table[:, 2:6], ignored, difficult, table[:, 8], masks)
        return boxes.take(np.argsort(image, kind='stable'))

    def box_counts(self) -> dict[str, int]:
        counts = collections.Counter(row[1] for row in self.rows)
        return {name: counts[label] for label, name in enumerate(self.classes)}

    def distinct_classes(self) -> list[str]:
        """Each class once, in its commonest spelling. VOC has no order, so its are sorted."""
        spellings, counts = collections.defaultdict(list), self.box_counts()
        for name in self.classes:
            spellings[name_key(name)].append(name)
        classes = [max(names, key=counts.__getitem__) for names in spellings.values()]
        return sorted(classes) if self.format == 'voc' else classes

    def labels(self, classes: list[str]) -> list[int | None]:
        """The place in `classes` of each of the file's spellings."""
        return [find_label(name, classes, self.path) for name in self.classes]

    def category_ids(self, classes: list[str]) -> list:
        """The file's id for each class, or None. Other formats than COCO count from 1."""
        if self.format != 'coco':
            return list(range(1, len(classes) + 1))
        # Of two with one name, the one in use wins, and else the later: Roboflow's dummy is first.
        ranked = sorted(self.categories, key=lambda entry: (entry.boxes, entry.name in classes))
        ids = {find_label(entry.name, classes, self.path): entry.id for entry in ranked}
        return [ids.get(label) for label in range(len(classes))]


class Boxes(NamedTuple):
    """(B,) arrays, sorted by image."""

    image: np.ndarray
    label: np.ndarray
    corners: np.ndarray  # (B, 4)
    ignored: np.ndarray
    difficult: np.ndarray
    area: np.ndarray
    mask: np.ndarray  # of COCO segmentations, or None

    def take(self, rows: np.ndarray | slice) -> 'Boxes':
        return Boxes(*(column[rows] for column in self))

    def by_image(self, num_images: int) -> list['Boxes']:
        bounds = np.searchsorted(self.image, np.arange(num_images + 1))
        return [self.take(slice(start, stop)) for start, stop in zip(bounds, bounds[1:])]


def labels_by_name(annotations: Annotations, classes: list[str]) -> Boxes:
    """The boxes of these classes, labelled by their place in `classes`, and class-less regions."""
    labels = annotations.labels(classes)
    if labels and all(label is None for label in labels):
        raise InputError(
            f'{annotations.path} has none of the classes {classes}; it has {annotations.classes}'
        )
    counts = zip(annotations.box_counts().items(), labels)
    report_left_out(annotations.path, {name: n for (name, n), to in counts if n and to is None})
    dropped = -2
    other = ANY_CLASS if annotations.format == 'odgt' else dropped  # as CrowdHumanDataset has it
    table = [other if label is None else label for label in labels]
    boxes = annotations.boxes()
    label = np.array([*table, ANY_CLASS])[boxes.label]  # as an index, ANY_CLASS is the last
    boxes = boxes._replace(label=label, ignored=boxes.ignored | (label == ANY_CLASS))
    return boxes.take(label != dropped)
