"""Chooses the inputs, and runs the benchmarks."""

import copy
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import torch
from mmengine.config import Config

from ..datasets.batches import single_batches
from ..datasets.checks import build_dataset, class_names
from ..datasets.records import leaves
from ..datasets.scenes import CLASSES, write_scenes
from ..devices import choose_device
from ..models import IDNet
from ..models.conversion import as_idnet, drop_pretrained, settings_of
from ..workflows.loading import build_model, load_model
from . import selection, whole_model


class Workload(NamedTuple):
    images: int
    objects: int | None  # in each generated scene; None for the config's own data
    candidates: int | None  # an image, with random weights
    rounds: int
    with_onnx: bool = False


def selection_rows(rounds: int) -> list[list[str]]:
    images = [selection.clustered(600, 1, seed) for seed in range(20)]
    return selection.per_image_rows(images, 'clustered', rounds) + selection.scaling_rows(rounds)


def _use_scenes(cfg: Config, folder: Path, images: int, objects: int, num_classes: int) -> None:
    """Generated scenes become the training and test images, on the config's own pipelines."""
    path = write_scenes(folder, 'scenes', images, 9, (objects, objects), masks=True)
    classes = [*CLASSES, *map(str, range(num_classes))][:num_classes]
    for split in ('train', 'test'):
        dataset = cfg[f'{split}_dataloader'].dataset
        while 'dataset' in dataset or 'datasets' in dataset:
            dataset = dataset.get('dataset') or dataset['datasets'][0]
        cfg[f'{split}_dataloader'].dataset = dict(
            type='AnnotationDataset',
            ann_file=str(path),
            data_prefix=dict(img=str(folder / 'images')),
            metainfo=dict(classes=classes),
            test_mode=split == 'test',
            pipeline=dataset.pipeline,
        )
    cfg.test_evaluator = dict(type='CrowdMetric', ann_file=str(path))


def _working_threshold(model: IDNet, batch: dict, count: int | None) -> float:
    """The score_thr at which random weights give so many candidates.

    By default it is the config's own, lowered if need be until the RIN has all that it takes.
    """
    settings = model.head.settings
    with model.head.edited(score_thr=0.0):
        (candidates,) = model.candidates_of(copy.deepcopy(batch))[2]
    scores = candidates.scores.sort(descending=True).values
    threshold = float(scores[min(count or settings.max_candidates, len(scores) - 1)])
    return threshold if count else min(threshold, settings.score_thr)


def model_rows(
    cfg: Config, checkpoint: str | None, workload: Workload, device: str | None, training: bool
) -> list[list[str]]:
    """With no checkpoint, the weights are random and the images are always generated."""
    cfg.model, device = as_idnet(cfg.model), choose_device(device)
    drop_pretrained(cfg.model)
    images, objects, _, rounds, with_onnx = workload
    if checkpoint:
        classes = class_names(build_dataset(dict(cfg.test_dataloader.dataset, lazy_init=True)))
        model = load_model(cfg.model, checkpoint, classes, device)
    else:
        torch.manual_seed(0)
        model = build_model(cfg.model, device)
        if model.head.rin is not None:
            model.head.rin.trained.fill_(True)
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings():
        warnings.simplefilter('ignore')  # DetInferencer is built first, and given weights after
        folder = Path(name)
        if objects or not checkpoint:
            _use_scenes(cfg, folder, images, objects or 30, model.head.class_count)
        test = single_batches(build_dataset(cfg.test_dataloader.dataset), images)
        with torch.no_grad():
            if not checkpoint:
                threshold = _working_threshold(model, test[0], workload.candidates)
                model.head.test_cfg.score_thr = settings_of(cfg.model).score_thr = threshold
            candidates = [model.candidates_of(copy.deepcopy(batch))[2][0] for batch in test]
        state, paths = model.state_dict(), [batch['data_samples'][0].img_path for batch in test]
        shortlists = list(map(model.head.settings.shortlist, candidates))
        rows = [
            *selection.per_image_rows(shortlists, "of the model's", max(rounds, 5)),
            *whole_model.inference_rows(cfg, state, paths, rounds, device, folder),
        ]
        if with_onnx:
            rows.append(whole_model.onnx_row(cfg, state, test, rounds))
        if training:
            train = single_batches(
                next(leaves(build_dataset(cfg.train_dataloader.dataset))), images
            )
            rows += whole_model.training_rows(cfg, state, train, rounds, device)
        return rows
