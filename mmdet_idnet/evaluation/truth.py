"""The true boxes of an evaluated split, and the detections that are compared with them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from mmengine.structures import InstanceData

from ..datasets.annotations import Boxes
from ..matching import ignored_share, same_class_iou
from .crowding import overlapping_pairs, worst_overlap


class Detections(NamedTuple):
    """One image's, best first, in the original image's coordinates."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, instances: InstanceData | dict) -> 'Detections':
        # mmcv's Soft-NMS scores a box with no area as NaN, from an IoU of 0 / 0. It ranks last.
        scores = np.nan_to_num(instances['scores'].float().cpu().numpy())
        order = np.argsort(-scores, kind='stable')
        boxes, labels = instances['bboxes'].float().cpu().numpy(), instances['labels'].cpu().numpy()
        return cls(boxes[order], scores[order], labels[order])


class ImageTruth:
    """One image's objects, how much each is overlapped, and its ignored regions."""

    def __init__(self, boxes: Boxes, size: tuple[int, int] | None = None) -> None:
        self.size = size  # (height, width)
        left_out = boxes.ignored | boxes.difficult
        self.objects, self.regions = boxes.take(~left_out), boxes.take(left_out)
        self.overlap = worst_overlap(overlapping_pairs(self.objects), len(self))

    def __len__(self) -> int:
        return len(self.objects.label)

    @classmethod
    def from_arrays(
        cls,
        boxes: Sequence,
        labels: Sequence,
        ignored: Sequence,
        size: tuple[int, int] | None = None,
    ) -> 'ImageTruth':
        corners = np.array(boxes, np.float64).reshape(-1, 4)
        label, flags = np.array(labels, np.int64), np.array(ignored, bool)
        area = (corners[:, 2:] - corners[:, :2]).prod(1)
        image, difficult, masks = (
            np.zeros_like(label),
            np.zeros_like(flags),
            np.full(len(label), None),
        )
        return cls(Boxes(image, label, corners, flags, difficult, area, masks), size)

    @classmethod
    def of_record(cls, record: dict) -> 'ImageTruth':
        """Of a data set's record, which no pipeline has resized."""
        boxes, labels, ignored = (
            [box[key] for box in record.get('instances', ())]
            for key in ('bbox', 'bbox_label', 'ignore_flag')
        )
        size = (record['height'], record['width']) if 'height' in record else None
        return cls.from_arrays(boxes, labels, ignored, size)

    def iou(self, boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """(K, G) with the objects of each box's own class."""
        arrays = (boxes.astype(np.float64), labels, self.objects.corners, self.objects.label)
        return same_class_iou(*map(torch.from_numpy, arrays)).numpy()

    def ignored_share(self, boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        arrays = (boxes.astype(np.float64), labels, self.regions.corners, self.regions.label)
        return ignored_share(*map(torch.from_numpy, arrays)).numpy()
