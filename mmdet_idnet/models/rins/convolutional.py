"""The paper's RIN, Table 5."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.utils import InstanceList
from torch import Tensor, nn

from ...errors import InputError
from ..candidates import updated
from ..features import Features, Shape
from .base import BaseRIN
from .crops import crop

_STRIDE = 8  # the stem's 4, and one max-pool
_CHUNK = 256  # crops held at a time


class _CandidateNorm(nn.BatchNorm1d):
    """BatchNorm over candidates, of which a batch may have none or one."""

    def forward(self, x: Tensor) -> Tensor:
        if len(x) > 1:
            return super().forward(x)
        return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias)


@MODELS.register_module()
class RIN(BaseRIN):
    """Embeds each candidate from the backbone's stem.

    Look-alike objects far apart have the same crop, so the box and a one-hot class join after the
    first fully connected layer.

    Args:
        channels: c1, c2 and c3 of Table 5.
    """

    def __init__(
        self,
        shapes: Features[Shape],
        num_classes: int,
        channels: Sequence[int] = (64, 128, 128),
        crop_size: int = 15,
        fc_channels: int = 1000,
        embed_channels: int = 256,
    ) -> None:
        super().__init__(dict(type='Xavier', layer=['Conv2d', 'Linear'], distribution='uniform'))
        if shapes.stem is None:
            raise InputError("RIN reads the stem: set backbone.type to 'ResNetWithStem' or 'VGG16'")
        self.num_classes, self.crop_size = num_classes, crop_size
        c1, c2, c3 = channels
        widths = [shapes.stem.channels, c1, c1, c2, c2, c3, c3, c3]
        layers: list[nn.Module] = []
        for index, (before, after) in enumerate(zip(widths, widths[1:])):
            if index == 4:
                layers.append(nn.MaxPool2d(2, ceil_mode=True))
            convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
        self.convs = nn.Sequential(*layers)
        self.fc1 = nn.Linear(crop_size**2 * c3, fc_channels, bias=False)
        self.norm1 = _CandidateNorm(fc_channels)
        self.fc2 = nn.Linear(fc_channels + 4 + num_classes, fc_channels, bias=False)
        self.norm2 = _CandidateNorm(fc_channels)
        self.fc3 = nn.Linear(fc_channels, embed_channels)

    def forward(
        self, features: Features, candidates: InstanceList, image_shapes: Sequence[tuple]
    ) -> InstanceList:
        hidden, context = [], []
        for feature_map, image, shape in zip(self.convs(features.stem), candidates, image_shapes):
            for boxes in image.bboxes.split(_CHUNK):
                samples = crop(feature_map[None], boxes, None, _STRIDE, self.crop_size)
                hidden.append(self.fc1(samples.mT.flatten(1)))
            position = image.bboxes / image.bboxes.new_tensor([shape[1], shape[0]] * 2)
            context.append(torch.cat([position, F.one_hot(image.labels, self.num_classes)], 1))
        x = torch.cat([self.norm1(torch.cat(hidden)).relu(), torch.cat(context)], 1)
        embeddings = F.normalize(self.fc3(self.norm2(self.fc2(x)).relu()).float(), dim=1)
        sizes = [len(image) for image in candidates]
        return [
            updated(image, embeddings=v) for image, v in zip(candidates, embeddings.split(sizes))
        ]
