"""Checks a run before its first step."""

from mmengine.hooks import Hook
from mmengine.model import BaseTTAModel
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from torch import nn

from ..checkpoints import check_fit
from ..datasets.checks import check_dataset
from ..errors import InputError
from ..models.post_processes import StockNMS
from .runs import is_training, unwrapped


@HOOKS.register_module()
class PreflightHook(Hook):
    """Turns what would fail hours into a run, or give wrong results silently, into an error."""

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if not is_training(runner):  # fine-tuning may well change the classes
            state = checkpoint.get('state_dict', checkpoint)
            check_fit(_detector(runner), state, runner.cfg.get('load_from') or 'The checkpoint')

    def before_train(self, runner: Runner) -> None:
        _check_data(runner, runner.train_dataloader.dataset)
        if runner.val_loop is not None:
            _check_data(runner, runner.val_dataloader.dataset)

    def before_test(self, runner: Runner) -> None:
        head = _detector(runner).roi_head
        is_stock = isinstance(head.post_process, StockNMS)
        if isinstance(unwrapped(runner), BaseTTAModel) and not is_stock:
            raise InputError(
                '--tta merges its views with NMS, which would undo the DPP selection. '
                'Test without --tta, or select NMS in model.test_cfg.rcnn.nms.'
            )
        _check_data(runner, runner.test_dataloader.dataset)


def _detector(runner: Runner) -> nn.Module:
    model = unwrapped(runner)
    return model.module if isinstance(model, BaseTTAModel) else model


def _check_data(runner: Runner, dataset: object) -> None:
    check_dataset(dataset, _detector(runner).roi_head)
