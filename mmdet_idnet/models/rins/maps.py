"""The second look's own small feature maps, made once an image from the frozen detector's."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from ..features import STEM_STRIDE, Features, Map, Shape


class _Conv(nn.Conv2d):
    """A convolution, normalised at each pixel: padding and batch size do not change the result."""

    def __init__(self, before: int, after: int, size: int, dilation: int = 1) -> None:
        super().__init__(before, after, size, padding=size // 2 * dilation, dilation=dilation)
        self.norm = nn.LayerNorm(after)

    def forward(self, x: Tensor) -> Tensor:
        # The result has its channels last, which suits the next convolution and the crops.
        return self.norm(super().forward(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class CoarseMap(nn.Module):
    """Fuses the backbone's and the neck's maps of strides 8 and 16."""

    channels = 32

    def __init__(
        self,
        shapes: Features[Shape],
        width: int,
        dilations: Sequence[int],
        crop_size: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.crop_size = crop_size
        every = (*shapes.backbone, *shapes.neck)
        self.used = [index for index, shape in enumerate(every) if 8 <= shape.stride <= 16]
        self.used = self.used or [len(shapes.backbone)]
        self.used.sort(key=lambda index: every[index].stride)
        self.from_backbone = len(shapes.backbone)
        self.stride = every[self.used[0]].stride
        self.factors = [every[index].stride // self.stride for index in self.used[1:]]
        self.laterals = nn.ModuleList(_Conv(every[i].channels, width, 1) for i in self.used)
        self.dropout = nn.Dropout2d(dropout)
        self.tower = nn.ModuleList(_Conv(width, width, 3, step) for step in dilations)
        self.out = nn.Conv2d(width, self.channels, 1)

    def forward(self, features: Features) -> tuple[Tensor, Tensor]:
        """The map to crop, and the wider one before it."""
        every = (*features.backbone[: self.from_backbone], *features.neck)
        pairs = zip(self.laterals, self.used)
        x, *others = (self.dropout(lateral(every[index])) for lateral, index in pairs)
        for other, factor in zip(others, self.factors):
            if factor > 1:
                other = F.interpolate(other, scale_factor=factor, mode='bilinear')
            # Backbones round odd sizes up or down, so this may crop or pad.
            x = x + F.pad(other, (0, x.shape[3] - other.shape[3], 0, x.shape[2] - other.shape[2]))
        for convolution in self.tower:
            x = x + convolution(x.relu())
        x = x.relu()
        return self.out(x), x


class FineMap(nn.Module):
    """Edges at stride 4, from the stem or else from a backbone stage of that stride."""

    crop_size, stride = 9, STEM_STRIDE

    def __init__(self, shapes: Features[Shape], channels: int) -> None:
        super().__init__()
        self.channels = channels
        source = self.source(shapes)
        assert source is not None
        self.convolution = _Conv(source.channels, self.channels, 3)

    @staticmethod
    def source(shapes: Features[Shape]) -> Shape | None:
        first = _earliest(shapes)
        return first if first is not None and first.stride == FineMap.stride else None

    def forward(self, features: Features) -> Tensor:
        return self.convolution(_earliest(features)).relu()


def _earliest(features: Features[Map]) -> Map | None:
    return next(iter(features.backbone), None) if features.stem is None else features.stem
