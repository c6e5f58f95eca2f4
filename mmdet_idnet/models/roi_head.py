"""The RoI head that joins the box head, the RIN, their losses and a post-process."""

import logging
from collections.abc import Mapping
from typing import Any

import torch
from mmdet.models.roi_heads import StandardRoIHead
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox2roi
from mmdet.utils import InstanceList
from mmengine.logging import print_log
from mmengine.structures import InstanceData
from torch import Tensor

from ..errors import InputError
from .candidates import (
    best_candidates,
    box_head_outputs,
    clipped,
    per_class,
    rescaled,
    select,
    to_candidates,
)
from .class_similarity import ClassSimilarity
from .losses.truth import Truth
from .post_processes import PostProcess, build_post_process, reject_unknown_keys
from .structures import Features, Shape

MAX_RIN_CANDIDATES = 50_000
_TEST_KEYS = {'score_thr', 'max_per_img', 'nms', 'with_rin', 'max_candidates'}
_FALLBACK = dict(type='nms', iou_threshold=0.5)


@MODELS.register_module()
class IDNetRoIHead(StandardRoIHead):
    """A stock RoI head with a RIN and a choice of post-process.

    Args:
        rin: embeds the candidates, and may rescore and correct them.
        loss_rin: trains the RIN, in phase 2.
        loss_score: an extra loss on the box head's scores, in phase 1.
    """

    def __init__(
        self,
        rin: dict | None = None,
        loss_rin: dict | None = None,
        loss_score: dict | None = None,
        **stock: Any,
    ) -> None:
        super().__init__(**stock)
        if self.with_mask:
            raise InputError('IDNetRoIHead does not support a mask head')
        if (rin is None) != (loss_rin is None):
            raise InputError('roi_head.rin and roi_head.loss_rin go together: set both or neither')
        self.rin_cfg = rin
        self.rin: Any = None  # until the detector knows its feature maps
        self.loss_rin: Any = loss_rin and MODELS.build(loss_rin)
        self.loss_score: Any = loss_score and MODELS.build(loss_score)
        self.with_score_loss = True
        self._built: tuple[Mapping, PostProcess] | None = None
        self._warned = False
        for table in self.class_tables():
            table.check_count(self.bbox_head.num_classes)

    def build_rin(self, shapes: Features[Shape]) -> None:
        known = dict(shapes=shapes, num_classes=self.bbox_head.num_classes)
        self.rin = MODELS.build(self.rin_cfg, default_args=known)

    @property
    def post_process(self) -> PostProcess:
        """The one that `test_cfg` names now: users edit it on a built model, as on a stock one."""
        if self._built is None or self._built[0] != self.test_cfg:
            self._check_test_cfg()
            settings = dict(self.test_cfg, nms=dict(self.test_cfg['nms']))
            post_process = build_post_process(settings['nms'])
            if self.rin_cfg is None and (post_process.needs_embeddings or settings.get('with_rin')):
                raise InputError('test_cfg.rcnn needs a RIN, but roi_head.rin is None')
            if post_process.needs_embeddings and settings.get('with_rin') is False:
                raise InputError("test_cfg.rcnn.with_rin is False, but IDPP needs the RIN's output")
            self._built = settings, post_process
        return self._built[1]

    def _check_test_cfg(self) -> None:
        reject_unknown_keys(self.test_cfg, _TEST_KEYS, 'test_cfg.rcnn')
        for key in ('score_thr', 'max_per_img', 'nms'):
            if self.test_cfg.get(key) is None:
                raise InputError(f'test_cfg.rcnn needs {key}')
        if not 0 < self.max_candidates <= MAX_RIN_CANDIDATES:
            raise InputError(
                f'test_cfg.rcnn.max_candidates must be from 1 to {MAX_RIN_CANDIDATES:,}, '
                f'not {self.max_candidates:,}'
            )

    @property
    def max_candidates(self) -> int:
        """How many of an image's best candidates the RIN looks at: ten a detection by default."""
        picks = self.test_cfg['max_per_img']
        default = min(max(10 * picks, 1000), MAX_RIN_CANDIDATES) if picks > 0 else 10_000
        return self.test_cfg.get('max_candidates', default)

    @property
    def selects_with_rin(self) -> bool:
        return self.post_process.needs_embeddings or self.test_cfg.get('with_rin', False)

    def class_tables(self) -> list[ClassSimilarity]:
        parts = (self.loss_score, self.post_process)
        return [part.class_similarity for part in parts if hasattr(part, 'class_similarity')]

    def loss(
        self, x: tuple[Tensor, ...], rpn_results_list: InstanceList, batch_data_samples: SampleList
    ) -> dict:
        """Phase 1: the stock losses, and the score loss on the same sampled RoIs."""
        if self.loss_score is None or not self.with_score_loss:
            return super().loss(x, rpn_results_list, batch_data_samples)
        draws = []
        for index, (proposals, sample) in enumerate(zip(rpn_results_list, batch_data_samples)):
            rois, truth = InstanceData(priors=proposals.bboxes), sample.gt_instances
            assigned = self.bbox_assigner.assign(rois, truth, sample.get('ignored_instances'))
            maps = [level[index, None] for level in x]
            draws.append(self.bbox_sampler.sample(assigned, rois, truth, feats=maps))
        results = self.bbox_loss(x, draws)

        sizes = [len(draw.priors) for draw in draws]
        logits = results['cls_score'].float().split(sizes)
        outputs = self.bbox_head.predict_by_feat(
            bbox2roi([draw.priors for draw in draws]).split(sizes),
            logits,
            results['bbox_pred'].detach().float().split(sizes),
            [sample.metainfo for sample in batch_data_samples],
        )
        total = results['cls_score'].float().sum() * 0
        for output, own, draw, sample in zip(outputs, logits, draws, batch_data_samples):
            rois = per_class(output, draw.priors, self.bbox_head.num_classes)
            rois.logits = own
            total = total + self.loss_score(rois, Truth.of(sample))
        return {**results['loss_bbox'], self.loss_score.log_name: total / len(draws)}

    def candidates(
        self, features: Features, proposals: InstanceList, samples: SampleList
    ) -> InstanceList:
        metas = [sample.metainfo for sample in samples]
        outputs = box_head_outputs(self, features.neck, proposals, metas)
        return [to_candidates(output, self.test_cfg['score_thr']) for output in outputs]

    def _run_rin(
        self, features: Features, candidates: InstanceList, samples: SampleList
    ) -> InstanceList:
        best = [best_candidates(own, self.max_candidates) for own in candidates]
        return self.rin(features, best, [sample.img_shape for sample in samples])

    def look(
        self, features: Features, candidates: InstanceList, samples: SampleList
    ) -> InstanceList:
        """The RIN's view of each image's best candidates, clipped if the box head clips."""
        seen = self._run_rin(features, candidates, samples)
        if not getattr(self.bbox_head.bbox_coder, 'clip_border', True):
            return seen
        return [clipped(own, sample.img_shape) for own, sample in zip(seen, samples)]

    def rin_loss(self, features: Features, candidates: InstanceList, samples: SampleList) -> dict:
        """Phase 2: the RIN's losses, as means over the images."""
        truths = [Truth.of(sample) for sample in samples]
        chosen = [self.loss_rin.sample(own, truth) for own, truth in zip(candidates, truths)]
        per_image = [
            self.loss_rin(own, truth, self.test_cfg['max_per_img'])
            for own, truth in zip(self._run_rin(features, chosen, samples), truths)
        ]
        return {key: torch.stack([own[key] for own in per_image]).mean() for key in per_image[0]}

    def detect(
        self, features: Features, proposals: InstanceList, samples: SampleList, rescale: bool
    ) -> InstanceList:
        post_process = self.post_process
        candidates = self.candidates(features, proposals, samples)
        if self.selects_with_rin and self.rin.trained:
            candidates = self.look(features, candidates, samples)
        elif self.selects_with_rin:
            self._warn_untrained()
            post_process = build_post_process(_FALLBACK)
        if rescale:
            candidates = [rescaled(own, s.metainfo) for own, s in zip(candidates, samples)]
        return [select(own, post_process, self.test_cfg['max_per_img']) for own in candidates]

    def predict(
        self,
        x: tuple[Tensor, ...],
        rpn_results_list: InstanceList,
        batch_data_samples: SampleList,
        rescale: bool = False,
    ) -> InstanceList:
        """For a stock detector around this head, which passes the neck's output alone."""
        if self.rin_cfg is not None:
            raise RuntimeError("A RoI head with a RIN needs model.type='IDNet'")
        return self.detect(Features(None, (), x), rpn_results_list, batch_data_samples, rescale)

    def _warn_untrained(self) -> None:
        if not self._warned:
            self._warned = True
            print_log(
                'The RIN is untrained (phase 1, or a stock checkpoint), so these results are '
                "the detector's own with NMS 0.5. Phase 2 or `mmdet-idnet retrofit` trains it.",
                'current',
                logging.WARNING,
            )
