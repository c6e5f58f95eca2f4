"""One image's labels, as the losses need them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from ...dpp.overlap import box_iou
from ...matching import best_match, ignored_share
from ..candidates import moved


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)


def balance(owner: Tensor) -> Tensor:
    """Objects with few candidates are the hard ones: do not let the easy ones drown them."""
    return torch.bincount(owner, minlength=1)[owner].float().rsqrt()


class Targets(NamedTuple):
    boxes: Tensor  # (G, 4)
    labels: Tensor  # (G,)
    ignored_boxes: Tensor  # iscrowd, ignore and difficult regions

    @classmethod
    def of(cls, sample: DetDataSample) -> 'Targets':
        boxes = get_box_tensor(sample.gt_instances.bboxes).float()
        regions = sample.get('ignored_instances', {}).get('bboxes', boxes[:0])
        return cls(boxes, sample.gt_instances.labels, get_box_tensor(regions).float())

    @classmethod
    def on_host(cls, samples: SampleList) -> list['Targets']:
        """A batch's, in one transfer. On the way, a label of -1 marks an ignored box."""
        images = [
            InstanceData(
                boxes=torch.cat([boxes, ignored]), labels=F.pad(labels, (0, len(ignored)), value=-1)
            )
            for boxes, labels, ignored in map(cls.of, samples)
        ]
        return [
            cls(image.boxes[counts], image.labels[counts], image.boxes[~counts])
            for image in moved(images, 'cpu')
            for counts in [image.labels >= 0]
        ]

    def counts(self, boxes: Tensor) -> Tensor:
        """(N,) False for a box that lies mostly in an ignored region and on no true box.

        Such a box is neither a positive nor a negative, whatever its class.
        """
        anything = self.labels.new_zeros(1)
        ignored = ignored_share(boxes, anything, self.ignored_boxes, anything) >= 0.5
        if len(self.ignored_boxes):
            ignored &= best_match(box_iou(boxes, self.boxes))[0] < 0.5
        return ~ignored
