"""Shows how far training has come, where the log itself goes to a file."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from ..console import Progress


class ProgressHook(Hook):
    priority = 'HIGHEST'

    def __init__(self, title: str, lines: int) -> None:
        self.title, self.lines = title, lines

    def before_train(self, runner: Runner) -> None:
        self.bar = Progress(self.title, runner.max_iters, runner.iter, self.lines)

    def after_train_iter(self, runner: Runner, batch_idx: int, **_: Any) -> None:
        self.bar.step()

    def after_train(self, runner: Runner) -> None:
        self.bar.close()
