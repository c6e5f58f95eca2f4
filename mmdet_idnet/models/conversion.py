"""Turns a stock detector's config into ours, and back. Nothing else knows where a family's
settings lie in a config."""

import copy
from collections.abc import Mapping
from typing import Any

from mmdet.models import ResNet
from mmengine.config import ConfigDict

from ..errors import InputError
from .backbones import ResNetWithStem
from .composition import StockMixin, registered_class
from .detector import IDNet, has_plain_trunk, masks_follow_boxes
from .families import FAMILIES, IDNetHead
from .selection import ADDED_KEYS, STOCK_KEYS, HeadSettings, Selection

_HEAD_PARTS = ('rin', 'loss_rin', 'loss_score')


def _at(model: Mapping, path: tuple[str, ...]) -> Any:
    part: Any = model
    for key in path:
        part = part.get(key) if isinstance(part, Mapping) else None
    return part


def is_ours(part: Mapping) -> bool:
    return issubclass(registered_class(part['type']), StockMixin)


def family_of(model: Mapping) -> type[IDNetHead]:
    """Raises for a model that has no NMS to replace."""
    for family in FAMILIES:
        head = model.get(family.key)
        if isinstance(head, Mapping) and _at(model, (*family.settings_path, 'nms')):
            head_class = registered_class(head['type'])
            if issubclass(head_class, IDNetHead):
                return head_class
            if family.serves(head_class):
                return family
    if 'meta_architecture' in (model.get('detector') or {}):
        reason = "Detectron2 selects its boxes, out of MMDetection's reach"
    elif 'detector' in model:
        reason = 'it wraps a detector. Pass the config and the checkpoint of that detector'
    else:
        reason = 'it has no head that selects scored boxes by the `nms` of its test_cfg'
    raise InputError(f'{model.get("type")} cannot be served: {reason}')


def head_of(model: ConfigDict) -> ConfigDict:
    return model[family_of(model).key]


def settings_of(model: ConfigDict) -> ConfigDict:
    """The test settings of the head that detects."""
    return _at(model, family_of(model).settings_path)


def _nested(path: tuple[str, ...], value: dict) -> dict:
    return {path[0]: _nested(path[1:], value)} if path else value


def _joining(part: Mapping, mixin: type[StockMixin]) -> dict:
    if is_ours(part):
        return {}
    default = mixin.default_stock
    is_default = default and registered_class(part['type']) is registered_class(default)
    return dict(type=mixin.__name__, **({} if is_default else dict(stock=part['type'])))


def changes_for_idnet(model: ConfigDict) -> dict:
    """What a config that inherits `model` must say to use our classes, which add no weights."""
    family, settings = family_of(model), settings_of(model)
    changes = _joining(model, IDNet)
    if head := _joining(model[family.key], family):
        changes[family.key] = head
        # Whatever else the user's settings hold is the stock head's to read, and no misspelling.
        if others := sorted(settings.keys() - STOCK_KEYS - ADDED_KEYS - {'_scope_'}):
            changes |= _nested(family.settings_path, dict(head_keys=tuple(others)))
    return changes


def changes_for_selection(
    model: ConfigDict, selection: Selection, proposals: int | None = None
) -> dict:
    """What a config that inherits `model` must say to select in this way."""
    changes = ConfigDict({} if selection.is_stock else changes_for_idnet(model))
    settings: dict = dict(nms=dict(_delete_=True, **selection.nms))
    if 'with_rin' in settings_of(model) or (selection.with_rin and not selection.is_dpp):
        settings['with_rin'] = selection.with_rin
    changes.update(_nested(family_of(model).settings_path, settings))
    if proposals is not None:
        changes.test_cfg.rpn = dict(max_per_img=proposals)
    return changes.to_dict()


def _unbuilt_copy(model: ConfigDict) -> ConfigDict:
    """Building a detector leaves copies of its settings in its head's config."""
    model = copy.deepcopy(model)
    for key in ('train_cfg', 'test_cfg'):
        head_of(model).pop(key, None)
    return model


def as_idnet(model: ConfigDict) -> ConfigDict:
    """The same detector, weights and results, in our classes."""
    model = _unbuilt_copy(model)
    model.update(changes_for_idnet(model))
    return model


def with_rin(model: ConfigDict, head: Mapping, settings: Mapping) -> ConfigDict:
    """`as_idnet`, with these parts added to the head and these test settings in place."""
    model = as_idnet(model)
    head_of(model).update(copy.deepcopy(head))
    if head['rin'].get('partners') and not masks_follow_boxes(family_of(model), model):
        head_of(model).rin.partners = False
    current = settings_of(model)
    stock_nms = HeadSettings(current, 'test_cfg').stock.nms
    for key, value in {**settings, 'stock_nms': stock_nms}.items():
        current[key] = copy.deepcopy(value)
    current.nms.pop('_delete_', None)
    if has_plain_trunk(registered_class(model.get('stock', IDNet.default_stock))):
        backbone = registered_class(model.backbone.type)
        if backbone is ResNet:
            model.backbone.type = ResNetWithStem.__name__
        elif not hasattr(backbone, 'returns_stem'):
            model.with_stem = True
    return model


def as_stock(model: ConfigDict) -> ConfigDict:
    """The detector alone with its own NMS, in MMDetection's classes as far as it has them."""
    model = _unbuilt_copy(model)
    head, settings = head_of(model), settings_of(model)
    if not is_ours(head):
        return model
    settings['nms'] = HeadSettings(settings, 'test_cfg').stock.nms
    for part, keys in ((head, _HEAD_PARTS), (settings, ADDED_KEYS), (model, ('with_stem',))):
        for key in keys:
            part.pop(key, None)
    if registered_class(model.backbone.type) is ResNetWithStem:
        model.backbone.type = ResNet.__name__
    if hasattr(registered_class(model.backbone.type), 'returns_stem'):
        return model  # only our detector knows to keep a stem from the neck
    for part in filter(is_ours, (head, model)):
        mixin: Any = registered_class(part.type)
        part.type = part.pop('stock', mixin.default_stock)
    return model


def drop_pretrained(part: object) -> None:
    """A checkpoint has every weight, so nothing need be downloaded."""
    if isinstance(part, dict):
        for key in ('pretrained', 'teacher_ckpt'):
            part.pop(key, None)
        steps = part.get('init_cfg') or []
        steps = steps if isinstance(steps, list | tuple) else [steps]
        kept = [step for step in steps if 'Pretrained' not in str(step.get('type'))]
        if len(kept) < len(steps):
            part['init_cfg'] = kept or None
    if isinstance(part, dict | list | tuple):
        for value in part.values() if isinstance(part, dict) else part:
            drop_pretrained(value)
