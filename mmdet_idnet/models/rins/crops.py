"""Reads a fixed grid of samples from under each box."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _either_side(places: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """(2, ...) the pixels before and after each place, and their weights: 0 outside the map."""
    before = places.floor()
    pixels = torch.stack([before, before + 1])
    inside = (pixels >= 0) & (pixels < length)
    return pixels.long() * inside, (1 - (pixels - places).abs()) * inside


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
    x, y = ((centres[:, :, None] + steps * sides[:, :, None]) / stride - 0.5).unbind(1)
    (columns, across), (rows, down) = _either_side(x, width), _either_side(y, height)
    if images is not None:
        rows = rows + images[:, None] * height
    # All four corners at once: on a GPU, an operator costs the same whatever its size.
    places = (rows[:, None, :, :, None] * width + columns[:, :, None]).reshape(4, -1)
    weights = (down[:, None, :, :, None] * across[:, :, None]).reshape(4, -1)
    pixels = maps.permute(0, 2, 3, 1).reshape(-1, channels).float()
    if torch.jit.is_tracing():  # in ONNX, a bag would be a loop over the samples
        first, *others = (pixels[places[n]] * weights[n, :, None] for n in range(4))
        samples = sum(others, first)
    else:
        samples = F.embedding_bag(places.T, pixels, per_sample_weights=weights.T, mode='sum')
    return samples.view(-1, size * size, channels)


class FromCrop(nn.Linear):
    """Reads a `crop`. Its stored weights have each channel's samples together."""

    def __init__(self, channels: int, size: int, out_features: int) -> None:
        super().__init__(channels * size * size, out_features)
        self.channels = channels

    def forward(self, samples: Tensor) -> Tensor:
        weight = self.weight.view(self.out_features, self.channels, -1).transpose(1, 2)
        return F.linear(samples.flatten(1), weight.flatten(1), self.bias)
