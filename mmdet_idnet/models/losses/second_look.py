"""IDNet+'s loss: quality, class, box correction, identity, and the selector's own output."""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.losses.iou_loss import giou_loss
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ...dpp import Selector, box_iou, conditional_variances, product_kernel
from ...matching import COCO_THRESHOLDS, match, same_class_iou
from ..candidates import best_candidates, logit, moved
from .dense import dense_loss
from .masked import balance, taken, weighted_mean
from .targets import Targets

_MAX_PAIRED = 256  # candidates whose pairs the identity loss sees
_MAX_PICKS = 300  # the selection loss factorises a matrix of this side
_OFFERED = ('bboxes', 'scores', 'labels', 'embeddings')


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
        start, owner = same_class_iou(starts, labels, *targets[:2]).max(2)
        near = counts & (start > self.min_iou)
        share = balance(owner, near, targets.labels.shape[1]) * start**self.iou_power

        quality = correction = starts.new_zeros(())
        looks = (
            (0.5, outputs['first_logits'], outputs['first_bboxes']),
            (1, outputs['logits'], outputs['bboxes']),
        )
        with torch.autocast(labels.device.type, enabled=False):
            for weight, logits, boxes in looks:
                iou = same_class_iou(boxes.detach(), labels, *targets[:2])
                passed = (2 * (iou.amax(2) - 0.475)).clamp(0, 1)  # a smooth staircase
                errors = F.binary_cross_entropy_with_logits(logits, passed, reduction='none')
                quality = quality + weight * weighted_mean(errors, counts)
                misfit = giou_loss(boxes, taken(targets.boxes, owner), reduction='none')
                correction = correction + weight * weighted_mean(misfit, share)
            losses = dict(
                loss_quality=quality,
                loss_class=class_loss(outputs['class_log_probs'], starts, counts, targets),
                loss_correction=correction,
                loss_identity=identity_loss(outputs['embeddings'], boxes.detach(), counts, targets),
                loss_selection=self._selection_loss(outputs, counts, iou, max_num),
            )
            if outputs['dense'] is not None:
                maps, stride = outputs['dense']
                losses['loss_dense'] = dense_loss(maps, stride, targets)
        return {key: self.weights[key] * value for key, value in losses.items()}

    def _selection_loss(
        self, outputs: dict[str, Any], counts: Tensor, iou: Tensor, max_num: int
    ) -> Tensor:
        """Cross-entropy between each pick's gain and the share of thresholds at which it is a true
        positive. With the picks in greedy order, d^2 is a Cholesky pivot, and so differentiable."""
        # Only the embeddings learn here: this loss is too noisy to help the quality.
        boxes, scores = outputs['bboxes'].detach(), outputs['logits'].detach().sigmoid()
        offered = boxes, scores, outputs['labels'], outputs['embeddings']
        max_num = min(max_num, _MAX_PICKS) if max_num > 0 else _MAX_PICKS
        rows, hits = self._picks(offered, counts, iou, max_num).unbind(2)
        picked = rows >= 0
        boxes, scores, labels, embeddings = (taken(part, rows.long()) for part in offered)
        similarity = self.selector.kernel.matrix(boxes * picked[..., None], labels, embeddings)
        jitter = 1e-4 * torch.eye(rows.shape[1], device=rows.device)
        gains = scores * conditional_variances(similarity + jitter).float() ** self.selector.gamma
        logits = logit(gains, 1e-6)
        errors = F.binary_cross_entropy_with_logits(logits, hits, reduction='none')
        return weighted_mean(errors, picked)

    @torch.no_grad()
    def _picks(
        self, offered: tuple[Tensor, ...], counts: Tensor, iou: Tensor, max_num: int
    ) -> Tensor:
        """(B, K, 2) each pick's row, or -1, and its share of hits. Both searches are compiled for
        the CPU, so the batch goes there in one transfer."""
        batch = InstanceData(counts=counts, iou=iou, **dict(zip(_OFFERED, offered)))
        (batch,), found = moved([batch], 'cpu'), []
        for counted, overlaps, *columns in zip(batch.counts, batch.iou, *map(batch.get, _OFFERED)):
            # If half precision overflowed, the other losses make the gradient scaler skip the step.
            finite = torch.stack([column.sum() for column in columns]).isfinite().all()
            rows = (counted & finite).nonzero()[:, 0]
            boxes, scores, labels, embeddings = (column[rows] for column in columns)
            picks = rows[self.selector(boxes, scores, labels, embeddings, max_num)[0]]
            hits = (match(overlaps[picks].numpy(), COCO_THRESHOLDS) >= 0).mean(0)
            found.append(torch.stack([picks.float(), overlaps.new_tensor(hits)], 1))
        return pad_sequence(found, True, -1).to(iou.device)
