"""A standard RoI head's own losses, and a score loss on the same sampled RoIs."""

from typing import Any

from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox2roi
from mmdet.utils import InstanceList
from mmengine.structures import InstanceData
from torch import Tensor

from .targets import Targets


def by_class(output: InstanceData, priors: Tensor, num_classes: int) -> InstanceData:
    """A box head's output as `priors` (R, 4), `bboxes` (R, C, 4) and `scores` (R, C + 1)."""
    boxes = output.bboxes.float().unflatten(1, (-1, 4)).expand(-1, num_classes, -1)
    return InstanceData(priors=priors.float(), bboxes=boxes, scores=output.scores.float())


def losses_with_score_loss(
    head: Any, maps: tuple[Tensor, ...], proposals: InstanceList, samples: SampleList
) -> dict:
    stock_losses = head.bbox_loss
    score_losses = []

    def bbox_loss(x: tuple[Tensor, ...], draws: list) -> dict:
        results = stock_losses(x, draws)
        score_losses.append(_score_loss(head, results, draws, samples))
        return results

    losses = head.stock_view(bbox_loss=bbox_loss).loss(maps, proposals, samples)
    return {**losses, head.loss_score.log_name: sum(score_losses)}


def _score_loss(head: Any, results: dict, draws: list, samples: SampleList) -> Tensor:
    sizes = [len(draw.priors) for draw in draws]
    logits = results['cls_score'].float().split(sizes)
    outputs = head.bbox_head.predict_by_feat(
        bbox2roi([draw.priors for draw in draws]).split(sizes),
        logits,
        results['bbox_pred'].detach().float().split(sizes),
        [sample.metainfo for sample in samples],
    )
    total = results['cls_score'].float().sum() * 0
    for output, draw, sample in zip(outputs, draws, samples):
        rois = by_class(output, draw.priors, head.class_count)
        total = total + head.loss_score(rois, Targets.of(sample))
    return total / len(draws)
