"""What happens to candidates, in any family: the RIN, its loss, and the selection."""

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.utils import InstanceList
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ...console import notice
from ...errors import InputError
from ..candidates import NO_NMS, clipped, moved, rescaled, updated, upright
from ..class_similarity import ClassSimilarity
from ..composition import StockMixin
from ..features import Features, Shape
from ..losses.targets import Targets
from ..score_map import apply_table
from ..selection import ADDED_KEYS, HeadSettings, Selection

NO_LIMIT = 2**31 - 1  # as `max_per_img`: stock heads slice by it, where -1 would drop a row


class IDNetHead(StockMixin):
    """The head that detects, with a RIN and a choice of post-process.

    A family supplies the members down to `declared_shapes`, and a `predict` that hands its
    candidates to `detect`.

    Args:
        stock: the class of the detector's own head.
        rin: embeds the candidates, and may rescore and correct them.
        loss_rin: trains the RIN, in phase 2.
    """

    key: str  # of the head, in a detector and in its config
    settings_path: tuple[str, ...]  # of its test settings, in the detector's config
    test_cfg: Any  # the stock head's
    rows_are_proposals = False
    makes_masks = False  # from what each candidate carries, and not from its box

    @classmethod
    def serves(cls, stock_head: type) -> bool:
        return True

    def candidates(
        self, detector: nn.Module, features: Features, samples: SampleList, score_thr: float
    ) -> InstanceList:
        raise NotImplementedError

    @property
    def class_count(self) -> int:
        raise NotImplementedError

    @property
    def clips_boxes(self) -> bool:
        raise NotImplementedError

    def declared_shapes(self) -> list[Shape]:
        """The neck's maps as the head's settings describe them, for when they cannot be run."""
        raise NotImplementedError

    def __init__(self, rin: dict | None = None, loss_rin: dict | None = None, **stock: Any) -> None:
        super().__init__(**stock)
        if (rin is None) != (loss_rin is None):
            raise InputError(f'{self.key}.rin and {self.key}.loss_rin go together: set both')
        self.rin_cfg = rin
        self.rin: Any = None  # until the detector knows its feature maps
        self.loss_rin: Any = loss_rin and MODELS.build(loss_rin)
        self.loss_score: Any = None  # an extra loss for phase 1, in a family that has one
        self.with_score_loss = True
        self._parsed: tuple[Mapping, HeadSettings] | None = None
        self._warned = False
        for table in self.class_tables():
            table.check_count(self.class_count)

    def build_rin(self, shapes: Features[Shape]) -> None:
        known = dict(shapes=shapes, num_classes=self.class_count)
        self.rin = MODELS.build(dict(self.rin_cfg or {}), default_args=known)

    def init_weights(self) -> None:
        """A stock head initialises every layer below it, so the RIN steps aside."""
        rin, self.rin = self.rin, None
        try:
            super().init_weights()
        finally:
            self.rin = rin
        if rin is not None:
            rin.init_weights()

    @property
    def settings(self) -> HeadSettings:
        """What `test_cfg` says now: users edit it on a built model, as on a stock one."""
        if self._parsed is None or self._parsed[0] != self.test_cfg:
            where = '.'.join(self.settings_path)
            settings = HeadSettings(self.test_cfg or {}, where)
            if self.rin_cfg is None and settings.selection.with_rin:
                raise InputError(f'{where} needs a RIN, but {self.key}.rin is None')
            self._parsed = copy.deepcopy(self.test_cfg), settings
        return self._parsed[1]

    @contextlib.contextmanager
    def edited(self, **settings: Any) -> Iterator[None]:
        """These keys of `test_cfg` are replaced for a while."""
        before = self.test_cfg
        self.test_cfg = ConfigDict({**before, **settings})
        try:
            yield
        finally:
            self.test_cfg = before

    @property
    def has_trained_rin(self) -> bool:
        return self.rin is not None and self.rin.is_trained

    def takes_fast_path(self, inputs: Tensor) -> bool:
        """Whether the detector may run in ways that are faster on a CPU, and that round otherwise.

        It never does for its own NMS, whose results stay those of the stock detector to the bit.
        """
        if not inputs.is_cpu or torch.is_grad_enabled() or torch.jit.is_tracing():
            return False
        asked = self.settings.fast_cpu and self.settings.selection.with_rin
        return self.has_trained_rin and (asked or self.rin.training)

    def class_tables(self) -> list[ClassSimilarity]:
        parts = (self.loss_score, self.settings.selection.post_process)
        return [part.class_similarity for part in parts if hasattr(part, 'class_similarity')]

    def unsuppressed_cfg(self, score_thr: float) -> ConfigDict:
        """Test settings under which stock code keeps every candidate."""
        stock = {key: value for key, value in self.test_cfg.items() if key not in ADDED_KEYS}
        return ConfigDict({**stock, 'nms': NO_NMS, 'max_per_img': NO_LIMIT, 'score_thr': score_thr})

    def _gathered(self, candidates: InstanceList) -> InstanceList:
        """What the RIN looks at. It is chosen on the CPU, where a branch costs no transfer."""
        settings = self.settings
        shortlists = map(settings.shortlist, moved(candidates, 'cpu'))
        return [
            self.rin.gather(updated(image, bboxes=upright(image.bboxes)), settings)
            for image in shortlists
        ]

    def look(
        self, features: Features, candidates: InstanceList, metas: Sequence[dict]
    ) -> InstanceList:
        """The RIN's view of each image's shortlist, on the CPU, clipped if the stock head clips."""
        if not isinstance(features, Features):
            raise InputError(f"A RIN needs model.type='IDNet' to hand its features to {self.key}")
        chosen = moved(self._gathered(candidates), features[0].device)
        seen = moved(self.rin(features, chosen, [meta['img_shape'] for meta in metas]), 'cpu')
        seen = list(map(self.rin.spread, seen))
        if not self.clips_boxes:
            return seen
        return [clipped(image, meta['img_shape']) for image, meta in zip(seen, metas)]

    def rin_loss(self, features: Features, candidates: InstanceList, samples: SampleList) -> dict:
        """Phase 2: the RIN's losses, as means over the images."""
        targets = Targets.on_host(samples)
        chosen = list(map(self.loss_rin.sample, self._gathered(candidates), targets))
        shapes = [sample.img_shape for sample in samples]
        outputs = self.rin.for_loss(features, moved(chosen, features[0].device), shapes)
        return self.loss_rin(outputs, targets, self.settings.max_per_img)

    def select(self, candidates: InstanceData, selection: Selection) -> InstanceData:
        """One image's detections, best first, with the `rows` of their candidates."""
        settings = self.settings
        indices, scores = selection.post_process(candidates, settings.max_per_img)
        if settings.score_map and not selection.is_stock and self.has_score_map:
            table = self.rin.score_map.table(selection, settings.max_per_img).to(scores.device)
            scores = apply_table(table, scores, candidates.labels[indices])
            scores, order = scores.sort(descending=True, stable=True)
            kept = scores > settings.score_thr
            indices, scores = indices[order[kept]], scores[kept]
        fields = {name: candidates[name][indices] for name in ('bboxes', 'labels', 'rows')}
        return InstanceData(scores=scores, **fields)

    @property
    def has_score_map(self) -> bool:
        return self.rin is not None and self.rin.score_map.is_fitted

    @property
    def count_threshold(self) -> float | None:
        """The score from which the validation images were counted best, if it was found."""
        mapped = self.has_score_map and self.settings.score_map
        is_ours = mapped and self.settings.selection.with_rin
        return self.rin.score_map.count_threshold if is_ours else None

    def detect(
        self, features: Features, candidates: InstanceList, metas: Sequence[dict], rescale: bool
    ) -> InstanceList:
        settings = self.settings
        selection, device = settings.selection, candidates[0].scores.device
        if selection.with_rin and (self.rin is None or self.has_trained_rin):
            candidates = self.look(features, candidates, metas)
        elif selection.with_rin:
            self._warn_untrained()
            selection = settings.stock
        if selection.is_dpp:
            candidates = moved(candidates, 'cpu')
        if rescale:
            candidates = list(map(rescaled, candidates, metas))
        return moved([self.select(image, selection) for image in candidates], device)

    def _warn_untrained(self) -> None:
        if not self._warned:
            self._warned = True
            notice(
                'The RIN is untrained (phase 1, or a stock checkpoint), so these results are '
                "the detector's own, with its NMS. Phase 2 or `mmdet-idnet retrofit` trains it."
            )


def as_results(picks: InstanceData, unsuppressed: InstanceData | None = None) -> InstanceData:
    """Picks in a stock head's form. Whatever else it gave with each candidate comes along."""
    carried = InstanceData() if unsuppressed is None else unsuppressed[picks.rows]
    return updated(carried, bboxes=picks.bboxes, scores=picks.scores, labels=picks.labels)
