"""A whole model beside the stock detector with NMS, through each interface that users call."""

import copy
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from mmdet.apis import DetInferencer, inference_detector
from mmdet.registry import DATASETS
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.optim import build_optim_wrapper
from mmengine.runner import Runner
from mmengine.structures import InstanceData

from ..datasets.scenes import CLASSES, write_scenes
from ..models.detector import Phase
from .timing import race, row

_CANDIDATES = 600  # an image, with random weights


def stock_config(cfg: Config) -> Config:
    """The same detector from MMDetection's own classes, where it has them."""
    stock = copy.deepcopy(cfg)
    model = stock.model
    for key in ('rin', 'loss_rin', 'loss_score'):
        model.roi_head.pop(key, None)
    if model.backbone.type == 'ResNetWithStem':
        model.backbone.type = 'ResNet'
    if model.backbone.type != 'VGG16':
        model.type, model.roi_head.type = 'FasterRCNN', 'StandardRoIHead'
    model.test_cfg.rcnn.nms = dict(type='nms', iou_threshold=0.5)
    for key in ('two_phase', 'preflight'):
        stock.default_hooks.pop(key, None)
    return stock


def on_scenes(cfg: Config, folder: Path, images: int, objects: int) -> Config:
    """The config with generated scenes for every split, and its own pipelines."""
    cfg, path = copy.deepcopy(cfg), write_scenes(folder, 'scenes', images, 9, (objects, objects))
    count = cfg.model.roi_head.bbox_head.num_classes
    classes = [*CLASSES, *map(str, range(count))][:count]
    for split in ('train', 'test'):
        cfg[f'{split}_dataloader'].dataset = dict(
            type='AnnotationDataset',
            ann_file=str(path),
            data_prefix=dict(img=str(folder / 'images')),
            metainfo=dict(classes=classes),
            test_mode=True,
            pipeline=cfg[f'{split}_dataloader'].dataset.pipeline,
        )
    cfg.test_evaluator = dict(type='CrowdMetric', ann_file=str(path))
    cfg.default_hooks.pop('preflight', None)  # a class table names other classes than these
    return cfg


def batches(cfg: Config, split: str, count: int) -> list[dict]:
    """One image each, spread over the split."""
    dataset = DATASETS.build(cfg[f'{split}_dataloader'].dataset)
    indices = range(0, len(dataset), max(len(dataset) // count, 1))[:count]
    return [pseudo_collate([dataset[index]]) for index in indices]


@torch.no_grad()
def candidates_of(model: Any, batch: dict) -> InstanceData:
    data = model.data_preprocessor(copy.deepcopy(batch))
    features, samples = model.features(data['inputs']), data['data_samples']
    return model.roi_head.candidates(features, model.proposals(features, samples), samples)[0]


def make_plausible(model: Any, batch: dict) -> float:
    """Let random weights do a trained model's work. Returns the score_thr for 600 candidates."""
    if model.roi_head.rin is not None:
        model.roi_head.rin.trained.fill_(True)
    model.roi_head.test_cfg.score_thr = 0
    scores = candidates_of(model, batch).scores.sort(descending=True).values
    return float(scores[min(_CANDIDATES, len(scores) - 1)])


def _testing(runner: Runner) -> Callable:
    return lambda _: runner.test()


def inference_rows(
    cfg: Config, state: dict, images: int, rounds: int, folder: Path
) -> list[list[str]]:
    configs = dict(ours=cfg, stock=stock_config(cfg))
    paths = [batch['data_samples'][0].img_path for batch in batches(cfg, 'test', images)]
    inferencers, runners = {}, {}
    for name, own in configs.items():
        inferencers[name] = DetInferencer(copy.deepcopy(own), show_progress=False)
        inferencers[name].model.load_state_dict(state, strict=False)
        inferencers[name].model.cfg = own
        own = copy.deepcopy(own)
        own.merge_from_dict({'test_dataloader.dataset.indices': len(paths)})
        own.update(work_dir=str(folder), log_level='ERROR', load_from=None, experiment_name=name)
        runner = Runner.from_cfg(own)
        runner.model.load_state_dict(state, strict=False)
        runners[name] = runner

    calls = {
        name: functools.partial(inference_detector, own.model) for name, own in inferencers.items()
    }
    tests = race({name: _testing(own) for name, own in runners.items()}, [None], rounds)
    return [
        row('inference_detector', race(dict(calls), paths, rounds), 'ours', 'stock'),
        row('DetInferencer', race(inferencers, paths, rounds), 'ours', 'stock'),
        row(
            "test.py's loop, an image",
            {k: v / len(paths) for k, v in tests.items()},
            'ours',
            'stock',
        ),
    ]


def training_rows(cfg: Config, state: dict, data: Sequence[dict], rounds: int) -> list[list[str]]:
    """Steps at a learning rate of 0, so that every round does the same work."""

    def step(own: Config, phase: Phase | None) -> Any:
        model = DetInferencer(copy.deepcopy(own), show_progress=False).model
        model.load_state_dict(state, strict=False)
        trained, settings = model, own.optim_wrapper
        if phase is not None:
            model.set_phase(phase)
        if phase is Phase.RIN:
            trained, settings = model.roi_head.rin, own.default_hooks.two_phase.optim_wrapper
        settings = copy.deepcopy(settings)
        settings.optimizer.lr = 0.0
        wrapper = build_optim_wrapper(trained, settings)
        return lambda batch: model.train().train_step(copy.deepcopy(batch), wrapper)

    head = cfg.model.roi_head
    used = {
        Phase.DETECTOR: True,
        Phase.SCORE_LOSS: head.get('loss_score'),
        Phase.RIN: head.get('rin'),
    }
    rivals = {phase.value: step(cfg, phase) for phase in Phase if used[phase]}
    times = race({**rivals, 'stock': step(stock_config(cfg), None)}, data, rounds)
    return [row(f'training step, {name}', times, name, 'stock') for name in rivals]
