"""The images that a RIN trains on: the training set's, as the detector sees them at test time."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData

from ..dpp import box_iou
from ..errors import InputError
from .augmentation import Augmentation
from .records import image_files, leaves, records

# An image is drawn in proportion to (1 + its objects)^0.7, with an overlapped object counting
# thrice. A power of 1 would be fair to each object, but would repeat a few images too often.
_OVERLAP, _OVERLAP_BONUS, _POWER = 0.3, 2, 0.7
_SURELY_CROWDED = 2000  # objects: their overlaps are not worth a matrix


def _weight(record: dict) -> float:
    boxes = [box['bbox'] for box in record.get('instances', ()) if not box.get('ignore_flag')]
    corners = torch.tensor(boxes[:_SURELY_CROWDED]).float().view(-1, 4)
    overlapped = int(((box_iou(corners, corners) > _OVERLAP).sum(1) > 1).sum())
    return (1 + len(boxes) + _OVERLAP_BONUS * overlapped) ** _POWER


class RinImages:
    """Mosaic, repeats and the rest of the training set's own wrappers and pipeline are left off.

    The true boxes come from the records, and move by the factor that results are divided by. So
    it does not matter where, or whether, the pipeline loads annotations, or what it clips.

    Args:
        dataset: the built training set.
        pipeline: see `inference_pipeline`.
        stride: the detector's largest.
    """

    def __init__(
        self, dataset: Any, pipeline: Callable, augmentation: Augmentation, stride: int
    ) -> None:
        self.leaves = list(leaves(dataset))
        self.starts = np.cumsum([0, *map(len, self.leaves)])
        self.pipeline, self.augmentation, self.stride = pipeline, augmentation, stride

    def __len__(self) -> int:
        return int(self.starts[-1])

    def plain(self, index: int) -> dict:
        part = int(np.searchsorted(self.starts, index, 'right')) - 1
        record = self.leaves[part].get_data_info(index - int(self.starts[part]))
        instances, files = record.get('instances', ()), ', '.join(image_files(record))
        boxes = torch.tensor([instance['bbox'] for instance in instances]).float().view(-1, 4)
        labels = torch.tensor([instance['bbox_label'] for instance in instances]).long()
        ignored = torch.tensor([bool(instance.get('ignore_flag')) for instance in instances]).bool()
        packed = self.pipeline(record)
        if packed is None or not torch.is_tensor(packed.get('inputs')):
            raise InputError(f'The test pipeline must make one packed image, but not so of {files}')
        sample = packed['data_samples']
        boxes = boxes * boxes.new_tensor(sample.get('scale_factor', (1, 1))).repeat(2)
        sample.gt_instances = InstanceData(bboxes=boxes[~ignored], labels=labels[~ignored])
        sample.ignored_instances = InstanceData(bboxes=boxes[ignored], labels=labels[ignored])
        if 'proposals' in sample:
            sample.proposals.bboxes = get_box_tensor(sample.proposals.bboxes)
        return packed

    def __getitem__(self, draw: tuple[int, tuple[int, int]]) -> dict:
        """A draw is an index, and the seed of that image's augmentation."""
        packed, rng = self.plain(draw[0]), np.random.default_rng(draw[1])
        image = self.augmentation(packed['inputs'], packed['data_samples'], self.stride, rng)
        return dict(packed, inputs=image)

    @cached_property
    def _ends(self) -> np.ndarray:
        """Where each image's share of a pass ends."""
        ends = np.cumsum([_weight(record) for leaf in self.leaves for record in records(leaf)])
        return ends * len(self) / ends[-1]

    def _shuffled_pass(self, rng: np.random.Generator) -> np.ndarray:
        """As many draws as there are images. Each has its share, rounded up or down."""
        drawn = np.searchsorted(self._ends[:-1], np.arange(len(self)) + rng.random())
        return rng.permutation(drawn)

    def draws(self, seed: int, positions: Iterator[range]) -> Iterator[list]:
        """Batches of draws, by their positions in an endless series of shuffled passes.

        A position always gives the same image, so a resumed run sees what an unbroken one would.
        """
        current, order = -1, np.empty(0)
        for batch in positions:
            draws = []
            for position in batch:
                number, place = divmod(position, len(self))
                if number != current:
                    current = number
                    order = self._shuffled_pass(np.random.default_rng([seed, number, 1]))
                draws.append((int(order[place]), (seed, position)))
            yield draws
