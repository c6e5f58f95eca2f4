"""Chooses the inputs, and runs the benchmarks."""

import tempfile
import warnings
from pathlib import Path

import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.device import get_device

from ..workflows.loading import as_idnet, drop_pretrained, load_model
from . import interfaces, selection


def selection_rows(rounds: int) -> list[list[str]]:
    images = [selection.clustered(600, 1, seed) for seed in range(20)]
    return selection.per_image_rows(images, 'clustered', rounds) + selection.scaling_rows(rounds)


def model_rows(
    cfg: Config, checkpoint: str | None, images: int, objects: int | None, rounds: int
) -> list[list[str]]:
    """On the config's own data, or on scenes of so many `objects`, as always with no checkpoint."""
    cfg.model = as_idnet(cfg)
    drop_pretrained(cfg.model)
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings():
        warnings.simplefilter('ignore')  # DetInferencer is built first, and given weights after
        folder = Path(name)
        if objects or not checkpoint:
            cfg = interfaces.on_scenes(cfg, folder, images, objects or 30)
        test = interfaces.batches(cfg, 'test', images)
        if checkpoint:
            model, _ = load_model(cfg.model, checkpoint)
        else:
            torch.manual_seed(0)
            model = MODELS.build(cfg.model).to(get_device()).eval()
            threshold = interfaces.make_plausible(model, test[0])
            model.roi_head.test_cfg.score_thr = cfg.model.test_cfg.rcnn.score_thr = threshold
        candidates = [interfaces.candidates_of(model, batch) for batch in test]
        state, train = model.state_dict(), interfaces.batches(cfg, 'train', images)
        return [
            *selection.per_image_rows(candidates, "of the model's", max(rounds, 5)),
            *interfaces.inference_rows(cfg, state, images, rounds, folder),
            *interfaces.training_rows(cfg, state, train, rounds),
        ]
