"""The loss of Learning Detection with Diverse Proposals (Azadi, Feng and Darrell, 2017)."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ...dpp import Selector, box_iou, class_kernel, ensemble, log_det, log_normalizer
from ...matching import best_match
from ..candidates import upright
from ..class_similarity import ClassSimilarity
from .targets import Targets

_DIAGONAL = 0.02  # keeps S invertible when RoIs coincide
_MIN_QUALITY = 1e-4  # log P(B) is unbounded below without it
_BACKGROUND_IOU = 0.5  # the IoU factor in the quality of a background RoI


def log_probability(similarity: Tensor, quality: Tensor, members: Tensor) -> Tensor:
    """log P(members) under L = sqrt(q) S sqrt(q). `members` is an (N,) mask."""
    numerator = quality[members].double().log().sum() + log_det(similarity[members][:, members])
    return numerator - log_normalizer(ensemble(similarity, quality))


def _positive_semidefinite(table: Tensor) -> Tensor:
    """Lin's similarity, or a user's own, need not be a valid kernel: shrink it until it is."""
    lowest = min(float(torch.linalg.eigvalsh(table.double()).min()), 0)
    return (table / (1 - lowest)).fill_diagonal_(1)


@MODELS.register_module()
class LDDPLoss(nn.Module):
    """Raises P(Y), for a diverse set Y of good RoIs, and lowers P(B), for the background set B.

    P(Y) is taken among Y and B; P(B) among all RoIs. Each term is weighted by the other set's
    share of |Y| + |B|.

    Args:
        class_similarity: see `ClassSimilarity`; it is raised to `power`.
        min_iou: a RoI is correct, and may join Y, if it overlaps a true box by this much.
        max_similarity: members of Y are no more alike than this.
        close_iou: a RoI that overlaps a member of Y by more is not background.
    """

    log_name = 'loss_lddp'

    def __init__(
        self,
        class_similarity: str | Sequence | None = None,
        power: float = 4.0,
        min_iou: float = 0.5,
        max_similarity: float = 0.5,
        close_iou: float = 0.4,
        loss_weight: float = 0.001,
    ) -> None:
        super().__init__()
        self.class_similarity = ClassSimilarity(class_similarity)
        table = self.class_similarity.raised_to(power)
        self.kernel = class_kernel(
            _positive_semidefinite(table) if torch.is_tensor(table) else table
        )
        self.selector = Selector(self.kernel, max_similarity=max_similarity)
        self.min_iou, self.close_iou, self.loss_weight = min_iou, close_iou, loss_weight

    def forward(self, rois: InstanceData, targets: Targets) -> Tensor:
        rois = rois[targets.counts(rois.priors)]
        scores, rows = rois.scores, torch.arange(len(rois), device=rois.scores.device)
        iou, owner = best_match(box_iou(rois.priors, targets.boxes))
        correct = iou >= self.min_iou
        # A background RoI takes the class that it would be detected as.
        labels = scores[:, :-1].argmax(1)
        labels[correct] = targets.labels[owner[correct]]

        picks, _ = self.selector(
            upright(rois.priors[correct]), iou[correct], labels[correct], max_num=len(targets.boxes)
        )
        in_y = torch.zeros_like(correct)
        in_y[rows[correct][picks]] = True
        close = best_match(box_iou(rois.priors, rois.priors[in_y]))[0] > self.close_iou
        in_b = ~correct & ~close

        # For a softmax, this is the exponential of the logits less their maximum.
        evidence = scores / scores.amax(1, keepdim=True)
        target = evidence[rows, labels.where(correct, scores.shape[1] - 1)]
        placed = iou.where(correct, _BACKGROUND_IOU)
        quality = (placed * evidence[:, :-1].sum(1).where(in_b, target)).clamp(min=_MIN_QUALITY)
        similarity = self.kernel.matrix(rois.priors, labels).fill_diagonal_(1 + _DIAGONAL)

        both = in_y | in_b
        log_p_y = log_probability(similarity[both][:, both], quality[both], in_y[both])
        log_p_b = log_probability(similarity, quality, in_b)
        loss = (in_y.sum() * log_p_b - in_b.sum() * log_p_y) / both.sum().clamp(min=1)
        return self.loss_weight * loss.float()
