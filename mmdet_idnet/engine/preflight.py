"""Checks a run before its first step."""

from collections.abc import Sequence
from typing import Any

from mmengine.hooks import Hook
from mmengine.model import BaseTTAModel
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from torch import nn

from ..checkpoints import check_class_names, check_fit, trained_classes
from ..datasets.checks import check_dataset
from ..errors import InputError
from ..evaluation.stock_metric import align_stock_metrics
from ..models import IDNet, parity
from ..models.detector import Phase
from .runner_state import checkpoint_name, is_training, unwrapped
from .two_phase import TwoPhaseHook


def check_classes(model: Any, classes: Sequence[str], source: str) -> None:
    """The data's classes against the head's count and its class tables."""
    if len(classes) != model.head.class_count:
        raise InputError(
            f"The model's num_classes is {model.head.class_count}, but {source} has "
            f'{len(classes)} in metainfo.classes'
        )
    for table in model.head.class_tables():
        table.check_names(classes)


def check_same_classes(splits: dict[str, list[str]]) -> None:
    if len(set(map(tuple, splits.values()))) > 1:
        listed = ', but '.join(f'{names} in {split}_dataloader' for split, names in splits.items())
        raise InputError(f'metainfo.classes is {listed}. Give them the same classes, in one order.')


@HOOKS.register_module()
class PreflightHook(Hook):
    """Turns what would fail hours into a run, or give wrong results silently, into an error."""

    _meta: dict | None = None  # of the loaded checkpoint

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self._meta = checkpoint.get('meta') or {}
        self._meta.pop('config', None)  # on resuming, MMEngine would run it
        if not is_training(runner):  # fine-tuning may well change the classes
            state = checkpoint.get('state_dict', checkpoint)
            check_fit(_detector(runner), state, checkpoint_name(runner))

    def before_train(self, runner: Runner) -> None:
        model = _detector(runner)
        classes = self._check_data(runner, 'train')
        schedules = [hook for hook in runner.hooks if isinstance(hook, TwoPhaseHook)]
        if any(schedule.phase(runner) is Phase.RIN for schedule in schedules):
            self._check_names(runner, classes)
        if runner.val_loop is not None:
            check_same_classes(dict(train=classes, val=self._check_data(runner, 'val')))
            if isinstance(model, IDNet) and schedules:
                parity.check_parity(model, runner.cfg.model, runner.val_dataloader.dataset)

    def before_val(self, runner: Runner) -> None:
        if not is_training(runner):
            self._check_names(runner, self._check_data(runner, 'val'))

    def before_test(self, runner: Runner) -> None:
        model = _detector(runner)
        if isinstance(unwrapped(runner), BaseTTAModel) and isinstance(model, IDNet):
            if model.head.settings.selection.is_dpp:
                raise InputError(
                    '--tta merges its views with NMS, which would undo the DPP selection. Test '
                    "without --tta, or select NMS in the `nms` of the model's test_cfg."
                )
        self._check_names(runner, self._check_data(runner, 'test'))

    def _check_data(self, runner: Runner, split: str) -> list[str]:
        dataset, model = getattr(runner, f'{split}_dataloader').dataset, _detector(runner)
        classes = check_dataset(dataset, training=split == 'train')
        if split != 'train':
            align_stock_metrics(getattr(runner, f'{split}_evaluator'), dataset)
        if isinstance(model, IDNet):
            check_classes(model, classes, f'{split}_dataloader')
        return classes

    def _check_names(self, runner: Runner, classes: list[str]) -> None:
        if self._meta is not None:
            check_class_names(trained_classes(self._meta), classes, checkpoint_name(runner))


def _detector(runner: Runner) -> nn.Module:
    model = unwrapped(runner)
    return model.module if isinstance(model, BaseTTAModel) else model
