"""Seeded synthetic scenes of overlapping, textured objects in look-alike classes.

About a fifth of the objects overlap one of their class by more than 0.5 IoU, and a quarter of
those pairs have the same colour and texture. A box covers its whole object, hidden parts too,
and the lower object of a pair can be almost wholly hidden.
"""

import json
import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from ..dpp.overlap import iou_row

CLASSES = ('striped', 'chequered', 'dotted')
_PAIR_CHANCE = 0.125
_TWIN_CHANCE = 0.25
_MIN_VISIBLE = 0.4
_AREA_PER_OBJECT = 1600


@dataclass
class _Object:
    """An ellipse."""

    label: int
    centre: np.ndarray
    radii: np.ndarray
    angle: float
    colour: np.ndarray
    period: float

    @cached_property
    def box(self) -> np.ndarray:
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        (a, b), (x, y) = self.radii.tolist(), self.centre.tolist()
        width, height = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
        return np.array([x - width, y - height, x + width, y + height])

    def render(self) -> tuple[tuple[slice, slice], np.ndarray, np.ndarray]:
        """Its window in the image, and there its opacity and its colours."""
        x1, y1, x2, y2 = self.box
        window = slice(int(y1), math.ceil(y2)), slice(int(x1), math.ceil(x2))
        y, x = np.mgrid[window] + 0.5 - self.centre[::-1, None, None]
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        along, across = x * cos + y * sin, y * cos - x * sin
        depth = (1 - np.hypot(along / self.radii[0], across / self.radii[1])) * self.radii[1]
        u, v = (np.sin(2 * np.pi * axis / self.period) for axis in (along, across))
        pattern = (u > 0, u * v > 0, u + v > 0.9)[self.label]
        shade = (1 - 0.45 * pattern) * np.clip(0.2 + depth / 2, 0.2, 1)
        return window, np.clip(depth + 0.5, 0, 1), shade[..., None] * self.colour


def _iou(boxes: list[np.ndarray], box: np.ndarray) -> np.ndarray:
    out = np.empty(len(boxes), np.float32)
    iou_row(np.array([*boxes, box], np.float32).T.copy(), len(boxes), out)
    return out


def _random_object(rng: np.random.Generator, size: tuple[int, int]) -> _Object:
    length = rng.uniform(15, 25)
    return _Object(
        label=int(rng.integers(len(CLASSES))),
        centre=rng.uniform(12, np.subtract(size, 12)),
        radii=np.array([length, length * rng.uniform(0.38, 0.6)]),
        angle=rng.uniform(0, math.pi),
        colour=rng.uniform(70, 255, 3),
        period=rng.uniform(7, 10),
    )


def _partner(rng: np.random.Generator, first: _Object, size: tuple[int, int]) -> _Object:
    """An object of the same class across `first`, as near as may be to an IoU of 0.55 to 0.8."""
    looks = first if rng.random() < _TWIN_CHANCE else _random_object(rng, size)
    centres = first.centre + rng.normal(0, 3, (24, 2))
    angles = first.angle + rng.uniform(math.pi / 6, 5 * math.pi / 6, 24)
    poses = [replace(looks, label=first.label, centre=c, angle=a) for c, a in zip(centres, angles)]
    misses = np.abs(_iou([pose.box for pose in poses], first.box) - rng.uniform(0.55, 0.8))
    return poses[misses.argmin()]


def scene(
    rng: np.random.Generator, count: int, size: tuple[int, int]
) -> tuple[np.ndarray, list[tuple[int, np.ndarray]]]:
    """A BGR image of `size` (width, height) and its (label, box) pairs: `count`, if they fit."""
    width, height = size
    ground = rng.uniform(40, 130, (height // 32 + 2, width // 32 + 2, 3))
    image = cv2.resize(ground, size, interpolation=cv2.INTER_CUBIC)
    owner = np.full((height, width), -1)
    objects: list[_Object] = []
    boxes: list[np.ndarray] = []
    spare: list[float] = []  # how many more pixels of each object may be hidden

    def place(group: list[_Object]) -> bool:
        for own in group:
            box = own.box
            if box.min() < 0 or (box[2:] > size).any() or (_iou(boxes, box) > 0.45).any():
                return False
        layers, hidden = [own.render() for own in group], np.zeros(len(objects) + 1)
        for window, opacity, _ in layers:
            hidden += np.bincount(owner[window][opacity > 0.5] + 1, minlength=len(hidden))
        if (hidden[1:] > spare).any():
            return False
        for own, (window, opacity, colours) in zip(group, layers):
            covered = owner[window][opacity > 0.5]
            for index, pixels in zip(*np.unique(covered[covered >= 0], return_counts=True)):
                spare[index] -= pixels
            owner[window][opacity > 0.5] = len(objects)
            image[window] += opacity[..., None] * (colours - image[window])
            objects.append(own)
            boxes.append(own.box)
            spare.append((1 - _MIN_VISIBLE) * len(covered))
        spare[:] = np.maximum(spare, 0)
        return True

    for _ in range(2 * count):
        paired = rng.random() < _PAIR_CHANCE
        for _ in range(30 if len(objects) < count else 0):
            first = _random_object(rng, size)
            if place([first, _partner(rng, first, size)] if paired else [first]):
                break
    image += rng.normal(0, 6, image.shape)
    return image.clip(0, 255).astype(np.uint8), [(own.label, own.box) for own in objects]


def write_scenes(
    root: Path, split: str, num_images: int, seed: int, objects: tuple[int, int] = (6, 12)
) -> Path:
    """Write `root/images/` and the COCO file `root/<split>.json`, whose path is returned.

    The images are squares, sized for the most `objects` that one may hold.
    """
    side = 32 * round(math.sqrt(_AREA_PER_OBJECT * objects[1]) / 32)
    (root / 'images').mkdir(parents=True, exist_ok=True)
    images: list[dict] = []
    annotations: list[dict] = []
    for number in range(1, num_images + 1):
        rng = np.random.default_rng([seed, number])
        pixels, found = scene(rng, int(rng.integers(objects[0], objects[1] + 1)), (side, side))
        name = f'{split}_{number:05}.png'
        (root / 'images' / name).write_bytes(cv2.imencode('.png', pixels)[1].tobytes())
        images.append(dict(id=number, file_name=name, width=side, height=side))
        for label, box in found:
            x, y, width, height = np.round([*box[:2], *(box[2:] - box[:2])], 2).tolist()
            ids = dict(id=len(annotations) + 1, image_id=number, category_id=label + 1)
            annotations.append(
                dict(ids, bbox=[x, y, width, height], area=width * height, iscrowd=0)
            )
    categories = [dict(id=number, name=name) for number, name in enumerate(CLASSES, 1)]
    path = root / f'{split}.json'
    content = dict(info={}, images=images, annotations=annotations, categories=categories)
    path.write_text(json.dumps(content))
    return path
