"""Adds IDNet+ to a trained detector: writes a config, and runs the ordinary Runner on it."""

import copy
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from ..config_text import config_text
from ..datasets.checks import build_dataset, check_dataset, fingerprint
from ..datasets.pipelines import name_unreadable_images
from ..datasets.records import leaves, records
from ..engine.preflight import check_same_classes, first_batches
from ..engine.runner import careful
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


def _identity(cfg: Config, checkpoint: str, train: Any, val: Any) -> dict[str, str]:
    """A run may be made longer, and its checkpoint may move."""
    settings = Config(dict(cfg.to_dict(), train_cfg=None, load_from=None))
    return dict(
        settings=sha256(config_text(settings).encode()),
        weights=sha256(Path(checkpoint).read_bytes()),
        data=sha256((fingerprint(train) + fingerprint(val)).encode()),
    )


def _train(
    cfg: Config, checkpoint: str, train: Any, val: Any, folder: RunFolder, device: str | None
) -> None:
    run, last = copy.deepcopy(cfg), folder.last_checkpoint()
    run.work_dir = str(folder.training)
    run.load_from, run.resume = str(last or checkpoint), last is not None
    # Phase 2 would take accumulation and mixed precision from the detector's own optimizer.
    run.optim_wrapper = dict(optimizer=run.default_hooks.two_phase.optim_wrapper.optimizer)
    run.param_scheduler = run.auto_scale_lr = None
    # The validation images are for the score map. Scoring them is the verdict's job.
    run.train_cfg.val_begin += 1
    run.val_cfg, run.val_evaluator = dict(type='ValLoop'), []
    del run.default_hooks['preflight']
    runner = careful(device=device, checked=True, overwrite=True).from_cfg(run)
    runner.use_datasets(train, val)
    state = {key: value.cpu() for key, value in runner.train().state_dict().items()}
    # No message_hub: DetInferencer would prefer the config in it.
    meta = dict(cfg=config_text(cfg), dataset_meta=train.metainfo, iter=runner.iter)
    with replacing(folder.model) as partial, partial.open('wb') as file:
        torch.save(dict(state_dict=state, meta=meta), file)


def retrofit(
    stock: Config,
    checkpoint: str,
    work_dir: Path,
    iterations: int | None = None,
    seed: int = 0,
    data: dict | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> str:
    """Writes idnet.py and idnet.pth, or carries on where a run stopped. Returns the verdict.

    Args:
        checkpoint: a path or a URL.
        data: settings of `RinData` that replace the recipe's.
    """
    if head_of(stock.model).get('rin'):
        raise InputError(f"{stock.filename} already has a RIN: pass the stock detector's config")
    for key in ('train_dataloader', 'val_dataloader'):
        if not stock.get(key):
            raise InputError(f'{stock.filename} has no {key}, which retrofitting needs')
    if iterations is not None and iterations < 1:
        raise InputError(f'--iters must be at least 1, not {iterations}')
    if not 0 <= seed < 2**32:
        raise InputError(f'--seed must be from 0 to 2**32 - 1, not {seed}')
    train, val = build_dataset(stock.train_dataloader.dataset), Split.of(stock, 'val')
    name_unreadable_images(val.dataset)
    classes = check_dataset(train, training=True)
    check_same_classes(dict(train=classes, val=check_dataset(val.dataset)))
    counts = [len(image.get('instances', ())) for leaf in leaves(train) for image in records(leaf)]
    print(f'{len(counts)} training images, and {len(val.truths)} for {val.protocol.upper()} AP')

    steps, weights = iterations or default_steps(len(counts)), local_checkpoint(checkpoint)
    cfg = retrofit_config(stock, checkpoint, steps, max(counts))
    cfg.randomness.seed = seed
    cfg.default_hooks.two_phase.data.update(data or {})
    model = load_model(cfg.model, weights, classes, device)
    check_parity(model, cfg.model, first_batches(val.dataset))
    del model

    folder = RunFolder(work_dir)
    if folder.model.exists() and folder.model.samefile(weights):
        raise InputError(f'{checkpoint} would be overwritten: choose another --work-dir')
    folder.claim(_identity(cfg, weights, train, val.dataset), steps, config_text(cfg), overwrite)
    trained_now = folder.finished_steps() != steps
    if trained_now:
        _train(cfg, weights, train, val.dataset, folder, device)
    verdict = before_and_after(
        load_model(cfg.model, str(folder.model), classes, device), stock, val
    )
    outcome = 'Wrote' if trained_now else 'This run was finished already, in'
    return f'{verdict}\n\n{outcome} {folder.config} and {folder.model}'
