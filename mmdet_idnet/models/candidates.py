"""Candidates: the scored, labelled boxes that a detector would hand to NMS.

One image's candidates are an `InstanceData` with

    bboxes       (N, 4) in the coordinates of the network's input
    scores       (N,)
    labels       (N,)
    priors       (N, 4) the RoIs that they came from, or else the boxes themselves
    foreground   (N,)   1 - the RoI's background score, or else the scores themselves
    rows         (N,)   their RoIs' numbers, or else their places in the head's own results

A RIN adds `embeddings` (N, D), and may replace `bboxes` and `scores`.
"""

import math

import torch
from mmdet.structures.bbox import get_box_tensor, scale_boxes
from mmengine.structures import InstanceData
from torch import Tensor

_FAR = 1e6  # pixels: beyond any image, and small enough that an area stays finite


def updated(instances: InstanceData, **fields: Tensor) -> InstanceData:
    """A shallow copy with these fields added or replaced."""
    return InstanceData(**{**dict(instances.items()), **fields})


def moved(images: list[InstanceData], device: torch.device | str) -> list[InstanceData]:
    """A whole batch's tensors in one transfer: each transfer makes a GPU wait."""
    if next(iter(_tensors(images[0]).values())).device == torch.device(device):
        return images
    return _unpacked(_packed(images).to(device), images)


def _tensors(image: InstanceData) -> dict[str, Tensor]:
    return {key: image[key] for key in sorted(image.keys()) if torch.is_tensor(image[key])}


def _packed(images: list[InstanceData]) -> Tensor:
    """One table, in float64 so that it holds labels and rows exactly."""
    columns = [torch.cat([image[key] for image in images]) for key in _tensors(images[0])]
    return torch.column_stack([column[..., None].flatten(1).double() for column in columns])


def _unpacked(table: Tensor, like: list[InstanceData]) -> list[InstanceData]:
    """Only those fields have a gradient that had one before."""
    examples, sizes, columns = _tensors(like[0]), list(map(len, like)), []
    parts = table.split([math.prod(example.shape[1:]) for example in examples.values()], 1)
    for part, example in zip(parts, examples.values()):
        column = (part if example.requires_grad else part.detach()).to(example.dtype)
        columns.append(column.reshape(len(table), *example.shape[1:]).contiguous().split(sizes))
    return [updated(old, **dict(zip(examples, new))) for old, new in zip(like, zip(*columns))]


def _keep_all(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([boxes, scores[:, None]], 1), torch.arange(len(boxes), device=boxes.device)


# An `nms` that leaves candidates as they are. With None, mmcv sorts them, not stably: among equal
# scores, such as saturated ones, NMS would then keep other boxes than the stock detector does.
NO_NMS = dict(type=_keep_all, class_agnostic=True, split_thr=math.inf)


def from_unsuppressed(results: InstanceData) -> InstanceData:
    """The candidates in what a stock head returns when its NMS is switched off."""
    boxes, scores = get_box_tensor(results.bboxes).float(), results.scores.float()
    return InstanceData(
        bboxes=boxes,
        scores=scores,
        labels=results.labels.long(),
        priors=boxes,
        foreground=scores,
        rows=torch.arange(len(scores), device=scores.device),
    )


def best_candidates(candidates: InstanceData, count: int) -> InstanceData:
    if len(candidates) <= count:
        return candidates
    return candidates[candidates.scores.topk(count).indices]


def logit(scores: Tensor, margin: float) -> Tensor:
    """`torch.logit`, which cannot be exported to ONNX."""
    scores = scores.clamp(margin, 1 - margin)
    return (scores / (1 - scores)).log()


def upright(boxes: Tensor) -> Tensor:
    """Some heads can regress a box inside out, which then has no area, or to an infinite size."""
    boxes = boxes.clamp(-_FAR, _FAR)
    return torch.cat([boxes[:, :2], boxes[:, 2:].maximum(boxes[:, :2])], 1)


def clipped(candidates: InstanceData, image_shape: tuple) -> InstanceData:
    limits = candidates.bboxes.new_tensor([image_shape[1], image_shape[0]] * 2)
    return updated(candidates, bboxes=candidates.bboxes.clamp(min=0).minimum(limits))


def rescaled(candidates: InstanceData, meta: dict) -> InstanceData:
    """The candidates with `bboxes` in the original image's coordinates."""
    factors = [1 / factor for factor in meta.get('scale_factor', (1, 1))]
    return updated(candidates, bboxes=scale_boxes(candidates.bboxes, factors))
