"""Distributed training in which the trained parameters change with the phase."""

import os
from typing import Any

import torch.distributed
from mmengine.device import get_device
from mmengine.model import MMDistributedDataParallel
from mmengine.registry import MODEL_WRAPPERS
from torch import nn


@MODEL_WRAPPERS.register_module()
class PhasedDataParallel(MMDistributedDataParallel):
    """DDP that lets each phase leave parameters unused, and that also runs on CPUs.

    No `requires_grad` changes after wrapping. An unused parameter keeps a gradient of None.
    """

    def __init__(self, module: nn.Module, device_ids: list | None = None, **options: Any) -> None:
        on_cpu = next(module.parameters()).device.type == 'cpu'
        options = {'broadcast_buffers': False, 'find_unused_parameters': True, **options}
        super().__init__(module, device_ids=None if on_cpu else device_ids, **options)


def start_cpu_group() -> None:
    """Under torchrun with no accelerator, start gloo: MMEngine's launcher would ask for a GPU."""
    if get_device() == 'cpu' and 'RANK' in os.environ and not torch.distributed.is_initialized():
        torch.distributed.init_process_group('gloo')
