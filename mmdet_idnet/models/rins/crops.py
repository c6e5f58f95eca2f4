"""Reads a fixed grid of samples from under each box."""

import torch
import torch.nn.functional as F
from torch import Tensor


def crop(
    maps: Tensor, boxes: Tensor, images: Tensor | None, stride: int, size: int, context: float = 1
) -> Tensor:
    """Crop and resize: (N, channels * size * size) bilinear samples of a batch of maps.

    On a CPU this is many times faster than RoIAlign.

    Args:
        images: each box's place in the batch, if that has more than one.
        context: enlarges the boxes.
    """
    steps = ((torch.arange(size, device=boxes.device) + 0.5) / size - 0.5) * context
    offsets = torch.stack([steps.repeat(size), steps[:, None].expand(size, size).flatten()], 1)
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    x, y = ((centres[:, n] + offsets[:, n, None] * sides[:, n]) / stride for n in (0, 1))
    feature_map = maps[0]
    if images is not None:  # one tall map, with a row of zeros under each image
        y = y.clamp(-0.5, maps.shape[2] + 0.5) + images * (maps.shape[2] + 1)
        feature_map = F.pad(maps, (0, 0, 0, 1)).transpose(0, 1).flatten(1, 2)
    height, width = feature_map.shape[1:]
    if torch.are_deterministic_algorithms_enabled() or torch.jit.is_tracing():
        return _sample_by_index(feature_map.float(), x.t() - 0.5, y.t() - 0.5)
    grid = torch.stack([x * (2 / width), y * (2 / height)], -1) - 1
    samples = F.grid_sample(feature_map[None].float(), grid[None], align_corners=False)[0]
    return samples.flatten(0, 1).t()  # a view, which a linear layer reads with no copy


def _sample_by_index(feature_map: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """The same by plain indexing. The gradient of `grid_sample` has no deterministic form on CUDA,
    and ONNX Runtime's GridSample is slow."""
    # A border of zeros, and one more to the right and below for the neighbours of its pixels.
    padded = F.pad(feature_map, (1, 2, 1, 2))
    height, width = padded.shape[1:]
    pixels = padded.flatten(1).t()
    x, y = ((axis + 1).clamp(min=0) for axis in (x, y))
    x, y = (axis - (axis - (side - 2)).relu() for axis, side in ((x, width), (y, height)))
    places = y.long() * width + x.long()
    right, down = ((axis - axis.floor())[..., None] for axis in (x, y))

    def row(start: Tensor) -> Tensor:
        left = pixels[start]
        return left + (pixels[start + 1] - left) * right

    top = row(places)
    return (top + (row(places + width) - top) * down).transpose(1, 2).flatten(1)
