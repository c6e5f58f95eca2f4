"""The training schedule: the detector, then with the score loss, then the RIN alone."""

import copy
from collections.abc import Sequence

from mmengine.dist import broadcast
from mmengine.hooks import CheckpointHook, Hook
from mmengine.model import is_model_wrapper
from mmengine.optim import build_optim_wrapper
from mmengine.registry import HOOKS
from mmengine.runner import EpochBasedTrainLoop, Runner
from torch.nn.utils import clip_grad_norm_

from ..checkpoints import check_fit
from ..errors import InputError
from ..models.detector import IDNet, Phase
from .runs import is_training, unwrapped

# What phase 2 takes over from the config's optim_wrapper: mixed precision and accumulation.
_SHARED_SETTINGS = ('type', 'loss_scale', 'dtype', 'accumulative_counts')


@HOOKS.register_module()
class TwoPhaseHook(Hook):
    """Derives the phase from the run's progress, so that a run resumes anywhere.

    Phase 2 has its own optimizer, over the RIN alone: nothing can move W_c.

    Args:
        rin_begin: the epochs (or iterations, in an iteration loop) before phase 2. With 0 the
            run starts at phase 2, from `load_from`.
        score_loss_begin: the same, before the score loss joins.
        score_loss_max_norm: from then on, phase 1's gradient norm is clipped to this.
        optim_wrapper: phase 2's `optimizer`, and `clip_grad` if any.
        param_scheduler: phase 2's schedulers. They count iterations unless `by_epoch` is set,
            start from 0 when phase 2 does, and by default end with it.
    """

    priority = 'HIGHEST'  # before the learning rate is logged

    def __init__(
        self,
        rin_begin: int,
        optim_wrapper: dict,
        param_scheduler: Sequence[dict] | dict = (),
        score_loss_begin: int = 0,
        score_loss_max_norm: float | None = None,
    ) -> None:
        if not 0 <= score_loss_begin or not 0 <= rin_begin:
            raise InputError('TwoPhaseHook: rin_begin and score_loss_begin cannot be negative')
        self.rin_begin, self.score_loss_begin = rin_begin, score_loss_begin
        self.optim_wrapper, self.score_loss_max_norm = optim_wrapper, score_loss_max_norm
        single = isinstance(param_scheduler, dict)
        self.param_scheduler: list = [param_scheduler] if single else list(param_scheduler)
        self._has_rin_optimizer = False
        self._has_weights = False
        self._save_best: dict[CheckpointHook, list | None] = {}

    def phase(self, runner: Runner) -> Phase:
        progress = runner.epoch if _by_epoch(runner) else runner.iter
        if progress >= self.rin_begin:
            return Phase.RIN
        if progress >= self.score_loss_begin and unwrapped(runner).roi_head.loss_score is not None:
            return Phase.SCORE_LOSS
        return Phase.DETECTOR

    def before_run(self, runner: Runner) -> None:
        if not is_training(runner):
            return
        model = unwrapped(runner)
        if not isinstance(model, IDNet) or getattr(model.roi_head, 'rin', None) is None:
            raise InputError("TwoPhaseHook needs model.type='IDNet' with a roi_head.rin")
        unit = 'epochs' if _by_epoch(runner) else 'iterations'
        length = runner.max_epochs if _by_epoch(runner) else runner.max_iters
        if self.rin_begin >= length:
            raise InputError(
                f'The schedule never reaches phase 2: TwoPhaseHook.rin_begin is {self.rin_begin}, '
                f'but train_cfg ends after {length} {unit}. Lower the one or raise the other.'
            )
        if model.roi_head.loss_score is not None and 0 < self.rin_begin <= self.score_loss_begin:
            raise InputError(
                f'The score loss would never be used: TwoPhaseHook.score_loss_begin is '
                f'{self.score_loss_begin}, but phase 1 ends after {self.rin_begin} {unit}. '
                'Lower it, or set model.roi_head.loss_score=None.'
            )
        if is_model_wrapper(runner.model) and not getattr(
            runner.model, 'find_unused_parameters', 1
        ):
            raise InputError("TwoPhaseHook needs model_wrapper_cfg=dict(type='PhasedDataParallel')")

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if not is_training(runner):
            return
        self._has_weights = True
        state = checkpoint.get('state_dict', checkpoint)
        if self.rin_begin == 0:  # W_c is frozen, so what does not load would stay random
            check_fit(unwrapped(runner), state, runner.cfg.get('load_from') or 'The checkpoint')
        if runner._resume and state.get('roi_head.rin.trained', False):
            self._start_rin_optimizer(runner)  # the Runner now restores its state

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
        hooks = [hook for hook in runner.hooks if isinstance(hook, CheckpointHook)]
        self._save_best = {hook: hook.save_best for hook in hooks}

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: object = None) -> None:
        model, phase = unwrapped(runner), self.phase(runner)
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
        if phase is Phase.RIN and not self._has_rin_optimizer:
            model.zero_grad(set_to_none=True)
            _share_buffers(runner)
            self._start_rin_optimizer(runner)
            self._count_from_rin_begin(runner)
            scalars = runner.message_hub.log_scalars
            for key in [key for key in scalars if key.startswith('train/') and 'time' not in key]:
                del scalars[key]  # or the log would go on showing phase 1's last values

    def before_val(self, runner: Runner) -> None:
        _share_buffers(runner)

    def after_train(self, runner: Runner) -> None:
        _share_buffers(runner)
        if not unwrapped(runner).roi_head.rin.trained:
            raise RuntimeError('Training stopped before phase 2, so the RIN is untrained')

    def _begin_iter(self, runner: Runner) -> int:
        return self.rin_begin * (len(runner.train_dataloader) if _by_epoch(runner) else 1)

    def _count_from_rin_begin(self, runner: Runner) -> None:
        begin = self._begin_iter(runner)
        runner.optim_wrapper.initialize_count_status(
            runner.model, runner.iter - begin, runner.max_iters - begin
        )

    def _start_rin_optimizer(self, runner: Runner) -> None:
        stock = runner.cfg.get('optim_wrapper') or {}
        shared = {key: stock[key] for key in _SHARED_SETTINGS if key in stock}
        settings = copy.deepcopy({**shared, **self.optim_wrapper})
        runner.optim_wrapper = build_optim_wrapper(unwrapped(runner).roi_head.rin, settings)
        runner.param_schedulers = None
        runner.scale_lr(runner.optim_wrapper, runner.auto_scale_lr)

        schedulers = []
        for scheduler in self.param_scheduler:
            by_epoch = scheduler.get('by_epoch', False)
            epochs = runner.max_epochs - self.rin_begin
            end = epochs if by_epoch else runner.max_iters - self._begin_iter(runner)
            schedulers.append({'by_epoch': by_epoch, 'end': end, **scheduler})
        runner.param_schedulers = runner.build_param_scheduler(schedulers)
        self._has_rin_optimizer = True


def _by_epoch(runner: Runner) -> bool:
    return isinstance(runner.train_loop, EpochBasedTrainLoop)


def _share_buffers(runner: Runner) -> None:
    """Each rank gathers its own BatchNorm statistics. Checkpoints hold rank 0's: use those."""
    for buffer in runner.model.buffers():
        broadcast(buffer)
