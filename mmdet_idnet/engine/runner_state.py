"""What hooks ask of a Runner."""

from mmengine.model import is_model_wrapper
from mmengine.optim import OptimWrapper
from mmengine.runner import EpochBasedTrainLoop, Runner
from torch import nn


def unwrapped(runner: Runner) -> nn.Module:
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def is_training(runner: Runner) -> bool:
    """Only `Runner.train` builds the optimizer."""
    return isinstance(runner.optim_wrapper, OptimWrapper)


def by_epoch(runner: Runner) -> bool:
    return isinstance(runner.train_loop, EpochBasedTrainLoop)


def checkpoint_name(runner: Runner) -> str:
    return runner._load_from or 'The checkpoint'
