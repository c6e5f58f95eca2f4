"""Seeded synthetic scenes of overlapping, textured objects in look-alike classes.

About a fifth of the objects overlap one of their class by more than 0.5 IoU, and a quarter of
those pairs have the same colour and texture. A box covers its whole object, hidden parts too,
and at least 40% of every object is visible.
"""

import json
import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from pycocotools import mask as rle

from ..dpp.overlap import iou_row
from ..files import write_text

SPLITS = dict(train=1500, val=150, test=250)  # the demo's images. Each split's place is its seed
CLASSES = ('striped', 'chequered', 'dotted')
_PAIR_CHANCE = 0.125  # of a placement being a pair, which puts a fifth of the objects in pairs
_TWIN_CHANCE = 0.25  # pairs that colour and texture cannot tell apart, so that shape has to
_MIN_VISIBLE = 0.4  # two of these ellipses that cross at right angles leave about this much
_MAX_STRAY_IOU = 0.45  # under NMS's usual 0.5, so that only the pairs are heavy overlaps
_AREA_PER_OBJECT = 1600  # pixels: about three times an object's own, so that nearly all fit
_POSES = 48  # tried for a pair's upper object: with fewer, many pairs miss their IoU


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

    def pixels(self) -> tuple[tuple[slice, slice], np.ndarray]:
        """Its window in the image, and the (2, H, W) x and y of each pixel's centre there."""
        x1, y1, x2, y2 = self.box
        window = slice(int(y1), math.ceil(y2)), slice(int(x1), math.ceil(x2))
        return window, np.mgrid[window][::-1] + 0.5

    def locate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The points' places along and across it, and their depth: positive inside."""
        x, y = points[0] - self.centre[0], points[1] - self.centre[1]
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        along, across = x * cos + y * sin, y * cos - x * sin
        depth = (1 - np.hypot(along / self.radii[0], across / self.radii[1])) * self.radii[1]
        return along, across, depth

    def render(self) -> tuple[tuple[slice, slice], np.ndarray, np.ndarray]:
        """Its window in the image, and there its opacity and its colours."""
        window, points = self.pixels()
        along, across, depth = self.locate(points)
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
    """An object of the same class across `first` that leaves enough of it visible, if any does.

    Their IoU is as near as may be to a value between 0.55 and 0.8.
    """
    looks = first if rng.random() < _TWIN_CHANCE else _random_object(rng, size)
    centres = first.centre + rng.normal(0, 3, (_POSES, 2))
    angles = first.angle + rng.uniform(math.pi / 6, 5 * math.pi / 6, _POSES)
    poses = [replace(looks, label=first.label, centre=c, angle=a) for c, a in zip(centres, angles)]
    ious = _iou([pose.box for pose in poses], first.box)
    points = first.pixels()[1]
    inside = points[:, first.locate(points)[2] > 0]
    for index in np.argsort(np.abs(ious - rng.uniform(0.55, 0.8))):
        if ious[index] > 0.5 and (poses[index].locate(inside)[2] <= 0).mean() >= _MIN_VISIBLE:
            return poses[index]
    return first  # which hides it wholly, so the pair is drawn again


def scene(
    rng: np.random.Generator, count: int, size: tuple[int, int]
) -> tuple[np.ndarray, list[_Object], np.ndarray]:
    """A BGR image of `size` (width, height), its objects, and the one seen at each pixel or -1.

    There are `count` objects, if they fit.
    """
    width, height = size
    ground = rng.uniform(40, 130, (height // 32 + 2, width // 32 + 2, 3))
    image = cv2.resize(ground, size, interpolation=cv2.INTER_CUBIC)
    seen = np.full((height, width), -1)
    objects: list[_Object] = []
    spare = np.zeros(0)  # how many more pixels of each object may be hidden

    def place(group: list[_Object]) -> bool:
        nonlocal spare
        boxes = [shape.box for shape in objects]
        for box in (shape.box for shape in group):
            if box.min() < 0 or (box[2:] > size).any() or (_iou(boxes, box) > _MAX_STRAY_IOU).any():
                return False
        layers, left, undo = [shape.render() for shape in group], spare, []
        for window, opacity, _ in layers:
            undo.append((window, seen[window].copy()))
            covered = seen[window][opacity > 0.5]
            left = left - np.bincount(covered + 1, minlength=len(left) + 1)[1:]
            seen[window][opacity > 0.5] = len(left)
            left = np.append(left, (1 - _MIN_VISIBLE) * len(covered))
        if (left < 0).any():
            for window, before in reversed(undo):
                seen[window] = before
            return False
        for window, opacity, colours in layers:
            image[window] += opacity[..., None] * (colours - image[window])
        objects.extend(group)
        spare = left
        return True

    for _ in range(2 * count):
        paired = rng.random() < _PAIR_CHANCE
        for _ in range(30 if len(objects) < count else 0):
            first = _random_object(rng, size)
            if place([first, _partner(rng, first, size)] if paired else [first]):
                break
    image += rng.normal(0, 6, image.shape)
    return image.clip(0, 255).astype(np.uint8), objects, seen


def _segmentation(visible: np.ndarray) -> dict:
    """Run lengths, since what is left of a crossed object is no single polygon."""
    encoded = rle.encode(np.asfortranarray(visible, np.uint8))
    segmentation = dict(size=list(visible.shape), counts=encoded['counts'].decode())
    return dict(segmentation=segmentation, area=int(visible.sum()))


def write_scenes(
    root: Path,
    split: str,
    num_images: int,
    seed: int,
    objects: tuple[int, int] = (6, 12),
    masks: bool = False,
) -> Path:
    """Write `root/images/` and the COCO file `root/<split>.json`, whose path is returned.

    The images are squares, sized for the most `objects` that one may hold. With `masks`, an
    object's visible part is its `segmentation` and gives its `area`.
    """
    side = 32 * round(math.sqrt(_AREA_PER_OBJECT * objects[1]) / 32)
    (root / 'images').mkdir(parents=True, exist_ok=True)
    images: list[dict] = []
    annotations: list[dict] = []
    for number in range(1, num_images + 1):
        rng = np.random.default_rng([seed, number])
        count = int(rng.integers(objects[0], objects[1] + 1))
        pixels, shapes, seen = scene(rng, count, (side, side))
        name = f'{split}_{number:05}.png'
        (root / 'images' / name).write_bytes(cv2.imencode('.png', pixels)[1].tobytes())
        images.append(dict(id=number, file_name=name, width=side, height=side))
        for index, shape in enumerate(shapes):
            box = shape.box
            x, y, width, height = np.round([*box[:2], *(box[2:] - box[:2])], 2).tolist()
            ids = dict(id=len(annotations) + 1, image_id=number, category_id=shape.label + 1)
            annotations.append(
                dict(ids, bbox=[x, y, width, height], area=width * height, iscrowd=0)
            )
            if masks:
                annotations[-1].update(_segmentation(seen == index))
    categories = [dict(id=number, name=name) for number, name in enumerate(CLASSES, 1)]
    path = root / f'{split}.json'
    content = dict(info={}, images=images, annotations=annotations, categories=categories)
    write_text(path, json.dumps(content), overwrite=True)
    return path
