"""IDNet+'s loss: quality, class, box correction, identity, and the selector's own output."""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.losses.iou_loss import giou_loss
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ...dpp import Selector, box_iou, product_kernel
from ...matching import same_class_iou
from ..candidates import best_candidates
from ..rins.readouts import PARTNER, doubled
from .dense import dense_loss
from .masked import balance, taken, weighted_mean
from .selection import selection_loss
from .targets import Targets

_MAX_PAIRED = 256  # candidates whose pairs the identity loss sees
_PICKED_BY = ('bboxes', 'logits', 'labels', 'embeddings')


def quality_loss(logits: Tensor, iou: Tensor, counts: Tensor) -> Tensor:
    """Cross-entropy with the share of the IoU thresholds that each box passes."""
    passed = (2 * (iou - 0.475)).clamp(0, 1)  # a smooth staircase
    errors = F.binary_cross_entropy_with_logits(logits, passed, reduction='none')
    return weighted_mean(errors, counts)


def class_loss(log_probs: Tensor, boxes: Tensor, counts: Tensor, targets: Targets) -> Tensor:
    """Cross-entropy for the class of the object under each box, whatever the box's own label."""
    iou, owner = box_iou(boxes, targets.boxes).max(2)
    wanted = log_probs.gather(2, taken(targets.labels, owner)[..., None])[..., 0]
    return weighted_mean(-wanted, balance(owner, counts & (iou > 0.5), targets.labels.shape[1]))


def _patch(boxes: Tensor, member: Tensor) -> Tensor:
    """The rows of some members that lie near each other: a random few would hardly overlap."""
    centres, chance = boxes[..., :2] + boxes[..., 2:], member + torch.rand_like(boxes[..., 0])
    distance = (centres - taken(centres, chance.argmax(1, keepdim=True))).norm(dim=2)
    near = distance.masked_fill(~member, torch.inf).argsort(1)[:, : 4 * _MAX_PAIRED]
    return taken(near, taken(chance, near).topk(_MAX_PAIRED).indices)


def identity_loss(embeddings: Tensor, boxes: Tensor, counts: Tensor, targets: Targets) -> Tensor:
    """Boxes on one object agree, whatever their labels. Overlapping boxes on two are orthogonal."""
    iou, owner = box_iou(boxes, targets.boxes).max(2)
    member = counts & (iou > 0.5)
    if boxes.shape[1] > _MAX_PAIRED:
        rows = _patch(boxes, member)
        embeddings, boxes, owner, member = (
            taken(part, rows) for part in (embeddings, boxes, owner, member)
        )
    cosine, overlap = embeddings @ embeddings.mT, box_iou(boxes, boxes)
    both, same = member[:, None] & member[..., None], owner[:, None] == owner[..., None]
    apart = overlap * (both & ~same & (overlap > 0.2))
    return weighted_mean(1 - cosine, both & same) + weighted_mean(cosine**2, apart)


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

    def forward(
        self, outputs: dict[str, Any], images: list[Targets], max_num: int
    ) -> dict[str, Tensor]:
        labels, starts = outputs['labels'], outputs['uncorrected']
        targets = Targets.padded(images, labels.device)
        counts = outputs['real'] & targets.counts(starts)
        start_iou = same_class_iou(starts, labels, *targets[:2])
        owner, share = self._assigned(start_iou, counts)

        quality = correction = starts.new_zeros(())
        looks = (
            (0.5, outputs['first_logits'], outputs['first_bboxes']),
            (1, outputs['logits'], outputs['bboxes']),
        )
        with torch.autocast(labels.device.type, enabled=False):
            for weight, logits, boxes in looks:
                iou = same_class_iou(boxes.detach(), labels, *targets[:2])
                quality = quality + weight * quality_loss(logits, iou.amax(2), counts)
                misfit = giou_loss(boxes, taken(targets.boxes, owner), reduction='none')
                correction = correction + weight * weighted_mean(misfit, share)
            offered = {key: outputs[key] for key in _PICKED_BY} | dict(counts=counts, iou=iou)
            if 'partner_logits' in outputs:
                partner_quality, partner_correction, offered = self._with_partners(
                    outputs, offered, start_iou, share, targets
                )
                quality, correction = quality + partner_quality, correction + partner_correction
            paired = offered['embeddings'], offered['bboxes'].detach(), offered['counts']
            losses = dict(
                loss_quality=quality,
                loss_class=class_loss(outputs['class_log_probs'], starts, counts, targets),
                loss_correction=correction,
                loss_identity=identity_loss(*paired, targets),
                loss_selection=selection_loss(self.selector, offered, max_num),
            )
            if outputs['dense'] is not None:
                maps, stride = outputs['dense']
                losses['loss_dense'] = dense_loss(maps, stride, targets)
        return {key: self.weights[key] * value for key, value in losses.items()}

    def _assigned(self, start: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """From IoUs (B, N, G), the object that each box learns to fit, and how much it counts."""
        iou, owner = start.max(2)
        near = counts & (iou > self.min_iou)
        return owner, balance(owner, near, start.shape[2]) * iou**self.iou_power

    def _with_partners(
        self, outputs: dict, own: dict[str, Tensor], start: Tensor, share: Tensor, targets: Targets
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """The partners' losses of quality and correction, and `own` with the partners behind it.

        A partner answers for any object but the one that its candidate's corrected box fits best.

        Args:
            start: (B, N, G) the IoUs of the uncorrected boxes.
            share: the weights of the candidates' own corrections. A partner's counts no more.
        """
        partners = {key: value for key, value in outputs.items() if key.startswith(PARTNER)}
        boxes, counts = outputs['partner_bboxes'], own['counts']
        iou = same_class_iou(boxes.detach(), own['labels'], *targets[:2])
        (own_fit, owner), (fit, reached) = own['iou'].max(2), iou.max(2)
        fit = fit.masked_fill(reached == owner, 0)
        quality = quality_loss(outputs['partner_logits'], fit, counts)

        others = start.scatter(2, owner[..., None], 0)
        other, weights = self._assigned(others, counts & (own_fit > 0.5))
        misfit = giou_loss(boxes, taken(targets.boxes, other), reduction='none')
        misfit = torch.cat([misfit, torch.zeros_like(misfit)], 1)
        correction = weighted_mean(misfit, torch.cat([weights, share], 1))

        partners.update(partner_iou=iou, partner_counts=counts & outputs['partner_offered'])
        return quality, correction, doubled(own | partners, slice(None), dim=1)
