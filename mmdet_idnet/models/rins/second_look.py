"""IDNet+'s RIN: a second look at each candidate, first alone and then among its neighbours."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.utils import InstanceList
from torch import Tensor, nn

from ..candidates import updated
from ..features import Features, Shape
from .base import BaseRIN
from .crops import crop
from .maps import CoarseMap, FineMap
from .neighbours import STATISTICS, summarize

_CONTEXT = 1.2  # a crop shows a margin, so that the box can grow
_MESSAGE = 48  # channels that a candidate shares with its neighbours
_GEOMETRY = 9  # three measures of confidence, the offset from the prior, and the size


def _mlp(before: int, hidden: int, after: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(before, hidden), nn.ReLU(), nn.Linear(hidden, after))


def _sides(boxes: Tensor) -> Tensor:
    return (boxes[:, 2:] - boxes[:, :2]).clamp(min=1).repeat(1, 2)


class _Readout(nn.Linear):
    """A quality logit, a box and an embedding. It starts out near the box head's own answer."""

    def __init__(self, channels: int, embed_channels: int) -> None:
        super().__init__(channels, 5 + embed_channels)
        with torch.no_grad():
            self.weight[:5] *= 0.05
            self.bias[:5] = 0

    def forward(self, x: Tensor, boxes: Tensor, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        out = super().forward(x).float()
        # Each side moves by less than half the box, so a box never turns inside out.
        shift = 0.45 * torch.tanh(out[:, 1:5] / 4.5) * (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
        return logits / 2 - 1 + out[:, 0], boxes + shift, F.normalize(out[:, 5:], dim=1)


@MODELS.register_module()
class SecondLookRIN(BaseRIN):
    """Predicts each candidate's quality, a corrected box and an identity.

    Quality, the new score, is the share of the IoU thresholds 0.5:0.95 that the box will pass.
    For the loss, the output also has `logits`, `class_log_probs`, the `uncorrected` boxes, and
    the first look's `first_logits` and `first_bboxes`.
    """

    rescores = True

    def __init__(
        self,
        shapes: Features[Shape],
        num_classes: int,
        map_channels: int = 64,
        hidden_channels: int = 192,
        embed_channels: int = 16,
    ) -> None:
        super().__init__()
        self.maps = nn.ModuleList([CoarseMap(shapes, map_channels)])
        if FineMap.source(shapes) is not None:
            self.maps.append(FineMap(shapes))
        self.from_crops = nn.ModuleList(
            nn.Linear(source.channels * source.crop_size**2, hidden_channels)
            for source in self.maps
        )
        self.classifier = nn.Linear(hidden_channels, num_classes)
        self.from_geometry = _mlp(_GEOMETRY, 64, hidden_channels)
        self.from_class = nn.Embedding(num_classes, hidden_channels)
        nn.init.normal_(self.from_class.weight, std=0.1)
        self.alone = nn.Sequential(nn.LayerNorm(hidden_channels), _mlp(*[hidden_channels] * 3))
        self.first_norm = nn.LayerNorm(hidden_channels)
        self.first_readout = _Readout(hidden_channels, 0)

        self.message = nn.Linear(hidden_channels, _MESSAGE)
        heard = 2 * (_MESSAGE + STATISTICS)
        self.among = _mlp(hidden_channels + 5 + heard, hidden_channels, hidden_channels)
        self.norm = nn.LayerNorm(hidden_channels)
        self.readout = _Readout(hidden_channels, embed_channels)

    def _appearance(self, features: Features, boxes: Sequence[Tensor]) -> Tensor:
        parts = []
        for source, linear in zip(self.maps, self.from_crops):
            pairs = zip(source(features), boxes)
            crops = (crop(*pair, source.stride, source.crop_size, _CONTEXT) for pair in pairs)
            parts.append(torch.cat([linear(image_crops) for image_crops in crops]))
        return sum(parts)

    def forward(
        self, features: Features, candidates: InstanceList, image_shapes: Sequence[tuple]
    ) -> InstanceList:
        sizes = [len(image) for image in candidates]
        boxes, scores, labels, priors, foreground = (
            torch.cat([image[key] for image in candidates])
            for key in ('bboxes', 'scores', 'labels', 'priors', 'foreground')
        )
        # The factors below bring each input to about unit size; 48 px is a typical object's side.
        x = self._appearance(features, boxes.split(sizes))
        # A second opinion on the class, from the crops alone, joins the box head's logit.
        class_log_probs = self.classifier(F.layer_norm(x, x.shape[1:])).float().log_softmax(1)
        logits, sides = torch.logit(scores, 1e-4), _sides(boxes)
        confidence = torch.stack([logits / 3, scores, foreground], 1)
        geometry = [5 * ((priors - boxes) / sides).clamp(-2, 2), (sides[:, :2] / 48).log()]
        x = x + self.from_geometry(torch.cat([confidence, *geometry], 1)) + self.from_class(labels)
        logits = logits + class_log_probs.gather(1, labels[:, None])[:, 0]
        x = x + self.alone(x)
        normed = self.first_norm(x)
        first_logits, first_boxes, _ = self.first_readout(normed, boxes, logits)

        seen = self.message(normed), first_boxes.detach(), first_logits.detach().sigmoid(), labels
        heard = torch.cat(
            [summarize(*image) for image in zip(*(part.split(sizes) for part in seen))]
        )
        guess = torch.cat([first_logits[:, None] / 2, 10 * (first_boxes - boxes) / sides], 1)
        x = x + self.among(torch.cat([normed, guess.detach(), heard], 1))
        logits, corrected, embeddings = self.readout(self.norm(x), boxes, logits)

        fields = dict(
            bboxes=corrected,
            scores=logits.sigmoid(),
            embeddings=embeddings,
            logits=logits,
            first_logits=first_logits,
            first_bboxes=first_boxes,
            uncorrected=boxes,
            class_log_probs=class_log_probs,
        )
        per_image = zip(*(value.split(sizes) for value in fields.values()))
        return [
            updated(image, **dict(zip(fields, new))) for image, new in zip(candidates, per_image)
        ]
