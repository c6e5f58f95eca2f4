"""IDNet+'s RIN: a second look at each candidate, first alone and then among its neighbours."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.utils import InstanceList
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ...errors import InputError
from ..candidates import logit
from ..features import Features, Shape
from ..selection import HeadSettings
from .base import BaseRIN
from .crops import FromCrop, crop
from .groups import chosen, leaders_of
from .maps import CoarseMap, FineMap
from .neighbours import STATISTICS, sides_of, summarize
from .readouts import MIN_PARTNER_LOGIT, PARTNER, PartnerReadout, Readout, with_partners

_CONTEXT = 1.2  # a crop shows a margin, so that the box can grow
_MESSAGE = 48  # channels that a candidate shares with its neighbours
_ALWAYS = ('bboxes', 'scores', 'labels', 'rows')
_NEW = ('bboxes', 'scores', 'embeddings')
_GEOMETRY = 9  # three measures of confidence, the offset from the prior, and the size


def _mlp(before: int, hidden: int, after: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(before, hidden), nn.ReLU(), nn.Linear(hidden, after))


def _padded(fields: dict[str, Tensor], sizes: Tensor) -> dict[str, Tensor]:
    """A row for each image. Its end repeats the batch's first candidate, and is not `real`."""
    columns = torch.arange(int(sizes.max()))
    places = torch.where(columns < sizes[:, None], (sizes.cumsum(0) - sizes)[:, None] + columns, -1)
    places = places.to(fields['labels'])
    rows = places.clamp(min=0)
    return dict({key: value[rows] for key, value in fields.items()}, real=places >= 0)


