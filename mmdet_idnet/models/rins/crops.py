"""Reads a fixed grid of samples from under each box."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _either_side(places: Tensor, length: int) -> list[tuple[Tensor, Tensor]]:
    """The pixel before each place and the one after, with their weights: 0 outside the map."""
    before = places.floor()
    pairs = ((before, 1 + before - places), (before + 1, places - before))
    inside = [(at, (at >= 0) & (at < length), weight) for at, weight in pairs]
    return [(at.long() * ok, weight * ok) for at, ok, weight in inside]


def crop(
    maps: Tensor, boxes: Tensor, images: Tensor | None, stride: int, size: int, context: float = 1
) -> Tensor:
    """Crop and resize: (N, size * size, channels) bilinear samples of a batch of maps.

    This is several times faster than RoIAlign or `grid_sample` on a CPU, and unlike theirs, its
    gradient is deterministic on CUDA.

    Args:
        images: each box's place in the batch, if that has more than one.
        context: enlarges the boxes.
    """
    channels, height, width = maps.shape[1:]
    steps = ((torch.arange(size, device=boxes.device) + 0.5) / size - 0.5) * context
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    x, y = ((centres[:, n, None] + steps * sides[:, n, None]) / stride - 0.5 for n in (0, 1))
    top = 0 if images is None else images[:, None] * height
    columns, places, weights = _either_side(x, width), [], []
    for row, down in _either_side(y, height):
        for column, across in columns:
            places.append((((top + row) * width)[:, :, None] + column[:, None]).flatten())
            weights.append((down[:, :, None] * across[:, None]).flatten())
    pixels = maps.permute(0, 2, 3, 1).reshape(-1, channels).float()
    if torch.jit.is_tracing():  # in ONNX, a bag would be a loop over the samples
        first, *others = (pixels[at] * weight[:, None] for at, weight in zip(places, weights))
        samples = sum(others, first)
    else:
        bags, shares = torch.stack(places, 1), torch.stack(weights, 1)
        samples = F.embedding_bag(bags, pixels, per_sample_weights=shares, mode='sum')
    return samples.view(-1, size * size, channels)


class FromCrop(nn.Linear):
    """Reads a `crop`. Its stored weights have each channel's samples together."""

    def __init__(self, channels: int, size: int, out_features: int) -> None:
        super().__init__(channels * size * size, out_features)
        self.channels = channels

    def forward(self, samples: Tensor) -> Tensor:
        weight = self.weight.view(self.out_features, self.channels, -1).transpose(1, 2)
        return F.linear(samples.flatten(1), weight.flatten(1), self.bias)
