"""The detector: a Faster R-CNN that passes early features on, and can hold W_c still."""

import enum
import math
from typing import Any

import torch
from mmdet.models import FasterRCNN
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.utils import InstanceList
from torch import Tensor, nn

from ..errors import InputError
from .roi_head import IDNetRoIHead
from .structures import Features, Shape

_PROBE = 128


class Phase(enum.Enum):
    """What is being trained. The values are the names in the log."""

    DETECTOR = 'phase 1: the detector alone'
    SCORE_LOSS = 'phase 1: the detector with the score loss'
    RIN = 'phase 2: the RIN alone'


@MODELS.register_module()
class IDNet(FasterRCNN):
    """Faster R-CNN around an `IDNetRoIHead`. Stock parameters keep their names."""

    phase: Phase | None = None  # set by TwoPhaseHook alone

    def __init__(self, **parts: Any) -> None:
        super().__init__(**parts)
        if not isinstance(self.roi_head, IDNetRoIHead):
            raise InputError("model.type='IDNet' needs roi_head.type='IDNetRoIHead'")
        if self.roi_head.rin_cfg is not None:
            self.roi_head.build_rin(self._feature_shapes())

    @torch.no_grad()
    def _feature_shapes(self) -> Features[Shape]:
        """Measured on a blank image, so that a new backbone needs no change to the RIN's config."""
        channels = next(m.in_channels for m in self.backbone.modules() if isinstance(m, nn.Conv2d))
        maps = self.eval().features(torch.zeros(1, channels, _PROBE, _PROBE))
        self.train()

        def shape(own: Tensor) -> Shape:
            return Shape(own.shape[1], 2 ** round(math.log2(_PROBE / own.shape[-1])))

        stem = None if maps.stem is None else shape(maps.stem)
        return Features(stem, tuple(map(shape, maps.backbone)), tuple(map(shape, maps.neck)))

    def set_phase(self, phase: Phase) -> None:
        self.phase = phase
        self.roi_head.with_score_loss = phase is Phase.SCORE_LOSS
        if self.roi_head.rin is not None:
            # Training W_c also outdates a RIN that was trained on the earlier W_c.
            self.roi_head.rin.trained.fill_(phase is Phase.RIN)
        self.train(self.training)

    def train(self, mode: bool = True) -> 'IDNet':
        if mode and self.phase is Phase.RIN:  # W_c's BatchNorm statistics stay as they are
            super().train(False)
            self.roi_head.rin.train()
            self.training = True
            return self
        return super().train(mode)

    def features(self, batch_inputs: Tensor) -> Features:
        maps, stem = tuple(self.backbone(batch_inputs)), None
        if getattr(self.backbone, 'returns_stem', False):
            stem, maps = maps[0], maps[1:]
        return Features(stem, maps, tuple(self.neck(maps)) if self.with_neck else maps)

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        return self.features(batch_inputs).neck

    def proposals(self, features: Features, samples: SampleList) -> InstanceList:
        if samples[0].get('proposals') is not None:
            return [sample.proposals for sample in samples]
        return self.rpn_head.predict(features.neck, samples, rescale=False)

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict:
        if self.phase is None and self.roi_head.rin is not None:
            raise RuntimeError('Nothing would train the RIN: the config needs a TwoPhaseHook')
        if self.phase is not Phase.RIN:
            return super().loss(batch_inputs, batch_data_samples)
        with torch.no_grad():
            features = self.features(batch_inputs)
            proposals = self.proposals(features, batch_data_samples)
            candidates = self.roi_head.candidates(features, proposals, batch_data_samples)
        return self.roi_head.rin_loss(features, candidates, batch_data_samples)

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True
    ) -> SampleList:
        features = self.features(batch_inputs)
        proposals = self.proposals(features, batch_data_samples)
        results = self.roi_head.detect(features, proposals, batch_data_samples, rescale)
        return self.add_pred_to_datasample(batch_data_samples, results)
