"""From a user's config and checkpoint to a model of ours."""

import copy
from pathlib import Path

from mmdet.models import FasterRCNN
from mmdet.registry import MODELS
from mmengine.config import Config, ConfigDict
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import init_default_scope

from ..checkpoints import check_fit, read_checkpoint
from ..errors import InputError
from ..models import IDNet, IDNetRoIHead


def read_config(path: str | Path, options: dict | None = None) -> Config:
    cfg = Config.fromfile(str(path))
    cfg.merge_from_dict(options or {})
    init_default_scope(cfg.get('default_scope') or 'mmdet')
    if 'model' not in cfg:
        raise InputError(f'{path} defines no model')
    return cfg


def type_name(part: dict) -> str:
    """A config's `type`, which may be a class, or a name with a scope."""
    return getattr(part['type'], '__name__', None) or part['type'].rpartition('.')[2]


def as_idnet(cfg: Config) -> ConfigDict:
    """The config's model with our detector and RoI head, which add no parameters."""
    model = copy.deepcopy(cfg.model)
    for part, own, supported in (
        (model, IDNet, FasterRCNN.__name__),
        (model.get('roi_head'), IDNetRoIHead, 'StandardRoIHead'),
    ):
        if type_name(part) not in (supported, own.__name__):
            raise InputError(
                f'{cfg.filename}: {type_name(part)} is not supported. The model must be a '
                'FasterRCNN with a StandardRoIHead: one box stage and no masks.'
            )
        part['type'] = own.__name__
    for key in ('train_cfg', 'test_cfg'):  # copies left by an earlier build would be merged in
        model.roi_head.pop(key, None)
    return model


def drop_pretrained(part: object) -> None:
    """The checkpoint has every weight, so nothing need be downloaded."""
    if isinstance(part, dict):
        part.pop('pretrained', None)
        if isinstance(part.get('init_cfg'), dict) and part['init_cfg'].get('type') == 'Pretrained':
            part['init_cfg'] = None
        for value in part.values():
            drop_pretrained(value)


def load_model(model_cfg: ConfigDict, checkpoint_path: str) -> tuple[IDNet, dict]:
    """The model, ready for inference, and the checkpoint's meta. Raises if they do not fit."""
    checkpoint = read_checkpoint(checkpoint_path)
    model = revert_sync_batchnorm(MODELS.build(copy.deepcopy(model_cfg)))
    check_fit(model, checkpoint['state_dict'], checkpoint_path)
    model.load_state_dict(checkpoint['state_dict'], strict=False)
    return model.to(get_device()).eval(), checkpoint['meta']
