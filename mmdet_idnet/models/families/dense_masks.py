"""Dense heads that make masks in the same step as NMS, as RTMDet-Ins does."""

from typing import Any

from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.utils import InstanceList
from mmengine.structures import InstanceData
from torch import Tensor

from ..features import Features
from .dense import IDNetDenseHead


@MODELS.register_module()
class IDNetDenseMaskHead(IDNetDenseHead):
    """Holds that step back until after selection, so that only the picks get a mask."""

    makes_masks = True

    @classmethod
    def serves(cls, stock_head: type) -> bool:
        return hasattr(stock_head, '_bbox_mask_post_process')

    def _unsuppressed(
        self, features: Features, samples: SampleList, score_thr: float
    ) -> InstanceList:
        def hold_back(results: InstanceData, mask_feat: Tensor, **_: Any) -> InstanceData:
            if 'score_factors' in results:
                results.scores = results.scores * results.pop('score_factors')
            results.mask_feat = [mask_feat] * len(results)
            return results

        cfg = self.unsuppressed_cfg(score_thr)
        view = self.stock_view(test_cfg=cfg, _bbox_mask_post_process=hold_back)
        return view.predict(features, samples, rescale=False)

    def predict(
        self, x: Features, batch_data_samples: SampleList, rescale: bool = False
    ) -> InstanceList:
        cfg, results = self.unsuppressed_cfg(self.settings.score_thr), []
        for picks, sample in zip(super().predict(x, batch_data_samples), batch_data_samples):
            mask_feat = next(iter(picks.pop('mask_feat')), None)
            results.append(
                self._bbox_mask_post_process(
                    results=picks,
                    mask_feat=mask_feat,
                    cfg=cfg,
                    rescale=rescale,
                    img_meta=sample.metainfo,
                )
            )
        return results
