"""The training schedule: the detector, then with the score loss, then the RIN alone."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from mmengine.dist import broadcast
from mmengine.hooks import CheckpointHook, Hook
from mmengine.model import is_model_wrapper
from mmengine.optim import build_optim_wrapper
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from torch.nn.utils import clip_grad_norm_

from ..checkpoints import check_fit
from ..errors import InputError
from ..models.detector import IDNet, Phase
from .calibration import calibrate
from .distributed import PhasedDataParallel
from .frozen import FrozenDetectorHook, adopt_averaged_weights
from .rin_data import RinData
from .runner_state import by_epoch, checkpoint_name, is_training, unwrapped
from .schedulers import as_list, in_steps, restart_schedulers

# What phase 2 takes over from the config's optim_wrapper: mixed precision and accumulation.
_SHARED_SETTINGS = ('type', 'loss_scale', 'dtype', 'accumulative_counts')


@HOOKS.register_module()
class TwoPhaseHook(Hook):
    """Derives the phase from the run's progress, so that a run resumes anywhere.

    Phase 2 has its own optimizer, over the RIN alone: nothing can move the detector.

    Args:
        rin_begin: the epochs (or iterations, in an iteration loop) before phase 2. With 0 the
            run starts at phase 2, from `load_from`.
        score_loss_begin: the same, before the score loss joins.
        score_loss_max_norm: from then on, phase 1's gradient norm is clipped to this.
        optim_wrapper: phase 2's `optimizer`, and `clip_grad` if any.
        param_scheduler: phase 2's schedulers. They count iterations unless `by_epoch` is set,
            start from 0 when phase 2 does, and by default end with it.
        data: the settings of `RinData`, for phase 2 to train on the test pipeline with our own
            augmentation. With None it goes on with phase 1's batches.
        stock_train_cfg: the loop that the top-level `param_scheduler` was written for, where an
            iteration loop has replaced it. Phase 1 then keeps that schedule.
    """

    priority = 'HIGHEST'  # before the learning rate is logged, and before a checkpoint is saved

    def __init__(
        self,
        rin_begin: int,
        optim_wrapper: dict,
        param_scheduler: Sequence[dict] | dict = (),
        score_loss_begin: int = 0,
        score_loss_max_norm: float | None = None,
        data: dict | None = None,
        stock_train_cfg: dict | None = None,
    ) -> None:
        if not 0 <= score_loss_begin or not 0 <= rin_begin:
            raise InputError('TwoPhaseHook: rin_begin and score_loss_begin cannot be negative')
        self.rin_begin, self.score_loss_begin = rin_begin, score_loss_begin
        self.optim_wrapper, self.score_loss_max_norm = optim_wrapper, score_loss_max_norm
        self.param_scheduler = as_list(param_scheduler)
        self.data_cfg, self.stock_train_cfg = data, stock_train_cfg
        self._data: RinData | None = None
        self._has_rin_optimizer = False
        self._has_weights = False
        self._replay_schedule = False
        self._save_best: dict[CheckpointHook, list | None] = {}

    def phase(self, runner: Runner) -> Phase:
        progress = runner.epoch if by_epoch(runner) else runner.iter
        if progress >= self.rin_begin:
            return Phase.RIN
        if progress >= self.score_loss_begin and unwrapped(runner).head.loss_score is not None:
            return Phase.SCORE_LOSS
        return Phase.DETECTOR

    def before_run(self, runner: Runner) -> None:
        if not is_training(runner):
            return
        self._check_schedule(runner)
        if self.data_cfg is not None:
            self._data = RinData(runner, **self.data_cfg)
        if self.stock_train_cfg and self.rin_begin and not by_epoch(runner):
            configs = as_list(runner.cfg.get('param_scheduler'))
            configs = in_steps(configs, self.stock_train_cfg, len(runner.train_dataloader))
            restart_schedulers(runner, configs, 0, 0)

    def _check_schedule(self, runner: Runner) -> None:
        model = unwrapped(runner)
        if not isinstance(model, IDNet) or model.head.rin is None:
            raise InputError("TwoPhaseHook needs model.type='IDNet', with a `rin` in its head")
        unit = 'epochs' if by_epoch(runner) else 'iterations'
        length = runner.max_epochs if by_epoch(runner) else runner.max_iters
        if self.rin_begin >= length:
            raise InputError(
                f'The schedule never reaches phase 2: TwoPhaseHook.rin_begin is {self.rin_begin}, '
                f'but train_cfg ends after {length} {unit}. Lower the one or raise the other.'
            )
        if model.head.loss_score is not None and 0 < self.rin_begin <= self.score_loss_begin:
            raise InputError(
                f'The score loss would never be used: TwoPhaseHook.score_loss_begin is '
                f'{self.score_loss_begin}, but phase 1 ends after {self.rin_begin} {unit}. '
                'Lower it, or set loss_score=None in the head.'
            )
        optimizer = (runner.cfg.get('optim_wrapper') or {}).get('optimizer')
        retrofitted = 'stock_checkpoint_sha256' in runner.cfg and self.stock_train_cfg is None
        if self.rin_begin and retrofitted and optimizer == self.optim_wrapper['optimizer']:
            raise InputError(
                "optim_wrapper is the RIN's in this retrofitted config, and would harm the "
                "detector in phase 1. Set it, and param_scheduler, to your detector's own."
            )
        wrapper = runner.model
        if is_model_wrapper(wrapper) and not isinstance(wrapper, PhasedDataParallel):
            if not getattr(wrapper, 'find_unused_parameters', True):
                raise InputError(
                    "TwoPhaseHook needs model_wrapper_cfg=dict(type='PhasedDataParallel')"
                )

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if not is_training(runner):
            return
        self._has_weights = True
        model, state = unwrapped(runner), checkpoint.get('state_dict', checkpoint)
        prefix = model.rin_prefix
        if self.rin_begin == 0:  # the detector is frozen, so what does not load would stay random
            check_fit(model, state, checkpoint_name(runner))
        if runner._resume and state.get(f'{prefix}trained', False):
            self._start_rin_optimizer(runner)  # the Runner now restores its state
            ends = [saved.get('end') for saved in checkpoint.get('param_schedulers', ())]
            if ends != [scheduler.end for scheduler in runner.param_schedulers]:
                checkpoint.pop('param_schedulers', None)  # the run has a new length
                self._replay_schedule = True
        elif f'{prefix}trained' not in state or (
            self.rin_begin and model.head.rin.misfit(state, prefix)
        ):
            # A new RIN: there was none, or it was for other classes and phase 1 outdates it.
            for key in [key for key in state if key.startswith(prefix)]:
                del state[key]
            state.update(model.head.rin.state_dict(prefix=prefix))

    def before_train(self, runner: Runner) -> None:
        if self.rin_begin == 0 and not self._has_weights:
            raise InputError(
                'TwoPhaseHook.rin_begin is 0, so the detector is never trained, and no checkpoint '
                'was loaded. Set load_from; leave out --resume if there is nothing to resume yet.'
            )
        if self._has_rin_optimizer:
            if self.phase(runner) is not Phase.RIN:
                raise InputError(
                    f'The checkpoint is from phase 2, but rin_begin={self.rin_begin} puts it in '
                    'phase 1. Resume with the schedule that it was trained with.'
                )
            self._count_from_rin_begin(runner)
            if self._replay_schedule:
                epochs = runner.epoch - self.rin_begin if by_epoch(runner) else 0
                steps = runner.iter - self._begin_iter(runner)
                restart_schedulers(runner, self._rin_schedulers(runner), epochs, steps)
        hooks = [hook for hook in runner.hooks if isinstance(hook, CheckpointHook)]
        self._save_best = {hook: hook.save_best for hook in hooks}

    def before_train_epoch(self, runner: Runner) -> None:
        if self._data is not None and self.phase(runner) is Phase.RIN:
            self._data.feed(self._begin_iter(runner), finished=runner.iter)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: object = None) -> None:
        model, phase = unwrapped(runner), self.phase(runner)
        model.head.rin.score_map.clear()  # this step outdates it
        if phase is Phase.RIN and self._data is not None:
            model.data_preprocessor.batch_augments = None
            # Dropout and the losses draw too, and a resumed run should draw as an unbroken one.
            torch.manual_seed(hash((runner.seed, runner.iter, runner.rank)) % 2**32)
        if phase is model.phase:
            return
        runner.logger.info(f'Entering {phase.value}')
        model.set_phase(phase)
        # Only a checkpoint with a trained RIN may be called the best.
        for hook, save_best in self._save_best.items():
            hook.save_best = save_best if phase is Phase.RIN else None
        if phase is Phase.SCORE_LOSS and self.score_loss_max_norm is not None:
            wrapper = runner.optim_wrapper
            wrapper.clip_func, wrapper.grad_name = clip_grad_norm_, 'grad_norm'
            wrapper.clip_grad_kwargs = dict(max_norm=self.score_loss_max_norm)
        if phase is Phase.RIN:
            self._enter_phase_2(runner)

    def _enter_phase_2(self, runner: Runner) -> None:
        adopt_averaged_weights(runner)
        _share_buffers(runner)
        runner.register_hook(FrozenDetectorHook(runner))
        if not self._has_rin_optimizer:
            unwrapped(runner).zero_grad(set_to_none=True)
            self._start_rin_optimizer(runner)
            self._count_from_rin_begin(runner)
            scalars = runner.message_hub.log_scalars
            for key in [key for key in scalars if key.startswith('train/') and 'time' not in key]:
                del scalars[key]  # or the log would go on showing phase 1's last values

    def after_train_iter(self, runner: Runner, batch_idx: int, **_: Any) -> None:
        if self._data is not None and not by_epoch(runner) and runner.iter + 1 == self.rin_begin:
            self._data.feed(self.rin_begin)  # the loop draws a batch before it calls any hook
        if self.is_last_train_iter(runner):
            self._fit_score_map(runner)

    def before_val(self, runner: Runner) -> None:
        if is_training(runner):
            self._fit_score_map(runner)

    def after_train(self, runner: Runner) -> None:
        _share_buffers(runner)
        if not unwrapped(runner).head.has_trained_rin:
            raise RuntimeError('Training stopped before phase 2, so the RIN is untrained')

    def _fit_score_map(self, runner: Runner) -> None:
        _share_buffers(runner)
        model = unwrapped(runner)
        if model.phase is not Phase.RIN or not model.head.settings.score_map:
            return
        if not model.head.rin.score_map.is_fitted:
            runner.logger.info("Putting the scores on the stock detector's scale")
            if runner.val_loop is None:
                images = (self._data or RinData(runner)).images
                calibrate(model, images.plain, len(images))
            else:
                dataset = runner.val_dataloader.dataset
                mirrors = self._data is not None and self._data.images.augmentation.flip
                calibrate(model, dataset.__getitem__, len(dataset), dataset.get_data_info, mirrors)

    def _begin_iter(self, runner: Runner) -> int:
        return self.rin_begin * (len(runner.train_dataloader) if by_epoch(runner) else 1)

    def _count_from_rin_begin(self, runner: Runner) -> None:
        begin = self._begin_iter(runner)
        runner.optim_wrapper.initialize_count_status(
            runner.model, runner.iter - begin, runner.max_iters - begin
        )

    def _rin_schedulers(self, runner: Runner) -> list[dict]:
        ends = {
            True: runner.max_epochs - self.rin_begin,
            False: runner.max_iters - self._begin_iter(runner),
        }
        return [
            {'by_epoch': False, 'end': ends[config.get('by_epoch', False)], **config}
            for config in self.param_scheduler
        ]

    def _start_rin_optimizer(self, runner: Runner) -> None:
        stock = runner.cfg.get('optim_wrapper') or {}
        shared = {key: stock[key] for key in _SHARED_SETTINGS if key in stock}
        settings = copy.deepcopy({**shared, **self.optim_wrapper})
        runner.optim_wrapper = build_optim_wrapper(unwrapped(runner).head.rin, settings)
        runner.param_schedulers = None
        runner.scale_lr(runner.optim_wrapper, runner.auto_scale_lr)
        restart_schedulers(runner, self._rin_schedulers(runner), 0, 0)
        self._has_rin_optimizer = True


def _share_buffers(runner: Runner) -> None:
    """Each rank gathers its own BatchNorm statistics. Checkpoints hold rank 0's: use those."""
    for buffer in runner.model.buffers():
        broadcast(buffer)
