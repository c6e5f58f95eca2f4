"""Candidates, the (RoI, class) pairs that a box head proposes, and how detections come of them.

One image's candidates are an `InstanceData` with

    bboxes       (N, 4) regressed boxes, in network coordinates
    scores       (N,)   class scores
    labels       (N,)
    priors       (N, 4) the RoIs that they came from
    foreground   (N,)   1 - the RoI's background score
    class_ranks  (N,)   0 for the RoI's best class, 1 for its second, ...

A RIN adds `embeddings` (N, D), and may replace `bboxes` and `scores`.
"""

import torch
from mmdet.models.roi_heads import StandardRoIHead
from mmdet.structures.bbox import scale_boxes
from mmdet.utils import InstanceList
from mmengine.structures import InstanceData
from torch import Tensor

from .post_processes import PostProcess
from .structures import updated


def box_head_outputs(
    head: StandardRoIHead, maps: tuple[Tensor, ...], proposals: InstanceList, metas: list[dict]
) -> InstanceList:
    """Per image, every RoI's `priors` (R, 4), `bboxes` (R, C, 4) and `scores` (R, C + 1)."""
    outputs = head.predict_bbox(maps, metas, proposals, rcnn_test_cfg=None, rescale=False)
    return [
        per_class(output, rois.bboxes, head.bbox_head.num_classes)
        for output, rois in zip(outputs, proposals)
    ]


def per_class(output: InstanceData, priors: Tensor, num_classes: int) -> InstanceData:
    """Lay out a box head's raw output by RoI and class. Class-agnostic boxes are repeated."""
    boxes = output.bboxes.float().unflatten(1, (-1, 4)).expand(-1, num_classes, -1)
    return InstanceData(priors=priors.float(), bboxes=boxes, scores=output.scores.float())


def to_candidates(outputs: InstanceData, score_thr: float) -> InstanceData:
    """The pairs that score over `score_thr`, in the order that a stock head gives to NMS."""
    scores = outputs.scores[:, :-1]
    rois, labels = torch.nonzero(scores > score_thr, as_tuple=True)
    own = scores[rois, labels]
    # Sorted by RoI and then by score, a class's rank is its distance from the RoI's first entry.
    order = own.argsort(descending=True)
    order = order[rois[order].argsort(stable=True)]
    ranks = torch.empty_like(rois)
    ranks[order] = torch.arange(len(rois), device=rois.device) - torch.searchsorted(rois, rois)
    return InstanceData(
        bboxes=outputs.bboxes[rois, labels],
        scores=own,
        labels=labels,
        priors=outputs.priors[rois],
        foreground=1 - outputs.scores[rois, -1],
        class_ranks=ranks,
    )


def best_candidates(candidates: InstanceData, count: int) -> InstanceData:
    if len(candidates) <= count:
        return candidates
    return candidates[candidates.scores.topk(count).indices]


def clipped(candidates: InstanceData, image_shape: tuple) -> InstanceData:
    limits = candidates.bboxes.new_tensor([image_shape[1], image_shape[0]] * 2)
    return updated(candidates, bboxes=candidates.bboxes.clamp(min=0).minimum(limits))


def rescaled(candidates: InstanceData, meta: dict) -> InstanceData:
    """The candidates with `bboxes` in the original image's coordinates."""
    boxes = scale_boxes(candidates.bboxes, [1 / factor for factor in meta['scale_factor']])
    return updated(candidates, bboxes=boxes)


def select(candidates: InstanceData, post_process: PostProcess, max_num: int) -> InstanceData:
    indices, scores = post_process(candidates, max_num)
    return InstanceData(
        bboxes=candidates.bboxes[indices], scores=scores, labels=candidates.labels[indices]
    )
