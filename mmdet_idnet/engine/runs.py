"""What hooks ask of a Runner."""

from mmengine.model import is_model_wrapper
from mmengine.optim import OptimWrapper
from mmengine.runner import Runner
from torch import nn


def unwrapped(runner: Runner) -> nn.Module:
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def is_training(runner: Runner) -> bool:
    """Only `Runner.train` builds the optimizer."""
    return isinstance(runner.optim_wrapper, OptimWrapper)
