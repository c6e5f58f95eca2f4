"""The images that a comparison tunes on and reports on."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from mmengine.config import Config

from ..datasets.checks import build_dataset, class_names
from ..datasets.media import displayable
from ..datasets.records import image_files, leaf_of
from ..errors import InputError
from .protocols import protocol_of
from .truth import ImageTruth


@dataclass
class Split:
    name: str
    dataset: Any
    indices: list[int]
    evaluator: Any = None  # the config's, which says what kind of AP its user goes by

    @classmethod
    def of(cls, cfg: Config, name: str) -> 'Split':
        dataset = build_dataset(cfg[f'{name}_dataloader']['dataset'])
        return cls(name, dataset, list(range(len(dataset))), cfg.get(f'{name}_evaluator'))

    @property
    def classes(self) -> list[str]:
        return class_names(self.dataset)

    @property
    def protocol(self) -> str:
        """A key of PROTOCOLS. Raises for data whose own kind of AP is not among them."""
        return protocol_of(self.dataset, self.evaluator)

    def record(self, position: int) -> dict:
        return self.dataset.get_data_info(self.indices[position])

    @cached_property
    def paths(self) -> list[str]:
        """One text an image, the same however its files were spelt. `image` reads the pixels."""
        return [
            ', '.join(path if '://' in path else os.path.realpath(path) for path in files)
            for files in map(image_files, map(self.record, range(len(self.indices))))
        ]

    def sample(self, position: int) -> dict:
        """What the data set's pipeline makes of an image."""
        try:
            return self.dataset[self.indices[position]]
        except Exception:
            self._pixels(position)  # names the file, if that is what failed
            raise

    def image(self, position: int) -> np.ndarray:
        """(H, W, 3) BGR bytes at the original size, for pictures."""
        return displayable(np.asarray(self._pixels(position)))

    def _pixels(self, position: int) -> np.ndarray:
        """Runs the pipeline as far as its loader."""
        results = self.record(position)
        files = ', '.join(image_files(results))
        for transform in leaf_of(self.dataset, self.indices[position]).pipeline.transforms:
            try:
                results = transform(results)
            except Exception as error:  # each decoder and storage backend has its own
                cause = ' '.join(str(error).split())
                raise InputError(f'{files} cannot be read as an image: {cause}') from error
            if results is None:
                break
            if results.get('img') is not None:
                return results['img']
        raise InputError(f"{files}: the data set's pipeline loads no image from it")

    @cached_property
    def truths(self) -> list[ImageTruth]:
        truths = [ImageTruth.of_record(self.record(n)) for n in range(len(self.indices))]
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
        return first, replace(last, indices=unseen), note
    if len(first.indices) < 2:
        raise InputError('The config has one split with one image: a comparison needs at least two')
    halves = np.array_split(np.random.default_rng(0).permutation(first.indices), 2)
    tuning, report = (sorted(half.tolist()) for half in halves)
    return (
        replace(first, name=f'half of {first.name}', indices=tuning),
        replace(first, name=f'other half of {first.name}', indices=report),
        'The config has one split, so it was divided at random: tuned on one half, reported on '
        'the other.',
    )
