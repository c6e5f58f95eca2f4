"""The post-processes that a comparison tunes, each with its grid of settings."""

import itertools
from typing import NamedTuple

from ..models import IDNetRoIHead
from ..models.post_processes import PostProcess, build_post_process

AS_CONFIGURED, NMS, SOFT_NMS = 'As configured', 'NMS', 'Soft-NMS'


class Setting(NamedTuple):
    method: str
    nms: dict  # the value of test_cfg.rcnn.nms
    with_rin: bool
    post_process: PostProcess

    @classmethod
    def of(cls, method: str, nms: dict, with_rin: bool = False) -> 'Setting':
        nms = {key: value for key, value in nms.items() if key != '_scope_'}
        post_process = build_post_process(nms)
        return cls(method, nms, with_rin or post_process.needs_embeddings, post_process)

    @property
    def is_dpp(self) -> bool:
        return self.nms.get('type', 'nms') not in ('nms', 'soft_nms')

    def test_cfg(self) -> str:
        """The line to paste into a config."""
        nms = ', '.join(f'{key}={value!r}' for key, value in self.nms.items())
        with_rin = ', with_rin=True' if self.with_rin and not self.is_dpp else ''
        return f'model = dict(test_cfg=dict(rcnn=dict(nms=dict(_delete_=True, {nms}){with_rin})))'


def _grid(base: dict, **axes: tuple) -> list[dict]:
    return [{**base, **dict(zip(axes, values))} for values in itertools.product(*axes.values())]


_NMS = _grid(dict(type='nms'), iou_threshold=(0.3, 0.4, 0.5, 0.55, 0.6, 0.65, 0.7, 0.8))
_SOFT_NMS = [
    *_grid(dict(type='soft_nms', method='linear'), iou_threshold=(0.3, 0.4, 0.5, 0.6, 0.7)),
    *_grid(dict(type='soft_nms', method='gaussian'), sigma=(0.1, 0.3, 0.5, 0.8)),
]
_CAPS = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_GAINS = dict(gamma=(1.0, 2.0, 4.0, 6.0), iou_floor=(0.0, 0.5))


def has_trained_rin(head: IDNetRoIHead) -> bool:
    return head.rin is not None and bool(head.rin.trained)


def baseline_settings(head: IDNetRoIHead) -> list[Setting]:
    """What the config does now, if its RIN is trained or not needed, and the NMS grids."""
    usable = has_trained_rin(head) or not head.selects_with_rin
    own = Setting.of(AS_CONFIGURED, head.test_cfg['nms'], head.selects_with_rin)
    return [
        *([own] if usable else []),
        *(Setting.of(NMS, nms) for nms in _NMS),
        *(Setting.of(SOFT_NMS, nms) for nms in _SOFT_NMS),
    ]


def all_settings(head: IDNetRoIHead, class_similarity: str | None = None) -> list[Setting]:
    """Every method that this checkpoint supports. The config's own selector seeds its grid."""
    own = dict(head.test_cfg['nms'])
    ldpp = dict(own) if own.get('type') == 'LDPP' else dict(type='LDPP')
    if class_similarity is not None:
        ldpp['class_similarity'] = class_similarity
    powers = dict(power=(2.0, 8.0)) if ldpp.get('class_similarity') is not None else {}
    gains = dict(report_gains=True, max_similarity=1.0)
    grids = {
        'LDPP': _grid({**ldpp, 'report_gains': False}, max_similarity=_CAPS[:4], **powers),
        'LDPP with gains': _grid({**ldpp, **gains}, **_GAINS),
    }
    settings = baseline_settings(head)
    if has_trained_rin(head):
        idpp = own if own.get('type') == 'IDPP' else dict(type='IDPP')
        if head.rin.rescores:
            settings += [Setting.of('Second look + Soft-NMS', nms, True) for nms in _SOFT_NMS]
        if idpp.get('report_gains', True):
            across = {0.0, idpp.get('across_classes', 0.0) * (head.bbox_head.num_classes > 1)}
            grids['IDPP'] = _grid(idpp, **_GAINS, across_classes=tuple(sorted(across)))
        else:
            grids['IDPP'] = _grid(idpp, max_similarity=_CAPS)
            free = dict(gains, min_gain=0.0, quality_range=(0.0, 1.0))
            grids['IDPP with gains'] = _grid({**idpp, **free}, **_GAINS)
    return settings + [Setting.of(name, nms) for name, grid in grids.items() for nms in grid]
