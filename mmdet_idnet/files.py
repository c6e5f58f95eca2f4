"""Writes files so that nothing is lost: whole or not at all, and never over another's work."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from .errors import InputError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that becomes `path` once the block has written it in full."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f'.{os.getpid()}.{path.name}')
    try:
        yield partial
        with partial.open('r+b') as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str, overwrite: bool) -> None:
    """Without `overwrite`, a file that holds anything else is refused."""
    content = text.encode()
    if not overwrite and path.exists() and path.read_bytes() != content:
        raise InputError(
            f'{path} exists, with other content. Choose another name, or pass --overwrite.'
        )
    with replacing(path) as partial:
        partial.write_bytes(content)
