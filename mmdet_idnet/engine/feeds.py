"""Gives a running training loop other batches than its data loader's."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mmengine.runner import loops

# The maintained fork tells its iterator to skip, where MMEngine draws and drops each batch.
LOOP_DROPS_BATCHES = not hasattr(loops._InfiniteDataloaderIterator, 'skip_iter')


class IterationFeed:
    """Stands in for an iteration loop's `dataloader_iterator`.

    Args:
        batches: makes those from the loop's next step on, when the first is needed.
        finished: the steps that a resumed loop is about to skip.
    """

    def __init__(self, batches: Callable[[], Iterable], finished: int = 0) -> None:
        self._make = batches
        self._batches: Iterator | None = None
        self._placeholders = finished if LOOP_DROPS_BATCHES else 0

    def skip_iter(self, count: int) -> None:
        """The batches start after the finished steps already."""

    def __next__(self) -> Any:
        if self._placeholders:
            self._placeholders -= 1
            return None
        if self._batches is None:
            self._batches = iter(self._make())
        return next(self._batches)


class EpochFeed:
    """Stands in for an epoch loop's `dataloader`, and is that loader in all but its batches.

    A hook that switches the loader's pipeline therefore still runs, and changes nothing.
    """

    def __init__(self, loader: Any, batches: Callable[[], Iterable]) -> None:
        self._loader, self._make = loader, batches

    def __iter__(self) -> Iterator:
        return iter(self._make())

    def __len__(self) -> int:
        return len(self._loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)
