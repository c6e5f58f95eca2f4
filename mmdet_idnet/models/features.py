"""The feature maps that a detector hands to its head and to the RIN."""

import contextlib
import math
from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

Map = TypeVar('Map')

STEM_STRIDE = 4
_PROBE_SIDE = 128  # the smallest image that every stride of a usual neck divides


class Shape(NamedTuple):
    channels: int
    stride: int


class Features(tuple, Generic[Map]):
    """The neck's maps, as a stock head expects them, with the earlier maps attached.

    `Features[Shape]` describes them in the same layout.
    """

    stem: Map | None  # stride 4, which the neck does not see
    backbone: tuple[Map, ...]

    def __new__(
        cls, neck: Iterable, stem: Map | None = None, backbone: Iterable = ()
    ) -> 'Features':
        features = super().__new__(cls, neck)
        features.stem, features.backbone = stem, tuple(backbone)
        return features

    @property
    def neck(self) -> tuple[Map, ...]:
        return tuple(self)

    def of_image(self, index: int) -> 'Features':
        """As a batch of one."""
        rows = slice(index, index + 1)
        neck, backbone = ([level[rows] for level in part] for part in (self, self.backbone))  # type: ignore[index]
        return Features(neck, None if self.stem is None else self.stem[rows], backbone)  # type: ignore[index]


def shape_of(feature_map: Tensor) -> Shape:
    """Of a map that `probe` made."""
    return Shape(feature_map.shape[1], 2 ** round(math.log2(_PROBE_SIDE / feature_map.shape[-1])))


@torch.no_grad()
def probe(detector: nn.Module, run: Callable[[Tensor], Map]) -> Map | None:
    """What `run` makes of a blank image, or None if it cannot: an op may exist only on CUDA."""
    convolutions = (module for module in detector.modules() if isinstance(module, nn.Conv2d))
    channels = next((convolution.in_channels for convolution in convolutions), 3)
    # YOLOX's Focus layer stacks each 2 x 2 pixels before the first convolution sees them.
    guesses = (channels,) if channels % 4 else (channels, channels // 4)
    detector.eval()
    try:
        for guess in guesses:
            with contextlib.suppress(RuntimeError, AssertionError, AttributeError):
                return run(torch.zeros(1, guess, _PROBE_SIDE, _PROBE_SIDE))
        return None
    finally:
        detector.train()
