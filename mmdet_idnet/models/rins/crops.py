"""Reads a fixed grid of samples from under each box."""

import torch
import torch.nn.functional as F
from torch import Tensor


def crop(feature_map: Tensor, boxes: Tensor, stride: int, size: int, context: float = 1) -> Tensor:
    """Crop and resize: (N, channels * size * size) bilinear samples of one image's map.

    On a CPU this is many times faster than RoIAlign. `context` enlarges the boxes.
    """
    height, width = feature_map.shape[1:]
    steps = ((torch.arange(size, device=boxes.device) + 0.5) / size - 0.5) * context
    offsets = torch.stack([steps.repeat(size), steps[:, None].expand(size, size).flatten()], 1)
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    points = centres + offsets[:, None] * sides
    if torch.are_deterministic_algorithms_enabled():
        samples = _sample_by_index(feature_map.float(), points / stride - 0.5)
    else:
        grid = torch.stack([points[..., 0] / width, points[..., 1] / height], -1) * (2 / stride) - 1
        samples = F.grid_sample(feature_map[None].float(), grid[None], align_corners=False)[0]
    return samples.flatten(0, 1).t()  # a view, which a linear layer reads with no copy


def _sample_by_index(feature_map: Tensor, points: Tensor) -> Tensor:
    """`grid_sample`, whose gradient has no deterministic form on CUDA, by plain indexing."""
    padded = F.pad(feature_map, (1, 1, 1, 1))
    last = points.new_tensor([padded.shape[2] - 1, padded.shape[1] - 1])
    points = (points + 1).clamp(min=0).minimum(last)
    corner = points.floor().minimum(last - 1)
    (x, y), (right, down) = corner.long().unbind(-1), (points - corner).unbind(-1)
    top, bottom = (padded[:, row, x].lerp(padded[:, row, x + 1], right) for row in (y, y + 1))
    return top.lerp(bottom, down)
