"""Runs a backbone and a neck with the channels last in memory, which suits a CPU."""

from collections.abc import Callable

import torch
from torch import Tensor

from .features import Features

_TRIAL_SIDE = 128
_ROUNDING = 1e-3  # of a map's largest value


def with_channels_last(trunk: Callable[[Tensor], Features], images: Tensor) -> Features:
    """The neck's maps are in the usual layout again, as a stock head expects."""
    maps = trunk(images.contiguous(memory_format=torch.channels_last))
    return Features([level.contiguous() for level in maps], maps.stem, maps.backbone)


def ignores_layout(trunk: Callable[[Tensor], Features], images: Tensor) -> bool:
    """Whether both layouts give the same maps of a corner of these images.

    A `view` can fail on the other layout, and some of mmcv's ops misread it without a word.
    """
    corner = images[:1, :, :_TRIAL_SIDE, :_TRIAL_SIDE].contiguous()
    try:
        pairs = list(zip(trunk(corner), with_channels_last(trunk, corner)))
    except (RuntimeError, AssertionError, AttributeError):
        return False
    return all((old - new).abs().max() <= _ROUNDING * old.abs().max() for old, new in pairs)
