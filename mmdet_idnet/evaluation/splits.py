"""The images that a comparison tunes on and reports on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from mmdet.datasets import XMLDataset
from mmdet.registry import DATASETS
from mmengine.config import Config

from ..datasets.checks import leaves
from ..errors import InputError
from .truth import ImageTruth


@dataclass
class Split:
    name: str
    dataset: Any
    indices: list[int]

    @classmethod
    def of(cls, cfg: Config, name: str) -> 'Split':
        dataset = DATASETS.build(cfg[f'{name}_dataloader']['dataset'])
        return cls(name, dataset, list(range(len(dataset))))

    @property
    def classes(self) -> list[str]:
        return list(self.dataset.metainfo['classes'])

    @property
    def protocol(self) -> str:
        return 'voc' if isinstance(next(leaves(self.dataset)), XMLDataset) else 'coco'

    @cached_property
    def paths(self) -> list[str]:
        return [self.dataset.get_data_info(index)['img_path'] for index in self.indices]

    @cached_property
    def truths(self) -> list[ImageTruth]:
        """From the data set's records, which no pipeline has resized."""
        keys, truths = ('bbox', 'bbox_label', 'ignore_flag'), []
        for index in self.indices:
            instances = self.dataset.get_data_info(index)['instances']
            truths.append(
                ImageTruth.from_arrays(*([own[key] for own in instances] for key in keys))
            )
        if not any(map(len, truths)):
            raise InputError(f'The split "{self.name}" has no labelled objects to score against')
        return truths


def tuning_and_report_splits(cfg: Config) -> tuple[Split, Split, str]:
    """val and test, or two seeded halves if there is only one split. The text says which."""
    splits = [Split.of(cfg, name) for name in ('val', 'test') if cfg.get(f'{name}_dataloader')]
    if not splits:
        raise InputError('The config has neither a val_dataloader nor a test_dataloader')
    first, last = splits[0], splits[-1]
    shared = set(first.paths) & set(last.paths)
    if not shared:
        return first, last, 'Tuned on val, reported on test.'
    unseen = [index for index, path in zip(last.indices, last.paths) if path not in shared]
    if unseen:
        note = f'Tuned on val, reported on test less the {len(shared)} images that are also in val.'
        return first, Split('test', last.dataset, unseen), note
    if len(first.indices) < 2:
        raise InputError('The config has one split with one image: a comparison needs at least two')
    halves = np.array_split(np.random.default_rng(0).permutation(first.indices), 2)
    tuning, report = (sorted(half.tolist()) for half in halves)
    return (
        Split(f'half of {first.name}', first.dataset, tuning),
        Split(f'other half of {first.name}', first.dataset, report),
        'The config has one split, so it was divided at random: tuned on one half, reported on '
        'the other.',
    )
