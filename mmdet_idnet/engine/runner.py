"""MMEngine's Runner as our commands use it: it overwrites nothing, and names bad input."""

from pathlib import Path
from typing import Any

from mmengine.dist import barrier, master_only
from mmengine.model import revert_sync_batchnorm
from mmengine.runner import Runner
from torch import nn
from torch.utils.data import DataLoader

from ..checkpoints import check_whole, periodic_checkpoints
from ..config_text import config_text
from ..datasets.checks import build_dataset
from ..devices import choose_device
from ..errors import InputError, blaming
from ..files import write_text
from .fast_resume import FastResumeHook
from .preflight import PreflightHook


class CarefulRunner(Runner):
    """Any config gets our checks. `careful` makes a subclass with other values for these:"""

    device: str | None = None
    overwrite = False  # whether a new run may replace an earlier one's files
    checked = False  # whether the caller has made PreflightHook's checks already

    def build_model(self, model: Any) -> nn.Module:
        with blaming(f'{self.cfg.filename or "The config"}: the model cannot be built'):
            return super().build_model(model)

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        if self.distributed:
            return super().wrap_model(model_wrapper_cfg, model)
        return revert_sync_batchnorm(model).to(choose_device(self.device))

    def register_hooks(self, *configs: Any) -> None:
        super().register_hooks(*configs)
        for kind in (FastResumeHook,) if self.checked else (FastResumeHook, PreflightHook):
            if not any(isinstance(hook, kind) for hook in self.hooks):
                self.register_hook(kind())

    def use_datasets(self, train: Any, val: Any) -> None:
        """Take data sets that are built already, and start no workers for their loaders."""
        idle = dict(num_workers=0, persistent_workers=False, prefetch_factor=None)
        self._train_dataloader: dict = dict(self._train_dataloader, dataset=train, **idle)
        self._val_dataloader: dict = dict(self._val_dataloader, dataset=val, **idle)

    @staticmethod
    def build_dataloader(dataloader: Any, *args: Any, **kwargs: Any) -> DataLoader:
        if isinstance(dataloader, dict) and isinstance(dataloader['dataset'], dict):
            dataloader = dict(dataloader, dataset=build_dataset(dataloader['dataset']))
        return Runner.build_dataloader(dataloader, *args, **kwargs)

    def dump_config(self) -> None:
        """Wait until `train`: the folder may be the config's own. Each log has the config too."""

    @master_only
    def _write_config(self) -> None:
        source = Path(self.cfg.filename or f'{self.timestamp}.py')
        path = Path(self.work_dir) / f'{source.stem}.py'
        is_source = path.exists() and source.exists() and path.samefile(source)
        if not path.exists() or (self.overwrite and not is_source):
            write_text(path, config_text(self.cfg), overwrite=True)

    def train(self) -> nn.Module:
        earlier = periodic_checkpoints(Path(self.work_dir))
        barrier()  # every rank has looked before any saves
        if earlier and not self._resume and not self.overwrite:
            raise InputError(
                f'{self.work_dir} holds the checkpoints of an earlier run, such as '
                f'{earlier[0].name}. Pass --resume, --overwrite or another --work-dir.'
            )
        if self.cfg.filename:
            self._write_config()
        return super().train()

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict:
        if '://' not in filename:
            check_whole(Path(filename))
        return super().load_checkpoint(filename, *args, **kwargs)


def careful(**settings: Any) -> type[CarefulRunner]:
    return type(CarefulRunner.__name__, (CarefulRunner,), settings)
