"""Batches for inference, loaded ahead of a device that would otherwise wait."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from mmengine.dataset import pseudo_collate

from ..errors import InputError

Item = TypeVar('Item')
Result = TypeVar('Result')


def spread_over(dataset: Any, count: int) -> list[dict]:
    """So many of its packed images, from its start to its end."""
    indices = range(0, len(dataset), max(len(dataset) // count, 1))[:count]
    return [dataset[index] for index in indices]


def single_batches(dataset: Any, count: int) -> list[dict]:
    """The same, each as a batch."""
    return [pseudo_collate([image]) for image in spread_over(dataset, count)]


class Batching(NamedTuple):
    size: int = 1
    workers: int = 0

    @classmethod
    def on(cls, device: object, size: int | None = None) -> 'Batching':
        """A CPU is as fast on one image at a time, and has no core to spare for loading."""
        if size is not None and size < 1:
            raise InputError(f'--batch-size must be at least 1, not {size}')
        return cls(size or 1, 0) if str(device).startswith('cpu') else cls(size or 8, 4)

    def loaded(self, load: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """`map`, with a bounded number of results made ahead. Decoders release the GIL."""
        if not self.workers:
            yield from map(load, items)
            return
        with ThreadPoolExecutor(self.workers) as pool:
            pending: collections.deque = collections.deque()
            for item in items:
                pending.append(pool.submit(load, item))
                if len(pending) > 2 * max(self.size, self.workers):
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def grouped(self, packed: Iterable[dict]) -> Iterator[list[dict]]:
        """Only images of one size share a batch: padding would change their detections."""
        for _, alike in itertools.groupby(packed, lambda image: image['inputs'].shape):
            while batch := list(itertools.islice(alike, self.size)):
                yield batch
