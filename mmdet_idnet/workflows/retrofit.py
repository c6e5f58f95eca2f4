"""Adds IDNet+ to a trained detector: writes a config, and runs the ordinary Runner on it."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import barrier, get_world_size, is_main_process

from ..config_text import config_text
from ..console import counted, log_to, say
from ..datasets.checks import build_dataset, check_dataset, fingerprint
from ..datasets.records import leaves, records
from ..devices import choose_device
from ..engine.distributed import on_main_rank, start_group
from ..engine.preflight import check_same_classes
from ..engine.progress import ProgressHook
from ..engine.runner import careful
from ..engine.runner_state import unwrapped
from ..errors import InputError
from ..evaluation.splits import Split
from ..files import replacing
from ..models.conversion import head_of
from ..models.parity import check_parity
from .loading import load_model
from .recipe import default_steps, retrofit_config
from .run_folder import RunFolder, sha256
from .sources import local_checkpoint
from .verdict import before_and_after

_GPU_BATCH_SIZE = 4  # one image would leave a GPU waiting for Python


@dataclass(frozen=True)
class Options:
    """The command's flags, by their names."""

    iters: int | None = None
    seed: int = 0
    batch_size: int | None = None
    no_flip: bool = False
    no_colour: bool = False
    amp: bool = False
    launcher: str = 'none'
    device: str | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        for flag, count in (('--iters', self.iters), ('--batch-size', self.batch_size)):
            if count is not None and count < 1:
                raise InputError(f'{flag} must be at least 1, not {count}')
        if not 0 <= self.seed < 2**32:
            raise InputError(f'--seed must be from 0 to 2**32 - 1, not {self.seed}')
        if self.amp and self.on_cpu:
            raise InputError("--amp needs a GPU: mmcv's ops take no half precision on a CPU")
        if self.launcher != 'none' and self.device not in (None, choose_device()):
            raise InputError('--device cannot go with --launcher, which gives each rank its own')

    @property
    def on_cpu(self) -> bool:
        return choose_device(self.device).startswith('cpu')


def _config(stock: Config, checkpoint: str, train: Any, options: Options) -> Config:
    counts = [len(image.get('instances', ())) for leaf in leaves(train) for image in records(leaf)]
    batch_size = options.batch_size or (1 if options.on_cpu else _GPU_BATCH_SIZE)
    steps = options.iters or default_steps(len(counts), batch_size * get_world_size())
    cfg = retrofit_config(stock, checkpoint, steps, max(counts))
    cfg.randomness.seed = options.seed
    schedule = cfg.default_hooks.two_phase
    schedule.data.batch_size = batch_size
    schedule.data.update(
        {key: False for key in ('flip', 'colour') if getattr(options, f'no_{key}')}
    )
    if batch_size * get_world_size() > 1:
        schedule.optim_wrapper.accumulative_counts = 1
    if options.amp:
        schedule.optim_wrapper.type = 'AmpOptimWrapper'
    return cfg


def _identity(cfg: Config, checkpoint: str, train: Any, val: Any) -> dict[str, str]:
    """A run may be made longer, and its checkpoint may move."""
    settings = Config(dict(cfg.to_dict(), train_cfg=None, load_from=None, ranks=get_world_size()))
    return dict(
        settings=sha256(config_text(settings).encode()),
        weights=sha256(Path(checkpoint).read_bytes()),
        data=sha256((fingerprint(train) + fingerprint(val)).encode()),
    )


def _train(
    cfg: Config, checkpoint: str, train: Any, val: Any, folder: RunFolder, options: Options
) -> None:
    run, last = copy.deepcopy(cfg), folder.last_checkpoint()
    run.work_dir, run.launcher = str(folder.training), options.launcher
    run.load_from, run.resume = str(last or checkpoint), last is not None
    # Phase 2 would take accumulation and mixed precision from the detector's own optimizer.
    run.optim_wrapper = dict(optimizer=run.default_hooks.two_phase.optim_wrapper.optimizer)
    run.param_scheduler = run.auto_scale_lr = None
    # The validation images are for the score map. Scoring them is the verdict's job.
    run.train_cfg.val_begin += 1
    run.val_cfg, run.val_evaluator = dict(type='ValLoop'), []
    del run.default_hooks['preflight']
    runner = careful(device=options.device, checked=True, overwrite=True).from_cfg(run)
    runner.use_datasets(train, val)
    runner.register_hook(ProgressHook('Training', lines=5))
    runner.train()
    if is_main_process():
        state = {key: value.cpu() for key, value in unwrapped(runner).state_dict().items()}
        # No message_hub: DetInferencer would prefer the config in it.
        meta = dict(cfg=config_text(cfg), dataset_meta=train.metainfo, iter=runner.iter)
        with replacing(folder.model) as partial, partial.open('wb') as file:
            torch.save(dict(state_dict=state, meta=meta), file)
    barrier()


def retrofit(stock: Config, checkpoint: str, work_dir: Path, options: Options) -> str:
    """Writes idnet.py and idnet.pth, or carries on where a run stopped. Returns the verdict.

    Args:
        checkpoint: a path or a URL.
    """
    if head_of(stock.model).get('rin'):
        raise InputError(f"{stock.filename} already has a RIN: pass the stock detector's config")
    for key in ('train_dataloader', 'val_dataloader'):
        if not stock.get(key):
            raise InputError(f'{stock.filename} has no {key}, which retrofitting needs')
    start_group(options.launcher, (stock.get('env_cfg') or {}).get('dist_cfg', {}))
    train, val = build_dataset(stock.train_dataloader.dataset), Split.of(stock, 'val')
    classes = check_dataset(train, training=True)
    check_same_classes(dict(train=classes, val=check_dataset(val.dataset)))
    say(
        f'{stock.model.type}, with {counted(len(classes), "class")}: '
        f'{sum(map(len, leaves(train))):,} images to train on, and {len(val.truths):,} for '
        f'{val.protocol.upper()} AP'
    )

    cfg, weights = _config(stock, checkpoint, train, options), local_checkpoint(checkpoint)
    model = load_model(cfg.model, weights, classes, options.device)
    check_parity(model, cfg.model, val.dataset)
    del model

    folder, steps = RunFolder(work_dir), cfg.train_cfg.max_iters
    if folder.model.exists() and folder.model.samefile(weights):
        raise InputError(f'{checkpoint} would be overwritten: choose another --work-dir')
    identity = _identity(cfg, weights, train, val.dataset)
    on_main_rank(lambda: folder.claim(identity, steps, config_text(cfg), options.overwrite))
    log = log_to(folder.log) or folder.training
    trained_now = folder.finished_steps() != steps
    if trained_now:
        say(f'Training the second look for {steps:,} steps. The log is in {log}')
        _train(cfg, weights, train, val.dataset, folder, options)
    if not is_main_process():
        return ''
    model = load_model(cfg.model, str(folder.model), classes, options.device)
    outcome = 'Wrote' if trained_now else 'This run was finished already, in'
    return f'{before_and_after(model, stock, val)}\n\n{outcome} {folder.config} and {folder.model}'
