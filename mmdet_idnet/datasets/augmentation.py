"""Changes a packed image and its boxes, so that the detector makes mistakes on it again.

A trained detector is nearly always right on its own training images. Left as they are, those
would teach the RIN to trust it too much.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample
from torch import Tensor

from ..errors import InputError

# The colour changes have the ranges of MMDetection's PhotoMetricDistortion. Its shuffle of the
# channels is left out: that would turn a red light into a green one.
_FACTORS = (0.5, 1.5)  # of contrast, and of saturation
_BRIGHTNESS = 0.5  # times the image's standard deviation: about 32 of 255
_HUE = math.radians(18)
_BLUR_CHANCE, _BLUR = 0.15, (0.3, 0.7)  # and the share of its resolution that an image then keeps
_NOISE_CHANCE = 0.15
_STRETCH = 1.25  # the most by which width and height are resized differently


@dataclass(frozen=True)
class Augmentation:
    """Works on any number of channels and any range of values.

    Args:
        scale_range: the image is resized by a random factor in this range, a little stretched,
            and now and then blurred.
        flip: mirror half of the images.
        colour: change brightness and contrast, and with three channels saturation and hue.
        noise: with `colour`, now and then add noise of up to this many times the image's standard
            deviation. A RIN that has met none scores noisy images too low.
    """

    scale_range: tuple[float, float] = (0.6, 1.4)
    flip: bool = True
    colour: bool = True
    noise: float = 0.0

    def __post_init__(self) -> None:
        if len(self.scale_range) != 2 or not 0 < self.scale_range[0] <= self.scale_range[1] <= 4:
            raise InputError(f'scale_range must be (low, high) in (0, 4], not {self.scale_range}')
        if not 0 <= self.noise <= 1:
            raise InputError(f'noise must lie in 0 to 1, not {self.noise}')

    def __call__(
        self, image: Tensor, sample: DetDataSample, stride: int, rng: np.random.Generator
    ) -> Tensor:
        """Returns the new (C, H, W) image, and moves the boxes of `sample` to match.

        The result is never smaller than `image`, which may be the least that the network takes,
        and keeps any multiple of `stride` that `image` has.
        """
        factors = np.array(sample.get('scale_factor', (1, 1))[::-1])
        canvas = np.array(image.shape[1:])
        content = np.minimum(np.round(factors * sample.ori_shape[:2]).astype(int), canvas)
        is_padded = bool((content < canvas).any())
        pixels = image[:, : content[0], : content[1]].float()

        zoom = rng.uniform(*self.scale_range) * _STRETCH ** (rng.uniform(-0.5, 0.5, 2))
        size = np.maximum(np.round(content * zoom).astype(int), 1)
        if rng.random() < _BLUR_CHANCE:
            coarser = np.maximum(size * rng.uniform(*_BLUR), 1).astype(int).tolist()
            pixels = F.interpolate(pixels[None], coarser, mode='area')[0]
        pixels = F.interpolate(pixels[None], size.tolist(), mode='bilinear')[0]
        flipped = self.flip and rng.random() < 0.5
        if flipped:
            pixels = pixels.flip(2)
        zoom = (size / content)[::-1]
        for name in ('gt_instances', 'ignored_instances', 'proposals'):
            if name in sample:
                instances = sample.get(name)
                boxes = instances.bboxes * instances.bboxes.new_tensor([*zoom, *zoom])
                if flipped:
                    boxes[:, [0, 2]] = size[1] - boxes[:, [2, 0]]
                instances.bboxes = boxes
        if self.colour:
            pixels = _recoloured(pixels, rng)
            if rng.random() < _NOISE_CHANCE and self.noise:
                spread = rng.uniform(0, self.noise) * pixels.std(unbiased=False)
                pixels = pixels + spread * torch.from_numpy(rng.standard_normal(pixels.shape, 'f'))
            if image.dtype == torch.uint8:
                pixels = pixels.clamp(0, 255)

        multiple = np.gcd(canvas, stride)
        canvas = np.maximum(canvas, -(-size // multiple) * multiple)
        fill = image[:, -1:, -1:].float() if is_padded else pixels.mean((1, 2), keepdim=True)
        result = fill.repeat(1, *canvas)
        result[:, : size[0], : size[1]] = pixels
        shape = tuple((canvas if is_padded else size).tolist())
        sample.set_metainfo(dict(img_shape=shape, scale_factor=tuple(factors[::-1] * zoom)))
        return result


def _recoloured(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    """Each of the four changes is made to half of the images."""
    contrast, saturation = np.where(rng.random(2) < 0.5, rng.uniform(*_FACTORS, 2), 1)
    brightness, hue = np.where(rng.random(2) < 0.5, rng.uniform(-1, 1, 2), 0) * (_BRIGHTNESS, _HUE)
    mixing = np.eye(len(pixels))
    if len(pixels) == 3:  # a turn about the grey axis, and a stretch away from it
        grey, turn = np.full((3, 3), 1 / 3), np.cross(mixing, np.ones(3)) / math.sqrt(3)
        mixing = grey + saturation * (math.cos(hue) * (mixing - grey) + math.sin(hue) * turn)
    mixed = torch.tensordot(pixels.new_tensor(contrast * mixing), pixels, 1)
    return mixed + brightness * pixels.std(unbiased=False)
