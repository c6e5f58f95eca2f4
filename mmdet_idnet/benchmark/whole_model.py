"""A whole model beside the stock detector with NMS, through each interface that users call."""

import copy
import functools
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mmdet.apis import DetInferencer, inference_detector
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper

from ..datasets.batches import Batching
from ..datasets.media import Images
from ..engine.runner import careful
from ..models.conversion import as_stock, head_of
from ..models.detector import Phase
from ..workflows.deployed import DEFAULT_THRESHOLD, Deployed
from ..workflows.export import onnx_session
from ..workflows.loading import build_model
from ..workflows.predict import run_on
from .timing import race, row


def stock_config(cfg: Config) -> Config:
    stock = copy.deepcopy(cfg)
    stock.model = as_stock(cfg.model)
    for key in ('two_phase', 'preflight'):
        (stock.get('default_hooks') or {}).pop(key, None)
    return stock


def _inferencer(cfg: Config, state: dict, device: str) -> DetInferencer:
    inferencer = DetInferencer(copy.deepcopy(cfg), device=device, show_progress=False)
    inferencer.model.load_state_dict(state, strict=False)
    inferencer.model.cfg = cfg
    return inferencer


def _test_loop(cfg: Config, state: dict, device: str, folder: Path) -> Callable:
    cfg = copy.deepcopy(cfg)
    cfg.update(work_dir=str(folder), log_level='ERROR', load_from=None, custom_hooks=[])
    cfg.experiment_name = folder.name
    # Images load as in the other rows. Workers would also outlive the benchmark.
    cfg.test_dataloader.update(num_workers=0, persistent_workers=False, prefetch_factor=None)
    runner = careful(device=device, checked=True).from_cfg(cfg)
    runner.model.load_state_dict(state, strict=False)
    return lambda _: runner.test()


def _predict(model: Any, photos: Path, out: Path, pictures: bool) -> None:
    classes = list(map(str, range(1 + max(getattr(m, 'num_classes', 0) for m in model.modules()))))
    deployed = Deployed(model, model.cfg, classes, DEFAULT_THRESHOLD, '')
    run_on(
        deployed, Images(photos, out), out, Batching.on(model.data_preprocessor.device), pictures
    )


def inference_rows(
    cfg: Config, state: dict, paths: Sequence[str], rounds: int, device: str, folder: Path
) -> list[list[str]]:
    cfg = copy.deepcopy(cfg)
    cfg.merge_from_dict({'test_dataloader.dataset.indices': len(paths)})
    cfg.default_hooks.pop('preflight', None)
    configs = dict(ours=cfg, stock=stock_config(cfg))
    inferencers = {name: _inferencer(config, state, device) for name, config in configs.items()}
    calls: dict = {
        name: functools.partial(inference_detector, inferencer.model)
        for name, inferencer in inferencers.items()
    }
    loops = {name: _test_loop(c, state, device, folder / name) for name, c in configs.items()}
    per_image = {name: ms / len(paths) for name, ms in race(loops, [None], rounds).items()}
    photos = folder / 'photos'
    photos.mkdir()
    for number, path in enumerate(paths):
        shutil.copy(path, photos / f'{number}{Path(path).suffix}')
    predicts: dict = {
        name: functools.partial(_predict, inferencer.model, photos, folder / 'out')
        for name, inferencer in inferencers.items()
    }
    per_file = {name: ms / len(paths) for name, ms in race(predicts, [False], rounds).items()}
    return [
        row('inference_detector', race(calls, paths, rounds), 'ours', 'stock'),
        row('DetInferencer', race(inferencers, paths, rounds), 'ours', 'stock'),
        row("test.py's loop, an image", per_image, 'ours', 'stock'),
        row('predict --no-pictures, an image', per_file, 'ours', 'stock'),
    ]


def onnx_row(cfg: Config, state: dict, batches: Sequence[dict], rounds: int) -> list[str]:
    """Both are exported by this package, which gives the stock detector's own detections."""
    sessions: dict = {}
    for name, config in dict(ours=cfg, stock=stock_config(cfg)).items():
        model = build_model(config.model, 'cpu')
        model.load_state_dict(state, strict=False)
        inputs = [model.data_preprocessor(copy.deepcopy(batch))['inputs'] for batch in batches]
        sessions[name] = functools.partial(onnx_session(model, inputs[0], {})[1].run, None)
    times = race(sessions, [dict(input=x.numpy()) for x in inputs], rounds)
    return row('ONNX Runtime', times, 'ours', 'stock')


def training_rows(
    cfg: Config, state: dict, data: Sequence[dict], rounds: int, device: str
) -> list[list[str]]:
    """Steps at a learning rate of 0, so that every round does the same work."""

    def step(config: Config, phase: Phase | None) -> Any:
        model = _inferencer(config, state, device).model
        model.data_preprocessor.batch_augments = None  # they need a Runner
        trained, settings = model, config.optim_wrapper
        if phase is not None:
            model.set_phase(phase)
        if phase is Phase.RIN:
            trained, settings = model.head.rin, config.default_hooks.two_phase.optim_wrapper
        settings = copy.deepcopy(settings)
        settings.optimizer.lr = 0.0
        wrapper = build_optim_wrapper(trained, settings)
        return lambda batch: model.train().train_step(copy.deepcopy(batch), wrapper)

    head = head_of(cfg.model)
    used = {
        Phase.DETECTOR: True,
        Phase.SCORE_LOSS: head.get('loss_score'),
        Phase.RIN: head.get('rin'),
    }
    rivals = {phase.value: step(cfg, phase) for phase in Phase if used[phase]}
    times = race({**rivals, 'stock': step(stock_config(cfg), None)}, data, rounds)
    return [row(f'training step, {name}', times, name, 'stock') for name in rivals]
