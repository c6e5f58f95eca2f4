"""Distributed training in which the trained parameters change with the phase."""

import atexit
import contextlib
import gc
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch.distributed
from mmengine.dist import broadcast_object_list, init_dist, is_distributed, is_main_process
from mmengine.model import MMDistributedDataParallel
from mmengine.registry import MODEL_WRAPPERS
from torch import nn

from ..devices import choose_device
from ..errors import InputError, blaming
from ..models.detector import IDNet, Phase


@contextlib.contextmanager
def _hidden(parameters: set[nn.Parameter]) -> Iterator[None]:
    """DDP averages the gradients of the parameters that need one when it is made."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    for parameter in trained:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)


@MODEL_WRAPPERS.register_module()
class PhasedDataParallel(MMDistributedDataParallel):
    """DDP over the detector, with a second one over the RIN for phase 2. It also runs on CPUs.

    One DDP over both would have to search for unused parameters, which `with_cp=True` forbids.
    """

    def __init__(self, module: nn.Module, device_ids: list | None = None, **options: Any) -> None:
        on_cpu = next(module.parameters()).device.type == 'cpu'
        options = {'broadcast_buffers': False, **options}
        options['device_ids'] = None if on_cpu else device_ids
        recomputes = any(getattr(part, 'with_cp', False) for part in module.modules())
        has_rin = isinstance(module, IDNet) and module.head.rin is not None
        rin = set(module.head.rin.parameters()) if has_rin else set()
        with _hidden(rin):
            super().__init__(module, **{'find_unused_parameters': not recomputes, **options})
        if has_rin:
            with _hidden(set(module.parameters()) - rin):
                options['find_unused_parameters'] = True
                # Not a child module, or the model would be in this one twice.
                object.__setattr__(self, '_phase_2', MMDistributedDataParallel(module, **options))

    def train_step(self, data: Any, optim_wrapper: Any) -> dict:
        if getattr(self.module, 'phase', None) is Phase.RIN:
            return self._phase_2.train_step(data, optim_wrapper)
        return super().train_step(data, optim_wrapper)


def _stop_group() -> None:
    """A thread of gloo's that outlives the interpreter aborts the process."""
    gc.collect()  # a finished Runner's DDP still holds the group
    if is_distributed():
        torch.distributed.destroy_process_group()


def start_cpu_group() -> None:
    """Under torchrun with no accelerator, start gloo: MMEngine's launcher would ask for a GPU."""
    if choose_device() == 'cpu' and 'RANK' in os.environ and not is_distributed():
        torch.distributed.init_process_group('gloo')
        atexit.register(_stop_group)


def start_group(launcher: str, dist_cfg: dict) -> None:
    """Before a Runner would, for a command whose ranks must agree on something first."""
    if launcher == 'none':
        if int(os.environ.get('WORLD_SIZE', 1)) > 1 and 'RANK' in os.environ:
            raise InputError('Several ranks were started, so pass --launcher pytorch')
        return
    with blaming(f'--launcher {launcher} cannot start. Was the command run by that launcher?'):
        start_cpu_group()
        if not is_distributed():
            init_dist(launcher, **dist_cfg)


def on_main_rank(action: Callable[[], None]) -> None:
    """The other ranks wait for it, and raise its InputError too."""
    outcome: list[InputError | None] = [None]
    try:
        if is_main_process():
            action()
    except InputError as error:
        outcome[0] = error
    broadcast_object_list(outcome)
    if outcome[0] is not None:
        raise outcome[0]
