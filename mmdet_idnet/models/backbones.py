"""Backbones that put their stem, the paper's input to the RIN, before their usual outputs."""

from mmcv.cnn import VGG
from mmdet.models import ResNet
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn


@MODELS.register_module()
class ResNetWithStem(ResNet):
    """A ResNet whose first output is conv1 after pooling: stride 4, `stem_channels` deep."""

    returns_stem = True

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        stem = self.stem(x) if self.deep_stem else self.relu(self.norm1(self.conv1(x)))
        maps = [self.maxpool(stem)]
        for name in self.res_layers:
            maps.append(getattr(self, name)(maps[-1]))
        return (maps[0], *(maps[1 + index] for index in sorted(self.out_indices)))


@MODELS.register_module()
class VGG16(BaseModule):
    """Plain VGG-16. Returns pool2 (stride 4, 128 channels) and conv5_3 (stride 16, 512).

    The keys are torchvision's. The two blocks up to pool2 are frozen, as in Faster R-CNN.
    """

    returns_stem = True

    def __init__(self, init_cfg: dict | None = None) -> None:
        super().__init__(init_cfg)
        vgg = VGG(16, with_last_pool=False)
        vgg.init_weights()
        self.features = vgg.features
        self._stem_end = vgg.range_sub_modules[1][1]
        self.features[: self._stem_end].requires_grad_(False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        stem = self.features[: self._stem_end](x)
        return stem, self.features[self._stem_end :](stem)


@MODELS.register_module()
class VGG16Classifier(BaseModule):
    """VGG-16's fc6 and fc7, as a RoI head's `shared_head`. The keys are torchvision's."""

    def __init__(self, channels: int = 4096, init_cfg: dict | None = None) -> None:
        super().__init__(init_cfg)
        self.classifier = nn.Sequential(
            *(nn.Linear(512 * 7 * 7, channels), nn.ReLU(inplace=True), nn.Dropout()),
            *(nn.Linear(channels, channels), nn.ReLU(inplace=True), nn.Dropout()),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(x.flatten(1))
