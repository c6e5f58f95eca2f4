"""Adds IDNet+ to a trained Faster R-CNN: writes a config, and runs the ordinary Runner on it."""

import copy
import hashlib
import math
from pathlib import Path

import torch
from mmdet.registry import DATASETS
from mmengine.config import Config, ConfigDict
from mmengine.runner import Runner

from ..datasets.checks import check_dataset
from ..errors import InputError
from ..evaluation.splits import Split
from ..zoo import config_path
from .loading import as_idnet, drop_pretrained, load_model, type_name
from .verdict import before_and_after

_RECIPE = 'idnet-plus_r50_fpn_1x_coco.py'
_PASSES = 2.6  # over the training images
_MIN_STEPS, _MAX_STEPS = 1500, 60_000
_SAVE_EVERY = 250


def _iterations(num_images: int) -> int:
    return math.ceil(min(max(_PASSES * num_images, _MIN_STEPS), _MAX_STEPS))


def _innermost(dataset: ConfigDict) -> ConfigDict:
    """The training set without its repeats, which would only stretch the schedule."""
    return _innermost(dataset.dataset) if type_name(dataset) == 'RepeatDataset' else dataset


def retrofit_config(stock: Config, checkpoint: str, iterations: int, seed: int) -> Config:
    """The user's model and data with the shipped recipe's new parts, starting at phase 2."""
    recipe = Config.fromfile(config_path(_RECIPE))
    cfg = Config(copy.deepcopy(stock.to_dict()))
    cfg.model, cfg.default_scope = as_idnet(cfg), stock.get('default_scope') or 'mmdet'
    for key in ('rin', 'loss_rin'):
        cfg.model.roi_head[key] = recipe.model.roi_head[key]
    cfg.model.test_cfg.rcnn.nms = recipe.model.test_cfg.rcnn.nms
    if type_name(cfg.model.backbone) == 'ResNet':
        cfg.model.backbone.type = recipe.model.backbone.type
    drop_pretrained(cfg.model)

    imports = (stock.get('custom_imports') or {}).get('imports', [])
    imports = [imports] if isinstance(imports, str) else imports
    cfg.custom_imports = dict(imports=list(dict.fromkeys([*imports, 'mmdet_idnet'])))
    # The user's own hooks belong to the detector's schedule, and some, like EMA, would move W_c.
    cfg.custom_hooks = []
    hook = recipe.default_hooks.two_phase
    hook.rin_begin = 0
    cfg.model_wrapper_cfg = recipe.model_wrapper_cfg

    cfg.train_dataloader = dict(
        cfg.train_dataloader,
        batch_size=1,  # an image has hundreds of candidates, so steps count for more
        sampler=dict(type='InfiniteSampler', shuffle=True),
        batch_sampler=None,
        dataset=_innermost(cfg.train_dataloader.dataset),
    )
    # One validation, at the very end, is the verdict's job.
    cfg.train_cfg = dict(type='IterBasedTrainLoop', max_iters=iterations, val_begin=iterations + 1)
    cfg.optim_wrapper = dict(type='OptimWrapper', optimizer=hook.optim_wrapper.optimizer)
    cfg.param_scheduler = None
    cfg.default_hooks = dict(
        cfg.get('default_hooks') or {},
        **{name: recipe.default_hooks[name] for name in ('two_phase', 'preflight', 'fast_resume')},
        checkpoint=dict(
            type='CheckpointHook', by_epoch=False, interval=_SAVE_EVERY, max_keep_ckpts=2
        ),
        logger=dict(type='LoggerHook', interval=50, log_metric_by_epoch=False),
    )
    cfg.log_processor = dict(type='LogProcessor', window_size=50, by_epoch=False)
    for key in ('auto_scale_lr', 'work_dir', 'launcher'):
        cfg.pop(key, None)
    cfg.randomness = dict(seed=seed)
    cfg.load_from, cfg.resume = checkpoint, False
    cfg.stock_checkpoint_sha256 = hashlib.sha256(Path(checkpoint).read_bytes()).hexdigest()
    return cfg


def _check_class_names(meta: dict, classes: list[str], checkpoint: str) -> None:
    trained_on = (meta.get('dataset_meta') or {}).get('classes') or meta.get('CLASSES')
    if trained_on and sorted(trained_on) != sorted(classes):
        raise InputError(
            f'{checkpoint} was trained on the classes {list(trained_on)}, '
            f"but the config's data has {classes}"
        )


def _claim(work_dir: Path, text: str) -> None:
    """Write idnet.py, unless the folder holds another run's results."""
    config = work_dir / 'idnet.py'
    if config.exists():
        if config.read_text('utf-8') == text:
            return
    elif not (work_dir / 'idnet.pth').exists() and not (work_dir / 'training').exists():
        work_dir.mkdir(parents=True, exist_ok=True)
        config.write_text(text, 'utf-8')
        return
    raise InputError(
        f'{work_dir} holds a run with another config, checkpoint or options, which would be '
        'overwritten. Choose another --work-dir.'
    )


def _train(cfg: Config, work_dir: Path) -> None:
    run = copy.deepcopy(cfg)
    run.work_dir = str(work_dir / 'training')
    if (work_dir / 'training' / 'last_checkpoint').exists():
        run.load_from, run.resume = None, True
    run.val_cfg = run.val_dataloader = run.val_evaluator = None
    runner = Runner.from_cfg(run)
    state = {key: value.cpu() for key, value in runner.train().state_dict().items()}
    classes = runner.train_dataloader.dataset.metainfo
    # No message_hub: DetInferencer would prefer the config in it.
    meta = dict(cfg=cfg.pretty_text, dataset_meta=classes)
    torch.save(dict(state_dict=state, meta=meta), work_dir / 'idnet.partial')
    (work_dir / 'idnet.partial').replace(work_dir / 'idnet.pth')


def retrofit(
    stock: Config, checkpoint: str, work_dir: Path, iterations: int | None = None, seed: int = 0
) -> str:
    """Writes idnet.py and idnet.pth, or carries on where a run stopped. Returns the verdict."""
    model_cfg = as_idnet(stock)
    if model_cfg.roi_head.get('rin'):
        raise InputError(f'{stock.filename} already has a RIN: pass the stock Faster R-CNN config')
    for key in ('train_dataloader', 'val_dataloader'):
        if not stock.get(key):
            raise InputError(f'{stock.filename} has no {key}, which retrofitting needs')
    if iterations is not None and iterations < 1:
        raise InputError(f'--iters must be at least 1, not {iterations}')
    model, meta = load_model(model_cfg, checkpoint)
    train, val = DATASETS.build(_innermost(stock.train_dataloader.dataset)), Split.of(stock, 'val')
    for dataset in (train, val.dataset):
        check_dataset(dataset, model.roi_head)
    _check_class_names(meta, val.classes, checkpoint)
    print(f'{len(train)} training images, and {len(val.truths)} for validation')

    cfg = retrofit_config(stock, checkpoint, iterations or _iterations(len(train)), seed)
    del model, train
    _claim(work_dir, cfg.pretty_text)
    if not (work_dir / 'idnet.pth').exists():
        _train(Config.fromfile(str(work_dir / 'idnet.py')), work_dir)
    model, _ = load_model(cfg.model, str(work_dir / 'idnet.pth'))
    verdict = before_and_after(model, stock.model.test_cfg.rcnn.nms, val)
    return f'{verdict}\n\nWrote {work_dir / "idnet.py"} and {work_dir / "idnet.pth"}'
