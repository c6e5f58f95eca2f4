"""The post-processes that a comparison tunes, each with its grid of settings."""

import itertools
from typing import NamedTuple

from ..models import IDNet
from ..models.selection import Selection

STOCK, NMS, SOFT_NMS = 'Your detector', 'NMS', 'Soft-NMS'
RIVALS = (STOCK, NMS, SOFT_NMS)  # what a user can have without this package


class Setting(NamedTuple):
    method: str
    selection: Selection
    proposals: int | None = None  # fewer than the config's

    @classmethod
    def of(cls, method: str, nms: dict, with_rin: bool = False) -> 'Setting':
        return cls(method, Selection(nms, with_rin))


def _grid(base: dict, **axes: tuple) -> list[dict]:
    return [{**base, **dict(zip(axes, values))} for values in itertools.product(*axes.values())]


_NMS = _grid(dict(type='nms'), iou_threshold=(0.3, 0.4, 0.5, 0.55, 0.6, 0.65, 0.7, 0.8))
_SOFT_NMS = [
    *_grid(dict(type='soft_nms', method='linear'), iou_threshold=(0.3, 0.4, 0.5, 0.6, 0.7)),
    *_grid(dict(type='soft_nms', method='gaussian'), sigma=(0.1, 0.3, 0.5, 0.8)),
]
# Poor proposals can outscore good ones in a box head, so NMS often does better with fewer.
_PROPOSALS = (300, 150, 75)
_CAPS = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_GAINS = dict(gamma=(1.0, 2.0, 4.0, 6.0), iou_floor=(0.0, 0.5))


def shipped_name(model: IDNet) -> str | None:
    """Of what the config and the checkpoint do as they are, unless that is the stock detector."""
    head, selection = model.head, model.head.settings.selection
    if selection.with_rin:
        return ('IDNet+' if head.rin.rescores else 'IDNet') if head.has_trained_rin else None
    return f'Your {selection.nms["type"]}' if selection.is_dpp else None


def baseline_settings(model: IDNet) -> list[Setting]:
    """The stock detector, the model as shipped, and the grids of the two rivals."""
    settings, shipped = model.head.settings, shipped_name(model)
    counts = [None, *(count for count in _PROPOSALS if count < (model.proposal_count or 0))]
    grids = ((NMS, _NMS), (SOFT_NMS, _SOFT_NMS))
    return [
        Setting(STOCK, settings.stock),
        *(
            Setting(method, Selection(nms), count)
            for method, grid in grids
            for count, nms in itertools.product(counts, grid)
        ),
        *([Setting(shipped, settings.selection)] if shipped else []),
    ]


def all_settings(model: IDNet, class_similarity: str | None = None) -> list[Setting]:
    """Every method that this checkpoint supports. The config's own selector seeds its grid."""
    head, configured = model.head, model.head.settings.selection.nms
    ldpp = dict(configured) if configured.get('type') == 'LDPP' else dict(type='LDPP')
    if class_similarity is not None:
        ldpp['class_similarity'] = class_similarity
    powers = dict(power=(2.0, 8.0)) if ldpp.get('class_similarity') is not None else {}
    gains = dict(report_gains=True, max_similarity=1.0)
    grids = {
        'LDPP': _grid({**ldpp, 'report_gains': False}, max_similarity=_CAPS[:4], **powers),
        'LDPP with gains': _grid({**ldpp, **gains}, **_GAINS),
    }
    settings = baseline_settings(model)
    if head.has_trained_rin:
        idpp = configured if configured.get('type') == 'IDPP' else dict(type='IDPP')
        if head.rin.rescores:
            settings += [Setting.of('Second look + Soft-NMS', nms, True) for nms in _SOFT_NMS]
        if idpp.get('report_gains', True):
            across = {0.0, idpp.get('across_classes', 0.0) * (head.class_count > 1)}
            grids['IDPP'] = _grid(idpp, **_GAINS, across_classes=tuple(sorted(across)))
        else:
            grids['IDPP'] = _grid(idpp, max_similarity=_CAPS)
            free = dict(gains, min_gain=0.0, quality_range=(0.0, 1.0))
            grids['IDPP with gains'] = _grid({**idpp, **free}, **_GAINS)
    return settings + [Setting.of(name, nms) for name, grid in grids.items() for nms in grid]
