"""RoI heads, which score proposals: Faster, Mask and Cascade R-CNN, HTC and the like."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from mmdet.models.roi_heads import BBoxHead, StandardRoIHead
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.utils import InstanceList
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ...errors import InputError
from ..candidates import from_unsuppressed
from ..features import Features, Shape
from ..losses.phase_one import by_class, losses_with_score_loss
from ..pooling import with_quick_pooling
from .base import IDNetHead, as_results


def roi_candidates(outputs: InstanceData, score_thr: float) -> InstanceData:
    """The (RoI, class) pairs over `score_thr`, in the order that a stock head gives to NMS."""
    rois, labels = torch.nonzero(outputs.scores[:, :-1] > score_thr, as_tuple=True)
    return InstanceData(
        bboxes=outputs.bboxes[rois, labels],
        scores=outputs.scores[rois, labels],
        labels=labels,
        priors=outputs.priors[rois],
        foreground=1 - outputs.scores[rois, -1],
        rows=rois,
    )


@MODELS.register_module()
class IDNetRoIHead(IDNetHead):
    """Runs the stock head's own `predict`, and takes the place of its last box head's NMS.

    Whatever follows there, such as masks, is then made from the selected boxes.

    Args:
        loss_score: an extra loss on the box head's scores, in phase 1.
    """

    key, settings_path = 'roi_head', ('test_cfg', 'rcnn')
    default_stock = 'StandardRoIHead'

    def __init__(self, loss_score: dict | None = None, **settings: Any) -> None:
        super().__init__(**settings)
        if loss_score:
            if self.stock_class.loss is not StandardRoIHead.loss or not self._scores_every_class:
                raise InputError(
                    f"roi_head.loss_score needs Faster R-CNN's own training and scores, which "
                    f'{self.stock_class.__name__} with {type(self._last).__name__} does not have'
                )
            self.loss_score = MODELS.build(loss_score)
            for table in self.class_tables():
                table.check_count(self.class_count)

    @property
    def _stages(self) -> list[Any]:
        is_cascade = isinstance(self.bbox_head, nn.ModuleList)
        return list(self.bbox_head) if is_cascade else [self.bbox_head]

    @property
    def _last(self) -> Any:
        return self._stages[-1]

    @property
    def _scores_every_class(self) -> bool:
        """Whether its scores by RoI and class are final. SABL, for one, rescores inside NMS."""
        steps = ('predict_by_feat', '_predict_by_feat_single')
        return all(getattr(type(self._last), s, None) is getattr(BBoxHead, s) for s in steps)

    @property
    def rows_are_proposals(self) -> bool:  # type: ignore[override]
        return self._scores_every_class

    @property
    def class_count(self) -> int:
        return self._last.num_classes

    @property
    def clips_boxes(self) -> bool:
        return getattr(self._last.bbox_coder, 'clip_border', True)

    def declared_shapes(self) -> list[Shape]:
        extractor = self.bbox_roi_extractor
        extractor = extractor[0] if isinstance(extractor, nn.ModuleList) else extractor
        return [Shape(extractor.out_channels, stride) for stride in extractor.featmap_strides]

    def _predict_with(
        self,
        choose: Callable[[InstanceList, bool], InstanceList],
        score_thr: float,
        features: Features,
        *arguments: Any,
    ) -> InstanceList:
        """The stock `predict`, with `choose(candidates, rescale)` in place of NMS."""
        cfg, last = self.unsuppressed_cfg(score_thr), self._last

        def in_place_of_nms(
            rois: Sequence[Tensor],
            cls_scores: Sequence[Tensor],
            bbox_preds: Sequence[Tensor],
            batch_img_metas: list[dict],
            rcnn_test_cfg: object = None,
            rescale: bool = False,
        ) -> InstanceList:
            outputs = (rois, cls_scores, bbox_preds, batch_img_metas)
            if not self._scores_every_class:
                results = last.predict_by_feat(*outputs, rcnn_test_cfg=cfg, rescale=False)
                picks = choose(list(map(from_unsuppressed, results)), rescale)
                return list(map(as_results, picks, results))
            candidates = [
                roi_candidates(by_class(image, image_rois[:, 1:], self.class_count), score_thr)
                for image, image_rois in zip(last.predict_by_feat(*outputs), rois)
            ]
            return list(map(as_results, choose(candidates, rescale)))

        stand_in = copy.copy(last)
        stand_in.predict_by_feat = in_place_of_nms
        stages = stand_in if self.bbox_head is last else [*self._stages[:-1], stand_in]
        view = self.stock_view(test_cfg=cfg, bbox_head=stages)
        if self.takes_fast_path(features[0]):
            vars(view).update(bbox_roi_extractor=with_quick_pooling(self.bbox_roi_extractor))
        return view.predict(features, *arguments)

    def candidates(
        self, detector: nn.Module, features: Features, samples: SampleList, score_thr: float
    ) -> InstanceList:
        if samples[0].get('proposals') is None:
            proposals = detector.rpn_head.predict(features, samples, rescale=False)
        else:
            proposals = [sample.proposals for sample in samples]
        # With no proposals at all, the stock head never asks its box head.
        nothing = features[0].new_zeros(0, 4)
        empty = InstanceData(bboxes=nothing, scores=nothing[:, 0], labels=nothing[:, 0])
        found = [from_unsuppressed(empty)] * len(samples)

        def keep_and_pick_none(candidates: InstanceList, rescale: bool) -> InstanceList:
            found[:] = candidates
            return [image[:0] for image in candidates]

        self._predict_with(keep_and_pick_none, score_thr, features, proposals, samples, False)
        return found

    def predict(
        self,
        x: Features,
        rpn_results_list: InstanceList,
        batch_data_samples: SampleList,
        rescale: bool = False,
    ) -> InstanceList:
        metas = [sample.metainfo for sample in batch_data_samples]
        return self._predict_with(
            lambda candidates, rescale: self.detect(x, candidates, metas, rescale),
            self.settings.score_thr,
            *(x, rpn_results_list, batch_data_samples, rescale),
        )

    def loss(
        self,
        x: Features,
        rpn_results_list: InstanceList,
        batch_data_samples: SampleList,
        **options: Any,
    ) -> dict:
        if self.loss_score is None or not self.with_score_loss:
            return super().loss(x, rpn_results_list, batch_data_samples, **options)
        return losses_with_score_loss(self, x, rpn_results_list, batch_data_samples)
