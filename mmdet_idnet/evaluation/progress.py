"""Progress bars."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar('Item')


def progress(items: Iterable[Item], title: str) -> Iterable[Item]:
    """With the time left. It shows only in a terminal, and leaves no line behind."""
    return tqdm(items, title, leave=False, disable=None)
