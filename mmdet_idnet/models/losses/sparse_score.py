"""The sparse-score (SS) loss, Eq. (2)."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ...dpp import box_iou, conditional_variances, ensemble
from .targets import Targets


def sparse_score_loss(similarity: Tensor, quality: Tensor, num_positives: int) -> Tensor:
    """-log det(L_pos + I) + log det(L_m + I), with the positives first.

    The first determinant is the product of the leading factors of the second, so one
    factorisation gives the difference.
    """
    kernel = ensemble(similarity, quality) + torch.eye(len(quality), device=quality.device)
    return conditional_variances(kernel)[num_positives:].log().sum()


@MODELS.register_module()
class SparseScoreLoss(nn.Module):
    """Lowers the scores of each RoI's runner-up classes. S is the IoU, and constant.

    Args:
        top_classes: m, the classes of each RoI that take part.
        score_thr: lower scores are left out.
        max_candidates: flat early scores all pass `score_thr`, so the least confident RoIs are
            left out until no more candidates than this remain.
        quality_range: q rises linearly over this range as the score goes from 0 to 1.
    """

    log_name = 'loss_ss'

    def __init__(
        self,
        top_classes: int = 10,
        score_thr: float = 0.01,
        max_candidates: int = 384,
        quality_range: Sequence[float] = (0.25, 4.0),
        loss_weight: float = 0.01,
    ) -> None:
        super().__init__()
        self.top_classes, self.score_thr = top_classes, score_thr
        self.max_candidates, self.quality_range = max_candidates, quality_range
        self.loss_weight = loss_weight

    def forward(self, rois: InstanceData, targets: Targets) -> Tensor:
        foreground = rois.scores[:, :-1]
        scores, labels = foreground.topk(min(self.top_classes, foreground.shape[1]))
        member = (scores >= self.score_thr) & targets.counts(rois.priors)[:, None]
        order = scores[:, 0].argsort(descending=True)
        member[order] &= member[order].sum(1).cumsum(0)[:, None] <= self.max_candidates

        ranks, rows = member.T.nonzero(as_tuple=True)  # every RoI's top class comes first
        boxes = rois.bboxes[rows, labels[rows, ranks]].double()
        low, high = self.quality_range
        quality = low + (high - low) * scores[rows, ranks]
        similarity = box_iou(boxes, boxes).fill_diagonal_(1)
        loss = sparse_score_loss(similarity, quality, int(member[:, 0].sum()))
        return self.loss_weight * loss.float()
