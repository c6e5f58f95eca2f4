"""Chooses the device that a network runs on."""

import torch
from mmengine.device import get_device

from .errors import blaming


def choose_device(name: str | None = None) -> str:
    """By default MMEngine's choice, except on a Mac: mmcv has none of its ops for MPS."""
    if name is None:
        return 'cpu' if get_device() == 'mps' else get_device()
    with blaming(f'--device {name} cannot be used'):
        torch.zeros(1, device=name).item()
    return name
