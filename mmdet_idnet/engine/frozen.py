"""Makes sure that phase 2 sees the detector that will ship."""

from typing import Any

import torch
from mmengine.hooks import EMAHook, Hook
from mmengine.runner import Runner

from ..errors import InputError
from .runner_state import unwrapped

_CHECK_EVERY = 200  # steps: on a GPU, a check copies every weight to the host


def adopt_averaged_weights(runner: Runner) -> None:
    """With an EMAHook, the averaged weights are the detector. They stay, and the hook goes."""
    model = unwrapped(runner)
    for hook in [hook for hook in runner.hooks if isinstance(hook, EMAHook)]:
        averaged = hook.ema_model.module.state_dict()
        model.load_state_dict(_detector_weights(model, averaged), strict=False)
        runner.hooks.remove(hook)


def _detector_weights(model: Any, state: dict) -> dict:
    return {key: value for key, value in state.items() if not key.startswith(model.rin_prefix)}


class FrozenDetectorHook(Hook):
    """Stops the run if some other hook changes the detector under the RIN."""

    priority = 'LOWEST'  # after whatever they do

    def __init__(self, runner: Runner) -> None:
        self.model, self.first_step = unwrapped(runner), runner.iter
        weights = _detector_weights(self.model, self.model.state_dict())
        self.weights = {key: value.to('cpu', copy=True) for key, value in weights.items()}

    def _check(self, runner: Runner, state: dict) -> None:
        for key, before in self.weights.items():
            # SyncNormHook averages equal statistics, which may round.
            if not torch.allclose(state[key].to(before), before, 1e-5, 1e-7, equal_nan=True):
                modules = {type(hook).__name__: type(hook).__module__ for hook in runner.hooks}
                stock = ('mmengine.', 'mmdet.', 'mmdet_idnet.')
                suspects = [name for name, path in modules.items() if not path.startswith(stock)]
                raise InputError(
                    f"A hook ({', '.join(suspects or modules)}) changed the detector's {key} in "
                    'phase 2, so the RIN would not fit it. Train the stock detector alone, and '
                    'then run `mmdet-idnet retrofit` on its checkpoint.'
                )

    def after_train_iter(self, runner: Runner, batch_idx: int, **_: Any) -> None:
        if (runner.iter - self.first_step) % _CHECK_EVERY < 2:
            self._check(runner, self.model.state_dict())

    def before_val_epoch(self, runner: Runner) -> None:
        self._check(runner, self.model.state_dict())

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self._check(runner, checkpoint['state_dict'])
