"""Post-processes: from one image's candidates to its detections.

The `nms` of a test_cfg names one. Each is called as `post_process(candidates, max_num)` and returns
indices and scores, best first.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import mmcv.ops
import torch
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor

from ..dpp import Selector, class_kernel, product_kernel, sum_kernel
from ..errors import InputError, blaming
from .candidates import upright
from .class_similarity import ClassSimilarity


class PostProcess(Protocol):
    needs_embeddings: bool

    def __call__(self, candidates: InstanceData, max_num: int) -> tuple[Tensor, Tensor]: ...


class StockNMS:
    """mmcv's NMS or Soft-NMS, called as a stock box head calls it."""

    needs_embeddings = False

    def __init__(self, cfg: dict) -> None:
        self.cfg = cfg

    def __call__(self, candidates: InstanceData, max_num: int) -> tuple[Tensor, Tensor]:
        if not len(candidates):
            return candidates.labels, candidates.scores
        kept, indices = mmcv.ops.batched_nms(
            candidates.bboxes, candidates.scores, candidates.labels, self.cfg
        )
        # Gaussian Soft-NMS takes the IoU of two boxes with no area as 0 / 0. They hold no object.
        scored, stop = ~kept[:, -1].isnan(), max_num if max_num > 0 else None
        return indices[scored][:stop], kept[scored, -1][:stop]


class _DPP:
    selector: Selector

    @property
    def needs_embeddings(self) -> bool:
        return self.selector.kernel.needs_embeddings

    def __call__(self, candidates: InstanceData, max_num: int) -> tuple[Tensor, Tensor]:
        return self.selector(
            upright(candidates.bboxes),
            candidates.scores,
            candidates.labels,
            candidates.get('embeddings'),
            max_num if max_num > 0 else -1,
        )


@MODELS.register_module()
class IDPP(_DPP):
    """Instance-aware DPP inference, Algorithm 1. See `dpp.Kernel` and `dpp.Selector`.

    Args:
        identity_weight: lambda of the paper's sum kernel. None selects the product kernel.
    """

    def __init__(
        self,
        identity_weight: float | None = None,
        across_classes: float = 0.0,
        iou_floor: float = 0.0,
        gamma: float = Selector.gamma,
        min_gain: float = Selector.min_gain,
        max_similarity: float = Selector.max_similarity,
        quality_range: Sequence[float] = Selector.quality_range,
        report_gains: bool = Selector.report_gains,
    ) -> None:
        if identity_weight is None:
            kernel = product_kernel(across_classes, iou_floor)
        else:
            kernel = sum_kernel(identity_weight, across_classes, iou_floor)
        low, high = quality_range
        self.selector = Selector(kernel, gamma, min_gain, max_similarity, (low, high), report_gains)


def _class_ranks(candidates: InstanceData) -> Tensor:
    """(N,) 0 for the best class of a RoI, 1 for its second, and so on.

    Where no two candidates share a row, as in a dense head's, one position's share a box.
    """
    rows, sources = candidates.rows.unique(return_inverse=True)
    if len(rows) == len(candidates) > 0:
        sources = candidates.bboxes.unique(dim=0, return_inverse=True)[1]
    # Sorted by source and then by score, a rank is the distance from the source's first entry.
    order = candidates.scores.argsort(descending=True)
    order = order[sources[order].argsort(stable=True)]
    grouped, ranks = sources[order], torch.empty_like(sources)
    ranks[order] = torch.arange(len(order)).to(order) - torch.searchsorted(grouped, grouped)
    return ranks


@MODELS.register_module()
class LDPP(_DPP):
    """LDDP's inference: the same selection across classes, on IoU * class similarity.

    Args:
        class_similarity: see `ClassSimilarity`. None treats different classes as unrelated.
        power: the class similarity is raised to it.
        top_classes: only so many classes of each RoI take part.
    """

    def __init__(
        self,
        class_similarity: str | Sequence | None = None,
        power: float = 4.0,
        top_classes: int = 5,
        iou_floor: float = 0.0,
        gamma: float = Selector.gamma,
        max_similarity: float = 0.6,
        report_gains: bool = False,
    ) -> None:
        self.class_similarity = ClassSimilarity(class_similarity)
        self.top_classes = top_classes
        self.selector = Selector(
            class_kernel(self.class_similarity.raised_to(power), iou_floor),
            gamma,
            max_similarity=max_similarity,
            report_gains=report_gains,
        )

    def __call__(self, candidates: InstanceData, max_num: int) -> tuple[Tensor, Tensor]:
        if (candidates.labels < self.top_classes).all():  # no RoI can have more
            return super().__call__(candidates, max_num)
        leading = _class_ranks(candidates) < self.top_classes
        indices, scores = super().__call__(candidates[leading], max_num)
        return leading.nonzero()[indices, 0], scores


def reject_unknown_keys(cfg: Mapping, known: set[str], where: str) -> None:
    unknown = sorted(set(cfg) - known - {'_scope_'})
    if unknown:
        raise InputError(
            f'{where} has no setting {", ".join(map(repr, unknown))}; it takes '
            f'{", ".join(sorted(known))}. To drop inherited keys, add _delete_=True.'
        )


def _parameters(function: Callable) -> set[str]:
    return set(inspect.signature(function).parameters)


def plain_settings(cfg: Mapping) -> dict:
    """A post-process's config with its `type` as a name: a pure-Python config holds the object."""
    settings = {key: value for key, value in cfg.items() if key not in ('_scope_', '_delete_')}
    name = getattr(settings.get('type'), '__name__', '')
    if name and settings['type'] in (getattr(mmcv.ops, name, None), MODELS.get(name)):
        settings['type'] = name
    return settings


def build_post_process(cfg: Mapping) -> PostProcess:
    settings = plain_settings(cfg)
    name = settings.get('type', 'nms')
    where = f'The nms of type {name!r}'
    if name in ('nms', 'soft_nms'):
        known = _parameters(getattr(mmcv.ops, name)) - {'boxes', 'scores'}
        reject_unknown_keys(settings, known | {'type', 'class_agnostic', 'split_thr'}, where)
        if name == 'nms' and 'iou_threshold' not in settings:
            raise InputError(f'{where} needs an iou_threshold')
        return StockNMS(settings)
    component = MODELS.get(name) if isinstance(name, str) else name
    if component is None or not hasattr(component, 'needs_embeddings'):
        raise InputError(f"{where} is unknown: choose 'IDPP', 'LDPP', 'nms' or 'soft_nms'")
    reject_unknown_keys(settings, _parameters(component) | {'type'}, where)
    del settings['type']
    with blaming(where):
        return component(**settings)
