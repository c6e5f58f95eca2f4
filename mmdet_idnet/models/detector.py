"""The detector: any stock one, which also passes early features on and can be held still."""

import contextlib
import enum
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from mmdet.models import SingleStageDetector, TwoStageDetector
from mmdet.models.detectors.single_stage_instance_seg import SingleStageInstanceSegmentor
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.utils import InstanceList
from torch import Tensor

from ..errors import InputError
from .composition import StockMixin
from .families import IDNetHead
from .features import STEM_STRIDE, Features, Shape, probe, shape_of
from .layout import ignores_layout, with_channels_last

_PLAIN_TRUNKS = (SingleStageDetector, TwoStageDetector, SingleStageInstanceSegmentor)


class Phase(enum.Enum):
    """What is being trained. The values are the names in the log."""

    DETECTOR = 'phase 1: the detector alone'
    SCORE_LOSS = 'phase 1: the detector with the score loss'
    RIN = 'phase 2: the RIN alone'


def has_plain_trunk(stock: Any) -> bool:
    """Whether a detector class's features are simply its neck's of its backbone's."""
    return any(stock.extract_feat is plain.extract_feat for plain in _PLAIN_TRUNKS)


def masks_follow_boxes(family: type[IDNetHead], model: Mapping) -> bool:
    """False where a mask, as CondInst's, comes from the candidate whatever becomes of its box."""
    return not family.makes_masks and not model.get('mask_head')


