"""Dense heads, which score a box at every position: RTMDet, YOLOX, RetinaNet, FCOS and the like."""

from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.utils import InstanceList
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import nn

from ..candidates import from_unsuppressed, rescaled
from ..features import Features, Shape
from .base import IDNetHead, as_results


@MODELS.register_module()
class IDNetDenseHead(IDNetHead):
    """Runs the stock head's own `predict` with its NMS switched off."""

    key, settings_path = 'bbox_head', ('test_cfg',)

    @property
    def class_count(self) -> int:
        return self.num_classes

    @property
    def clips_boxes(self) -> bool:
        return getattr(getattr(self, 'bbox_coder', None), 'clip_border', False)

    def declared_shapes(self) -> list[Shape]:
        strides, channels = self.prior_generator.strides, self.in_channels
        channels = [channels] * len(strides) if isinstance(channels, int) else channels
        return [Shape(count, stride) for count, (stride, _) in zip(channels, strides)]

    def unsuppressed_cfg(self, score_thr: float) -> ConfigDict:
        cfg = super().unsuppressed_cfg(score_thr)
        cfg.min_bbox_size = -1  # it counts the original's pixels, so `_sized` applies it
        return cfg

    def _unsuppressed(
        self, features: Features, samples: SampleList, score_thr: float
    ) -> InstanceList:
        view = self.stock_view(test_cfg=self.unsuppressed_cfg(score_thr))
        return view.predict(features, samples, rescale=False)

    def _sized(self, unsuppressed: InstanceData, meta: dict) -> InstanceData:
        candidates, least = from_unsuppressed(unsuppressed), self.test_cfg.get('min_bbox_size', -1)
        if least < 0:
            return candidates
        boxes = rescaled(candidates, meta).bboxes  # as the stock head does, to round as it does
        large = (boxes[:, 2:] - boxes[:, :2] > least).all(1)
        return candidates if large.all() else candidates[large]

    def candidates(
        self, detector: nn.Module, features: Features, samples: SampleList, score_thr: float
    ) -> InstanceList:
        unsuppressed = self._unsuppressed(features, samples, score_thr)
        return list(map(self._sized, unsuppressed, (sample.metainfo for sample in samples)))

    def predict(
        self, x: Features, batch_data_samples: SampleList, rescale: bool = False
    ) -> InstanceList:
        metas = [sample.metainfo for sample in batch_data_samples]
        unsuppressed = self._unsuppressed(x, batch_data_samples, self.settings.score_thr)
        picks = self.detect(x, list(map(self._sized, unsuppressed, metas)), metas, rescale)
        return list(map(as_results, picks, unsuppressed))
