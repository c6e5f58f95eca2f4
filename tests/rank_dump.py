"""A hook that saves what each rank ends with, for the distributed test."""

import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS


@HOOKS.register_module()
class RankDump(Hook):
    def after_val_epoch(self, runner, metrics=None):
        self.metrics = metrics

    def after_train(self, runner):
        content = dict(state=runner.model.module.state_dict(), metrics=self.metrics)
        torch.save(content, f'{runner.work_dir}/rank{runner.rank}.pth')
