"""An image's labels, or a batch's, as the losses need them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...dpp.overlap import box_iou
from ...matching import best_match, ignored_share
from ..candidates import moved

_NOWHERE = -1e4  # as each coordinate: a box with no area, far from any pixel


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

    @classmethod
    def padded(cls, images: list['Targets'], device: torch.device) -> 'Targets':
        """With a batch axis in front. Each image gets at least one box that overlaps nothing."""

        def stacked(parts: tuple[Tensor, ...], filling: float) -> Tensor:
            longest = parts[0].new_empty(max(map(len, parts)) + 1, *parts[0].shape[1:])
            return pad_sequence([*parts, longest], True, filling)[:-1].to(device)

        return cls(*map(stacked, zip(*images), (_NOWHERE, 0, _NOWHERE)))

    def counts(self, boxes: Tensor) -> Tensor:
        """(N,) False for a box that lies mostly in an ignored region and on no true box.

        Such a box is neither a positive nor a negative, whatever its class.
        """
        anything = self.labels.new_zeros(1)
        ignored = ignored_share(boxes, anything, self.ignored_boxes, anything) >= 0.5
        if self.ignored_boxes.numel():
            ignored &= best_match(box_iou(boxes, self.boxes))[0] < 0.5
        return ~ignored
