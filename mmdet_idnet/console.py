"""What a command shows. Libraries print hundreds of lines, and those go to a log file."""

import contextlib
import io
import logging
import math
import sys
from collections.abc import Iterable, Iterator, Sized
from pathlib import Path
from typing import Any, TextIO, TypeVar

from mmengine.dist import is_main_process
from mmengine.logging import print_log
from tqdm import tqdm

Item = TypeVar('Item')

_WORTH_A_LINE = 20  # seconds that a job must take in all


class _Log(io.TextIOBase):
    """Holds its text until it is given a file: a refused command leaves nothing behind."""

    def __init__(self) -> None:
        self.stdout, self.stderr = sys.stdout, sys.stderr
        self.file: Any = io.StringIO()

    def write(self, text: str) -> int:
        # A logger keeps the stream that it was made with, even after the command has ended.
        return (_logs[-1].file if _logs else sys.stdout).write(text)


_logs: list[_Log] = []


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Only `say`, `notice` and progress reach the terminal."""
    log: Any = _Log()
    if _logs:
        log.stdout, log.stderr = _logs[-1].stdout, _logs[-1].stderr
    _logs.append(log)
    try:
        with contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
            yield
    finally:
        _logs.pop().file.close()


def log_to(path: Path) -> str | None:
    """From now on a quiet command adds to this file, starting with what it has held.

    Returns the name of its log, which stays the first that was given.
    """
    if _logs and isinstance(_logs[-1].file, io.StringIO) and is_main_process():
        held = _logs[-1].file.getvalue()
        path.parent.mkdir(parents=True, exist_ok=True)
        _logs[-1].file = path.open('a', buffering=1, encoding='utf-8', errors='backslashreplace')
        _logs[-1].file.write(held)
    return getattr(_logs[-1].file, 'name', None) if _logs else None


def counted(number: int, noun: str) -> str:
    return f'{number:,} {noun}{"" if number == 1 else "es" if noun.endswith("s") else "s"}'


def say(text: str) -> None:
    if is_main_process():
        print(text, file=_logs[-1].stdout if _logs else sys.stdout, flush=True)
    if _logs:
        print(text)


def notice(text: str) -> None:
    """A warning of ours, from code that may or may not run under a quiet command."""
    if _logs:
        say(text)
    else:
        print_log(text, 'current', logging.WARNING)


class Progress:
    """A bar with the time left. Where there is no terminal, a long job prints `lines` lines."""

    def __init__(self, title: str, total: int | None, done: int = 0, lines: int = 1) -> None:
        self.stream: TextIO = _logs[-1].stderr if _logs else sys.stderr
        self.stream = self.stream if is_main_process() else io.StringIO()
        delay = 0 if self.stream.isatty() else math.inf  # before the bar is first drawn
        self.bar = tqdm(None, title, total, False, self.stream, initial=done, delay=delay)
        left = (total or 0) - done
        self.marks = {done + max(left * (2 * n + 1) // (2 * lines), 1) for n in range(lines)}

    def step(self) -> None:
        self.bar.update()
        if self.bar.n in self.marks and self.bar.total and not self.stream.isatty():
            rate = self.bar.format_dict['elapsed'] / (self.bar.n - self.bar.initial)
            if rate * self.bar.total > _WORTH_A_LINE:
                left = tqdm.format_interval(rate * (self.bar.total - self.bar.n))
                done = f'{self.bar.n:,} of {self.bar.total:,}'
                print(f'{self.bar.desc}: {done}, {left} left', file=self.stream, flush=True)

    def close(self) -> None:
        self.bar.close()


def progress(
    items: Iterable[Item], title: str, total: int | None = None, lines: int = 1
) -> Iterator[Item]:
    total = len(items) if total is None and isinstance(items, Sized) else total
    with contextlib.closing(Progress(title, total, lines=lines)) as bar:
        for item in items:
            yield item
            bar.step()