@MODELS.register_module()
class SecondLookRIN(BaseRIN):
    """Predicts each candidate's quality, a corrected box and an identity.

    Quality is the share of the IoU thresholds 0.5:0.95 that the box will pass.

    Args:
        dilations: of the coarse map's 3 x 3 convolutions, one each.
        coarse_size: the samples along each side of a box, on that map.
        fine_channels: of the map of stride 4.
        group_iou: candidates that overlap a better one by more vote on its box, and get a look of
            their own only if there is room. With None, each gets a look and none votes.
        trust: the new score is quality^(1 - trust) * the detector's score^trust. It may be changed
            after training.
        dropout: of whole channels. The detector's features fit its training images too well.
        dense_head: also give the loss `dense`, the output that `dense_loss` needs.
        partners: each candidate also proposes a second object of its class at the same place. All
            the candidates on a heavily overlapped pair tend to fit the one in front.
    """

    rescores = True

    def __init__(
        self,
        shapes: Features[Shape],
        num_classes: int,
        map_channels: int = 64,
        hidden_channels: int = 192,
        embed_channels: int = 16,
        group_iou: float | None = None,
        trust: float = 0.0,
        dense_head: bool = False,
        dropout: float = 0.0,
        dilations: Sequence[int] = (1, 1),
        coarse_size: int = 7,
        fine_channels: int = 16,
        partners: bool = False,
    ) -> None:
        super().__init__()
        if not 0 <= trust <= 1 or not 0 < (1 if group_iou is None else group_iou) <= 1:
            raise InputError(f'trust ({trust}) and group_iou ({group_iou}) must lie in 0 to 1')
        self.group_iou, self.trust, self.has_partners = group_iou, trust, partners
        self.maps = nn.ModuleList(
            [CoarseMap(shapes, map_channels, dilations, coarse_size, dropout)]
        )
        if FineMap.source(shapes) is not None:
            self.maps.append(FineMap(shapes, fine_channels))
        self.from_crops = nn.ModuleList(
            FromCrop(source.channels, source.crop_size, hidden_channels) for source in self.maps
        )
        self.dense = nn.Conv2d(map_channels, 4 + num_classes, 1) if dense_head else None
        if self.dense is not None:
            nn.init.constant_(self.dense.bias[4:], -3)  # few pixels lie on a centre
        self.classifier = nn.Linear(hidden_channels, num_classes)
        self.from_geometry = _mlp(_GEOMETRY + STATISTICS * bool(group_iou), 64, hidden_channels)
        self.from_class = nn.Embedding(num_classes, hidden_channels)
        nn.init.normal_(self.from_class.weight, std=0.1)
        self.alone = nn.Sequential(nn.LayerNorm(hidden_channels), _mlp(*[hidden_channels] * 3))
        self.first_norm = nn.LayerNorm(hidden_channels)
        self.first_readout = Readout(hidden_channels, 0)

        self.message = nn.Linear(hidden_channels, _MESSAGE)
        heard = 2 * (_MESSAGE + STATISTICS)
        self.among = _mlp(hidden_channels + 5 + heard, hidden_channels, hidden_channels)
        self.norm = nn.LayerNorm(hidden_channels)
        self.readout = Readout(hidden_channels, embed_channels)
        if partners:
            self.partner = PartnerReadout(hidden_channels, embed_channels)

    def gather(self, candidates: InstanceData, settings: HeadSettings) -> InstanceData:
        if self.group_iou is None:
            return candidates
        columns = candidates.bboxes, candidates.scores, candidates.labels
        leaders = leaders_of(*columns, self.group_iou)
        if len(leaders) > settings.max_looks:
            leaders = leaders[settings.best_rows(candidates[leaders], settings.max_looks)]
        rows, boxes, votes = chosen(*columns, leaders, settings.max_looks)
        kept = {key: column[rows] for key, column in candidates.items()}
        return InstanceData(**dict(kept, bboxes=boxes, votes=votes))

    def for_loss(self, *inputs: object) -> dict[str, Any]:
        """All that `look` gives, as (B, K, ...) with `real` False on the padding."""
        return self(*inputs, for_loss=True)  # through DDP, if that wraps it

    def forward(
        self,
        features: Features,
        candidates: InstanceList,
        image_shapes: Sequence[tuple],
        for_loss: bool = False,
    ) -> Any:
        sizes = torch.tensor([len(image) for image in candidates])
        if not sizes.any() and not for_loss:  # the maps would cost as much as for a crowd
            nothing = candidates[0].scores.new_zeros(0, self.readout.out_features - 5)
            return [
                InstanceData(embeddings=nothing, **{key: image[key] for key in _ALWAYS})
                for image in candidates
            ]
        joined = {key: torch.cat([image[key] for image in candidates]) for key in self.inputs}
        images = None
        if len(sizes) > 1:
            images = torch.arange(len(sizes)).repeat_interleave(sizes).to(joined['labels'])
        maps, wide = self.maps_of(features)
        fields = self.look(maps, joined, images)
        if for_loss:
            dense = None if self.dense is None else (self.dense(wide), self.maps[0].stride)
            return dict(_padded(dict(fields, labels=joined['labels']), sizes), dense=dense)
        parts = {key: fields[key].split(sizes.tolist()) for key in self.outputs}
        return [
            InstanceData(labels=old.labels, rows=old.rows, **dict(zip(parts, new)))
            for old, new in zip(candidates, zip(*parts.values()))
        ]

    def spread(self, seen: InstanceData) -> InstanceData:
        return InstanceData(**with_partners(dict(seen.items())))

    @property
    def outputs(self) -> list[str]:
        """What selection needs of `look`."""
        return [*_NEW, *(PARTNER + key for key in (*_NEW, 'offered') if self.has_partners)]

    @property
    def inputs(self) -> list[str]:
        votes = ['votes'] * bool(self.group_iou)
        return ['bboxes', 'scores', 'labels', 'priors', 'foreground', *votes]

    def maps_of(self, features: Features) -> tuple[list[Tensor], Tensor]:
        """The maps to crop, and the wider one that the first was made from."""
        (coarse, wide), *fine = (source(features) for source in self.maps)
        return [coarse, *fine], wide

    def look(
        self, maps: list[Tensor], columns: Mapping[str, Tensor], images: Tensor | None = None
    ) -> dict[str, Tensor]:
        """On the `inputs` of a whole batch, in plain tensors, so that it can be traced.

        Args:
            images: each row's place in the batch, if that has more than one.
        """
        boxes, scores, labels, priors, foreground, *votes = (columns[key] for key in self.inputs)
        x = sum(
            linear(crop(batch, boxes, images, source.stride, source.crop_size, _CONTEXT))
            for source, batch, linear in zip(self.maps, maps, self.from_crops)
        )
        # A second opinion on the class, from the crops alone, joins the box head's logit.
        plain = F.layer_norm(x, self.norm.normalized_shape)
        class_log_probs = self.classifier(plain).float().log_softmax(1)
        # The factors below bring each input to about unit size; 48 px is a typical object's side.
        logits, sides = logit(scores, 1e-4), sides_of(boxes)
        confidence = torch.stack([logits / 3, scores, foreground], 1)
        geometry = [5 * ((priors - boxes) / sides).clamp(-2, 2), (sides[:, :2] / 48).log()]
        x = x + self.from_geometry(torch.cat([confidence, *geometry, *votes], 1))
        x = x + self.from_class(labels)
        logits = logits + class_log_probs.gather(1, labels[:, None])[:, 0]
        x = x + self.alone(x)
        normed = self.first_norm(x)
        first_logits, first_boxes, _ = self.first_readout(normed, boxes, logits)

        kinds = labels if images is None else labels + images * self.classifier.out_features
        opinion = first_boxes.detach(), first_logits.detach().sigmoid()
        heard = summarize(self.message(normed), *opinion, kinds)
        guess = torch.cat([first_logits[:, None] / 2, 10 * (first_boxes - boxes) / sides], 1)
        x = x + self.among(torch.cat([normed, guess.detach(), heard], 1))
        x = self.norm(x)
        fields = dict(
            self._answer(self.readout(x, boxes, logits), scores),
            first_logits=first_logits,
            first_bboxes=first_boxes,
            uncorrected=boxes,
            class_log_probs=class_log_probs,
        )
        if self.has_partners:
            second = self._answer(self.partner(x, boxes), scores)
            second['offered'] = second['logits'] > MIN_PARTNER_LOGIT
            fields.update({PARTNER + key: value for key, value in second.items()})
        return fields

    def _answer(self, read: tuple[Tensor, Tensor, Tensor], scores: Tensor) -> dict[str, Tensor]:
        logits, boxes, embeddings = read
        return dict(
            bboxes=boxes,
            scores=logits.sigmoid() ** (1 - self.trust) * scores**self.trust,
            embeddings=F.normalize(embeddings, dim=1),
            logits=logits,
        )
