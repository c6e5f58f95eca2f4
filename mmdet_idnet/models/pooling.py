"""RoIAlign for a frozen detector on a CPU, where mmcv's can take as long as the backbone."""

import copy
import math

import numba
import numpy as np
import torch
from mmcv.ops import RoIAlign
from torch import Tensor, nn


@numba.njit(cache=True, fastmath=False, error_model='numpy', nogil=True)  # a NaN must fail the test
def _taps(start: float, side: float, bins: int, ratio: int, size: int) -> tuple:
    """Along one axis: each bin's (bins, size) weights on the pixels, and where they are not 0."""
    weights, spans = np.zeros((bins, size + 1), np.float32), np.zeros((bins, 2), np.int64)
    samples = ratio if ratio > 0 else math.ceil(side / bins)
    for index in range(bins):
        first, last = size, 0
        for sample in range(samples):
            place = start + (index + (sample + 0.5) / samples) * side / bins
            if -1 <= place <= size:
                place = min(max(place, 0), size - 1)
                pixel = int(place)
                weights[index, pixel] += (pixel + 1 - place) / samples
                weights[index, pixel + 1] += (place - pixel) / samples
                first, last = min(first, pixel), pixel + 2
        spans[index] = first, min(last, size)
    return weights, spans


@numba.njit(cache=True, fastmath=True, error_model='numpy', nogil=True)
def _pool(maps: np.ndarray, rois: np.ndarray, scale: float, ratio: int, out: np.ndarray) -> None:
    """`maps` and `sums` have their channels last, so that the innermost loop vectorises."""
    channels, height, width = out.shape[1:]
    sums = np.empty((height, width, channels), np.float32)
    for number in range(len(rois)):
        image = maps[int(rois[number, 0])]
        x1, y1, x2, y2 = rois[number, 1:] * scale - 0.5
        down, rows = _taps(y1, y2 - y1, height, ratio, image.shape[0])
        across, columns = _taps(x1, x2 - x1, width, ratio, image.shape[1])
        sums[:] = 0
        for i, j in np.ndindex(height, width):
            for y in range(rows[i, 0], rows[i, 1]):
                for x in range(columns[j, 0], columns[j, 1]):
                    weight = down[i, y] * across[j, x]
                    if weight != 0:
                        for channel in range(channels):
                            sums[i, j, channel] += weight * image[y, x, channel]
        for channel, i, j in np.ndindex(channels, height, width):
            out[number, channel, i, j] = sums[i, j, channel]


class QuickRoIAlign(RoIAlign):
    """The same values, several times faster, where no gradient is needed."""

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        usual = self.aligned and self.pool_mode == 'avg' and input.dtype == torch.float32
        if not usual or input.device.type != 'cpu' or input.requires_grad:
            return super().forward(input, rois)
        out = input.new_empty(len(rois), input.shape[1], *self.output_size)
        maps, boxes = input.permute(0, 2, 3, 1).contiguous(), rois.detach().float().contiguous()
        _pool(maps.numpy(), boxes.numpy(), self.spatial_scale, self.sampling_ratio, out.numpy())
        return out


def with_quick_pooling(module: nn.Module) -> nn.Module:
    """A twin with the same weights, so that the module itself is never changed."""
    twin = copy.copy(module)
    if type(module) is RoIAlign:
        twin.__class__ = QuickRoIAlign
    twin._modules = {
        name: child if child is None else with_quick_pooling(child)
        for name, child in module._modules.items()
    }
    return twin
