"""The one exception for bad input. Commands print it as one line; anything else is a bug."""

import contextlib
from collections.abc import Iterator


class InputError(ValueError):
    """A file, setting or argument that cannot be used. The text names it, and the cause."""


def first_line(error: BaseException) -> str:
    """A library's exception, as part of a one-line message."""
    return ': '.join([type(error).__name__, *str(error).strip().splitlines()[:1]])


@contextlib.contextmanager
def blaming(subject: str) -> Iterator[None]:
    """For library code that runs on a user's file or settings, and may raise anything."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f'{subject}: {first_line(error)}') from error
