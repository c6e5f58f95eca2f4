"""IDNet+'s loss: quality, class, box correction, identity, and the selector's own output."""

import torch
import torch.nn.functional as F
from mmdet.models.losses.iou_loss import giou_loss
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ...dpp import Selector, box_iou, conditional_variances, product_kernel
from ...matching import COCO_THRESHOLDS, best_match, match, same_class_iou
from ..candidates import best_candidates
from .dense import dense_loss
from .targets import Targets, balance, weighted_mean

_MAX_PAIRED = 256  # candidates whose pairs the identity loss sees
_MAX_PICKS = 300  # the selection loss factorises a matrix of this side


def class_loss(log_probs: Tensor, boxes: Tensor, targets: Targets) -> Tensor:
    """Cross-entropy for the class of the object under each box, whatever the box's own label."""
    iou, owner = best_match(box_iou(boxes, targets.boxes))
    rows = (iou > 0.5).nonzero()[:, 0]
    return weighted_mean(-log_probs[rows, targets.labels[owner[rows]]], balance(owner[rows]))


def identity_loss(embeddings: Tensor, boxes: Tensor, true_boxes: Tensor) -> Tensor:
    """Boxes on one object agree, whatever their labels. Overlapping boxes on two are orthogonal."""
    iou, owner = best_match(box_iou(boxes, true_boxes))
    # In a large crowd, take a patch of neighbours: a random few would hardly overlap.
    centres = boxes[:, :2] + boxes[:, 2:]
    distance = (centres - centres[torch.randperm(len(boxes))[:1]].sum(0)).norm(dim=1)
    rows = (iou > 0.5).nonzero()[:, 0]
    rows = rows[distance[rows].argsort()[: 4 * _MAX_PAIRED]]
    rows = rows[torch.randperm(len(rows))[:_MAX_PAIRED]]
    cosine = embeddings[rows] @ embeddings[rows].T
    same, overlap = owner[rows, None] == owner[rows], box_iou(boxes[rows], boxes[rows])
    return weighted_mean(1 - cosine, same) + weighted_mean(
        cosine**2, overlap * (overlap > 0.2) * ~same
    )


@MODELS.register_module()
class SecondLookLoss(nn.Module):
    """Trains `SecondLookRIN`. The first look counts half as much as the second.

    Args:
        min_iou: a candidate that overlaps an object of its class by more learns to fit it.
        iou_power: it counts by that IoU to this power. Poor boxes are many, and teach little.
        max_candidates: the most of an image's best candidates to train on.
        dense_weight: for a RIN that has a `dense_head`.
        gamma: of the selector that the selection loss runs.
    """

    def __init__(
        self,
        quality_weight: float = 1.0,
        class_weight: float = 0.5,
        box_weight: float = 4.0,
        identity_weight: float = 1.0,
        selection_weight: float = 1.0,
        min_iou: float = 0.4,
        max_candidates: int = 4000,
        gamma: float = 2.0,
        iou_power: float = 0.0,
        dense_weight: float = 1.0,
    ) -> None:
        super().__init__()
        self.weights = dict(
            loss_quality=quality_weight,
            loss_class=class_weight,
            loss_correction=box_weight,
            loss_identity=identity_weight,
            loss_selection=selection_weight,
            loss_dense=dense_weight,
        )
        self.min_iou, self.max_candidates = min_iou, max_candidates
        self.iou_power = iou_power
        self.selector = Selector(product_kernel(), gamma)

    def sample(self, candidates: InstanceData, targets: Targets) -> InstanceData:
        """Candidates on ignored regions stay, as neighbours. `forward` leaves them out."""
        return best_candidates(candidates, self.max_candidates)

    def forward(self, outputs: InstanceData, targets: Targets, max_num: int) -> dict[str, Tensor]:
        dense = outputs.pop('dense', None)
        if len(targets.ignored_boxes):
            outputs = outputs[targets.counts(outputs.uncorrected)]
        labels = outputs.labels
        start, owner = best_match(same_class_iou(outputs.uncorrected, labels, *targets[:2]))
        near = (start > self.min_iou).nonzero()[:, 0]
        share = balance(owner[near]) * start[near] ** self.iou_power

        quality = correction = outputs.logits.new_zeros(())
        looks = (
            (0.5, outputs.first_logits, outputs.first_bboxes),
            (1, outputs.logits, outputs.bboxes),
        )
        with torch.autocast(labels.device.type, enabled=False):
            for weight, logits, boxes in looks:
                iou = same_class_iou(boxes.detach(), labels, *targets[:2])
                passed = (2 * (best_match(iou)[0] - 0.475)).clamp(0, 1)  # a smooth staircase
                total = F.binary_cross_entropy_with_logits(logits, passed, reduction='sum')
                quality = quality + weight * total / max(len(labels), 1)
                misfit = giou_loss(boxes[near], targets.boxes[owner[near]], reduction='none')
                correction = correction + weight * weighted_mean(misfit, share)
            losses = dict(
                loss_quality=quality,
                loss_class=class_loss(outputs.class_log_probs, outputs.uncorrected, targets),
                loss_correction=correction,
                loss_identity=identity_loss(outputs.embeddings, boxes.detach(), targets.boxes),
                loss_selection=self._selection_loss(outputs, iou, max_num),
            )
            if dense is not None:  # the same (map, stride) comes with each candidate
                losses['loss_dense'] = dense_loss(dense[0], targets) if dense else 0 * quality
        return {key: self.weights[key] * value for key, value in losses.items()}

    def _selection_loss(self, outputs: InstanceData, iou: Tensor, max_num: int) -> Tensor:
        """Cross-entropy between each pick's gain and the share of thresholds at which it is a true
        positive. With the picks in greedy order, d^2 is a Cholesky pivot, and so differentiable."""
        boxes, embeddings = outputs.bboxes.detach(), outputs.embeddings
        scores = outputs.logits.detach().sigmoid()
        total = boxes.sum() + scores.sum() + embeddings.sum()
        if not total.isfinite():  # half precision overflowed: the gradient scaler skips this step
            return total
        max_num = min(max_num, _MAX_PICKS) if max_num > 0 else _MAX_PICKS
        picks, _ = self.selector(boxes, scores, outputs.labels, embeddings, max_num)
        similarity = self.selector.kernel.matrix(
            boxes[picks], outputs.labels[picks], embeddings[picks]
        )
        variances = conditional_variances(similarity + 1e-4 * torch.eye(len(picks)).to(similarity))
        # Only the embeddings learn here: this loss is too noisy to help the quality.
        gains = scores[picks] * variances.float() ** self.selector.gamma
        hits = (match(iou[picks].cpu().numpy(), COCO_THRESHOLDS) >= 0).mean(0)
        loss = F.binary_cross_entropy(
            gains.clamp(1e-6, 1 - 1e-6), gains.new_tensor(hits), reduction='sum'
        )
        return loss / max(len(picks), 1)
