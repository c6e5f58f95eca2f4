"""A head's test settings, checked: which candidates the RIN sees, and how they are selected."""

import json
import math
from collections.abc import Mapping

import torch
from mmengine.structures import InstanceData
from torch import Tensor

from ..errors import InputError
from .post_processes import StockNMS, build_post_process, plain_settings, reject_unknown_keys

MAX_RIN_CANDIDATES = 50_000  # their crops take about 600 MB
MIN_DEFAULT_CANDIDATES = 1000
CANDIDATES_PER_OBJECT = 10  # about as many near copies as a detector makes of one object
# Of `max_candidates`, for a RIN that groups near copies. More looks add 0.1 AP at most.
_LOOKED_AT = 0.25
ADDED_KEYS = {
    'fast_cpu',
    'head_keys',
    'keep_stock_above',
    'max_candidates',
    'score_map',
    'stock_nms',
    'with_rin',
}
STOCK_KEYS = {'score_thr', 'max_per_img', 'nms', 'nms_pre', 'min_bbox_size', 'mask_thr_binary'}
_USUAL_NMS = dict(type='nms', iou_threshold=0.5)


class Selection:
    """A post-process, and whether it works on the RIN's candidates or on the detector's."""

    def __init__(self, nms: Mapping, with_rin: bool = False) -> None:
        self.nms = plain_settings(nms)
        self.post_process = build_post_process(self.nms)
        self.with_rin = with_rin or self.post_process.needs_embeddings
        self.key = json.dumps([self.nms, self.with_rin], sort_keys=True, default=repr)

    @property
    def is_dpp(self) -> bool:
        return not isinstance(self.post_process, StockNMS)

    @property
    def is_stock(self) -> bool:
        """Whether the detector would give the same results without this package."""
        return not self.is_dpp and not self.with_rin


class HeadSettings:
    """What `test_cfg` says to the head that detects. docs/settings.md explains each key."""

    def __init__(self, cfg: Mapping, where: str) -> None:
        reject_unknown_keys(cfg, {*STOCK_KEYS, *ADDED_KEYS, *cfg.get('head_keys', ())}, where)
        if cfg.get('nms') is None:
            raise InputError(f'{where} needs nms')
        self.selection = Selection(cfg['nms'], cfg.get('with_rin', False))
        if self.selection.with_rin and cfg.get('with_rin') is False:
            raise InputError(f"{where}.with_rin is False, but IDPP needs the RIN's output")
        usual = self.selection.nms if not self.selection.is_dpp else _USUAL_NMS
        self.stock = Selection(cfg.get('stock_nms', usual))
        if self.stock.is_dpp:
            raise InputError(f"{where}.stock_nms must be of type 'nms' or 'soft_nms'")
        self.score_thr: float = cfg.get('score_thr', 0.0)
        self.max_per_img: int = cfg.get('max_per_img', -1)
        self.score_map: bool = cfg.get('score_map', False)
        self.fast_cpu: bool = cfg.get('fast_cpu', False)
        self.keep_stock_above: float | None = cfg.get('keep_stock_above')

        wanted = CANDIDATES_PER_OBJECT * (self.max_per_img if self.max_per_img > 0 else 1000)
        default = min(max(wanted, MIN_DEFAULT_CANDIDATES), MAX_RIN_CANDIDATES)
        self.max_candidates: int = cfg.get('max_candidates', default)
        if not 0 < self.max_candidates <= MAX_RIN_CANDIDATES:
            raise InputError(
                f'{where}.max_candidates must be from 1 to {MAX_RIN_CANDIDATES:,}, '
                f'not {self.max_candidates:,}'
            )
        self.max_looks = math.ceil(_LOOKED_AT * self.max_candidates)

    def shortlist(self, candidates: InstanceData) -> InstanceData:
        """What the RIN gets."""
        if len(candidates) <= self.max_candidates:
            return candidates
        return candidates[self.best_rows(candidates, self.max_candidates)]

    def best_rows(self, candidates: InstanceData, count: int) -> Tensor:
        """Of the `count` best candidates, and of the stock detections beyond them."""
        (scores, rows), floor = candidates.scores.topk(count), self.keep_stock_above
        if floor is None or scores[-1] <= floor:
            return rows
        if len(candidates) > 2 * count:  # a look at the best may save one at them all
            if len(self._stock_detections(candidates, float(scores[-1]))) == self.max_per_img:
                return rows
        detected = self._stock_detections(candidates, floor)
        return torch.cat([rows, detected[~torch.isin(detected, rows)]])[:MAX_RIN_CANDIDATES]

    def _stock_detections(self, candidates: InstanceData, floor: float) -> Tensor:
        confident = (candidates.scores > floor).nonzero()[:, 0]
        kept, scores = self.stock.post_process(candidates[confident], self.max_per_img)
        return confident[kept[scores > floor]]
