"""From a user's config and checkpoint to a model of ours that is checked against their data."""

import copy
from pathlib import Path
from typing import Any

from mmdet.registry import MODELS
from mmengine.config import Config, ConfigDict
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import init_default_scope

from ..checkpoints import check_class_names, check_fit, read_checkpoint, trained_classes
from ..config_text import plain_config
from ..devices import choose_device
from ..engine.preflight import check_classes
from ..errors import InputError, blaming
from ..models import IDNet
from ..models.conversion import as_idnet, drop_pretrained
from .sources import local_checkpoint, open_config


def read_config(name: str | Path, options: dict | None = None) -> Config:
    """In the plain style, whichever style it was written in."""
    written = open_config(name)
    with blaming(f'{name} with --cfg-options' if options else str(name)):
        cfg = plain_config(written)
        cfg.merge_from_dict(copy.deepcopy(options or {}))
    init_default_scope(cfg.default_scope)
    if 'model' not in cfg:
        raise InputError(f'{name} defines no model')
    return cfg


def build_as_written(model_cfg: ConfigDict, device: str | None = None) -> Any:
    """For inference, and with no download."""
    model_cfg = copy.deepcopy(model_cfg)
    drop_pretrained(model_cfg)
    with blaming("The config's model cannot be built"):
        model = revert_sync_batchnorm(MODELS.build(model_cfg))
    return model.to(choose_device(device)).eval()


def build_model(model_cfg: ConfigDict, device: str | None = None) -> IDNet:
    """The same, in our classes."""
    return build_as_written(as_idnet(model_cfg), device)


def load_weights(model: Any, checkpoint: str) -> dict:
    """From a path or a URL, which must fit the model. Returns the checkpoint's meta."""
    content = read_checkpoint(local_checkpoint(checkpoint))
    check_fit(model, content['state_dict'], checkpoint)
    model.load_state_dict(content['state_dict'], strict=False)
    return content['meta']


def load_model(
    model_cfg: ConfigDict, checkpoint: str, classes: list[str], device: str | None = None
) -> IDNet:
    """Raises unless the config, the checkpoint and the data's classes agree."""
    model = build_model(model_cfg, device)
    meta = load_weights(model, checkpoint)
    check_classes(model, classes, 'the data')
    check_class_names(trained_classes(meta), classes, checkpoint)
    return model
