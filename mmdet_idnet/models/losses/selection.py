"""IDNet+'s loss on the selector's own output."""

import torch
import torch.nn.functional as F
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...dpp import Selector, conditional_variances
from ...matching import COCO_THRESHOLDS, match
from ..candidates import logit, moved
from .masked import taken, weighted_mean

_MAX_PICKS = 300  # the loss factorises a matrix of this side
_OFFERED = ('bboxes', 'scores', 'labels', 'embeddings')


def selection_loss(selector: Selector, outputs: dict[str, Tensor], max_num: int) -> Tensor:
    """Cross-entropy between each pick's gain and the share of thresholds at which it is a true
    positive. With the picks in greedy order, d^2 is a Cholesky pivot, and so differentiable."""
    # Only the embeddings learn here: this loss is too noisy to help the quality.
    boxes, scores = outputs['bboxes'].detach(), outputs['logits'].detach().sigmoid()
    offered = boxes, scores, outputs['labels'], outputs['embeddings']
    max_num = min(max_num, _MAX_PICKS) if max_num > 0 else _MAX_PICKS
    rows, hits = _picks(selector, offered, outputs['counts'], outputs['iou'], max_num).unbind(2)
    picked = rows >= 0
    boxes, scores, labels, embeddings = (taken(part, rows.long()) for part in offered)
    similarity = selector.kernel.matrix(boxes * picked[..., None], labels, embeddings)
    jitter = 1e-4 * torch.eye(rows.shape[1], device=rows.device)
    gains = scores * conditional_variances(similarity + jitter).float() ** selector.gamma
    logits = logit(gains, 1e-6)
    errors = F.binary_cross_entropy_with_logits(logits, hits, reduction='none')
    return weighted_mean(errors, picked)


@torch.no_grad()
def _picks(
    selector: Selector, offered: tuple[Tensor, ...], counts: Tensor, iou: Tensor, max_num: int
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
        picks = rows[selector(boxes, scores, labels, embeddings, max_num)[0]]
        hits = (match(overlaps[picks].numpy(), COCO_THRESHOLDS) >= 0).mean(0)
        found.append(torch.stack([picks.float(), overlaps.new_tensor(hits)], 1))
    return pad_sequence(found, True, -1).to(iou.device)