@MODELS.register_module()
class IDNet(StockMixin):
    """A stock detector around an `IDNetHead`. Stock parameters keep their names.

    Tools need only `candidates_of`, and the members of `head` that know no family.

    Args:
        stock: the class of the detector.
        with_stem: also ask the backbone for a stage of stride 4, if it returns none, for the RIN.
    """

    default_stock = 'FasterRCNN'
    phase: Phase | None = None  # set by TwoPhaseHook alone
    _suits_channels_last: bool | None = None  # until it has been tried

    def __init__(self, with_stem: bool = False, **parts: Any) -> None:
        super().__init__(**parts)
        heads = [module for module in self.children() if isinstance(module, IDNetHead)]
        if len(heads) != 1:
            raise InputError(
                "model.type='IDNet' needs roi_head.type='IDNetRoIHead', or else "
                "bbox_head.type='IDNetDenseHead'"
            )
        self._head_key = heads[0].key
        self._stem_first: bool = getattr(self.backbone, 'returns_stem', False)
        if self.head.rin_cfg is not None:
            if with_stem and not self._stem_first and has_plain_trunk(self.stock_class):
                self._ask_for_stem()
            self.shapes = self._measure()
            self.head.build_rin(self.shapes)
            if self.head.rin.has_partners and not masks_follow_boxes(type(self.head), parts):
                raise InputError(
                    f'{self._head_key}.rin.partners must be False: this detector makes a mask from '
                    "a candidate's own kernel, so a partner would repeat that candidate's mask"
                )

    @property
    def head(self) -> IDNetHead:
        return getattr(self, self._head_key)

    def _ask_for_stem(self) -> None:
        """CSP backbones, among others, return their early stages only if `out_indices` asks."""

        def first_stride() -> int | None:
            maps = probe(self, self.backbone)
            return shape_of(maps[0]).stride if isinstance(maps, list | tuple) else None

        wanted = getattr(self.backbone, 'out_indices', None)
        if not isinstance(wanted, list | tuple) or (first_stride() or 0) <= STEM_STRIDE:
            return
        for stage in reversed(range(min(wanted))):
            self.backbone.out_indices = (stage, *wanted)
            if first_stride() == STEM_STRIDE:
                self._stem_first = True
                return
        self.backbone.out_indices = wanted

    def _measure(self) -> Features[Shape]:
        """On a blank image, so that a new backbone needs no change to the RIN's config."""
        maps = probe(self, self.extract_feat)
        neck = self.head.declared_shapes() if maps is None else map(shape_of, maps)
        if maps is None and has_plain_trunk(self.stock_class):
            maps = probe(self, lambda image: Features((), *self._backbone_maps(image)))
        if maps is None:
            return Features(neck)
        stem = None if maps.stem is None else shape_of(maps.stem)
        return Features(neck, stem, map(shape_of, maps.backbone))

    def _backbone_maps(self, batch_inputs: Tensor) -> tuple[Tensor | None, Any]:
        maps = self.backbone(batch_inputs)
        return (maps[0], maps[1:]) if self._stem_first else (None, maps)

    def extract_feat(self, batch_inputs: Tensor) -> Features:
        if not has_plain_trunk(self.stock_class):
            return Features(super().extract_feat(batch_inputs))
        if self.head.takes_fast_path(batch_inputs) and not self.backbone.training:
            if self._suits_channels_last is None:
                self._suits_channels_last = ignores_layout(self._trunk, batch_inputs)
            if self._suits_channels_last:
                return with_channels_last(self._trunk, batch_inputs)
        return self._trunk(batch_inputs)

    def _trunk(self, batch_inputs: Tensor) -> Features:
        stem, maps = self._backbone_maps(batch_inputs)
        listed = tuple(maps) if isinstance(maps, list | tuple) else ()
        return Features(self.neck(maps) if self.with_neck else maps, stem, listed)

    def candidates(
        self, features: Features, samples: SampleList, score_thr: float | None = None
    ) -> InstanceList:
        """What the stock detector would hand to NMS, by default at its own `score_thr`."""
        score_thr = self.head.settings.score_thr if score_thr is None else score_thr
        return self.head.candidates(self, features, samples, score_thr)

    def candidates_of(self, batch: dict) -> tuple[Features, SampleList, InstanceList]:
        """The features, samples and candidates of a batch as a test data loader gives it."""
        data = self.data_preprocessor(batch, False)
        features, samples = self.extract_feat(data['inputs']), data['data_samples']
        return features, samples, self.candidates(features, samples)

    @property
    def proposal_count(self) -> int | None:
        """The most proposals an image, where each candidate's `rows` is its proposal's rank."""
        has_ranks = getattr(self, 'with_rpn', False) and self.head.rows_are_proposals
        return self.rpn_head.test_cfg.get('max_per_img') if has_ranks else None

    @contextlib.contextmanager
    def with_proposals(self, count: int | None) -> Iterator[None]:
        """For a while there are so many, unless it is None."""
        cfg = self.rpn_head.test_cfg if count else {}
        before, cfg['max_per_img'] = cfg.get('max_per_img'), count
        try:
            yield
        finally:
            cfg['max_per_img'] = before

    @property
    def rin_prefix(self) -> str:
        """Of the keys that this package adds to a checkpoint."""
        return f'{self._head_key}.rin.'

    def set_phase(self, phase: Phase) -> None:
        self.phase = phase
        self.head.with_score_loss = phase is Phase.SCORE_LOSS
        if self.head.rin is not None:
            # Training the detector also outdates a RIN that was trained on the earlier detector.
            self.head.rin.trained.fill_(phase is Phase.RIN)
        self.train(self.training)

    def train(self, mode: bool = True) -> 'IDNet':
        frozen = mode and self.phase is Phase.RIN  # BatchNorm's statistics stay as they are, too
        super().train(mode and not frozen)
        if frozen:
            self.head.rin.train()
            self.training = True
        return self

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict:
        if self.phase is None and self.head.rin is not None:
            raise InputError('Nothing would train the RIN: the config needs a TwoPhaseHook')
        if self.phase is not Phase.RIN:
            return super().loss(batch_inputs, batch_data_samples)
        with torch.no_grad():
            features = self.extract_feat(batch_inputs)
            candidates = self.candidates(features, batch_data_samples)
        return self.head.rin_loss(features, candidates, batch_data_samples)
