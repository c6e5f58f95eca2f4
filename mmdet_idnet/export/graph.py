"""What follows the detector's trunk, for one image, in a form that can be traced."""

import dataclasses
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import InputError
from ..models import IDNet, SecondLookRIN
from ..models.candidates import upright
from ..models.families.tracing import SEARCHED, Columns, Suppress, tracer_of
from ..models.features import Features
from ..models.rins.groups import chosen
from ..models.rins.readouts import with_partners
from ..models.score_map import apply_table, least_kept
from .selector import is_exportable, select

MAX_CANDIDATES = 12_000  # the graph holds their matrices whole, at 600 MB each
_UNLIMITED_ROWS = 1000  # of the output, for a model with no max_per_img


def _take(columns: Columns, rows: Tensor) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def _leading(columns: Columns, count: Tensor) -> Columns:
    """At least one row stays, so that no layer gets an empty batch. It may score 0."""
    return _take(columns, torch.arange(count.clamp(min=1)))


class Trunk(nn.Module):
    """A batch of images to the detector's maps, as a flat list."""

    def __init__(self, model: IDNet) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        features = self.model.extract_feat(images)
        self.layout = len(features), features.stem is not None
        return (*features, *[features.stem] * self.layout[1], *features.backbone)

    def features(self, maps: list[Tensor]) -> Features:
        levels, has_stem = self.layout
        return Features(
            maps[:levels], maps[levels] if has_stem else None, maps[levels + has_stem :]
        )


class Detect(nn.Module):
    """An image and its maps, with no batch axis, to (K, 5) boxes with scores and (K,) labels."""

    def __init__(self, trunk: Trunk, suppress: Suppress) -> None:
        super().__init__()
        self.trunk, self.suppress, self.tracer = trunk, suppress, tracer_of(trunk.model)
        head, settings = trunk.model.head, trunk.model.head.settings
        selection = settings.selection
        self.rows = settings.max_per_img if settings.max_per_img > 0 else _UNLIMITED_ROWS
        is_nms = selection.is_stock and selection.nms.get('type', 'nms') == 'nms'
        selector: Any = getattr(selection.post_process, 'selector', None)
        self.selector = selector
        is_ours = selector and selection.with_rin and isinstance(head.rin, SecondLookRIN)
        if not is_nms and not (is_ours and is_exportable(selector)):
            raise InputError(
                f'The post-process {selection.nms} cannot be exported: only IDNet+ as `retrofit` '
                'writes it can, and plain NMS'
            )
        if is_ours and settings.max_candidates > MAX_CANDIDATES:
            raise InputError(
                f'max_candidates is {settings.max_candidates:,}, and export takes at most '
                f'{MAX_CANDIDATES:,}. Lower it with --cfg-options.'
            )
        self.table = None
        if is_ours and settings.score_map and head.has_score_map:
            self.table = head.rin.score_map.table(selection, settings.max_per_img)
            # Each step of the search is dear here, so it stops where its picks would be dropped.
            least = max(selector.min_gain, least_kept(self.table, settings.score_thr))
            self.selector = dataclasses.replace(selector, min_gain=least)

    def _size(self, image: Tensor) -> Tensor:
        """(width, height) without the padding, which the stock heads keep their boxes out of."""
        padding = self.trunk.model.data_preprocessor.pad_value
        drawn = (image[0] - padding).abs()
        ends = (drawn.max(axis).values.sign() for axis in (0, 1))
        return torch.stack([(end * (1 + torch.arange(end.shape[0]))).max() for end in ends])

    def _kept(self, columns: Columns, nms: dict, most: int) -> Tensor:
        """mmcv's `batched_nms`, which moves each class aside."""
        boxes = columns['bboxes']
        if not nms.get('class_agnostic'):
            boxes = boxes + (columns['labels'] * (boxes.max() + 1))[:, None]
        return self.suppress(boxes, columns['scores'], nms['iou_threshold'], most)

    def _best_rows(self, columns: Columns, count: int) -> Tensor:
        """`HeadSettings.best_rows`, for columns that have the best first."""
        settings, scores = self.trunk.model.head.settings, columns['scores']
        wanted, nms = torch.arange(scores.shape[0]) < count, settings.stock.nms
        if settings.keep_stock_above is not None and nms.get('type', 'nms') == 'nms':
            confident = dict(columns, scores=scores * (scores > settings.keep_stock_above))
            detected = self._kept(confident, nms, self.rows)
            wanted = wanted | (torch.zeros_like(scores).scatter(0, detected, 1.0) > 0)
        return wanted.nonzero()[:, 0]

    def _shortlist(self, columns: Columns) -> Columns:
        count = self.trunk.model.head.settings.max_candidates
        best = columns['scores'].topk(SEARCHED * count)
        columns = _leading(_take(columns, best.indices), (best.values > 0).sum())
        return _take(columns, self._best_rows(columns, count))

    def _gathered(self, columns: Columns) -> Columns:
        """`SecondLookRIN.gather`."""
        head, scores = self.trunk.model.head, columns['scores']
        columns = dict(columns, bboxes=upright(columns['bboxes']))
        if head.rin.group_iou is None:
            return columns
        every = dict(columns, scores=scores + 1e-30)  # a lone row that scores 0 must stay
        leaders = self._kept(every, dict(iou_threshold=head.rin.group_iou), 2 * MAX_CANDIDATES)
        leaders = leaders[self._best_rows(_take(columns, leaders), head.settings.max_looks)]
        offered = columns['bboxes'], scores, columns['labels']
        rows, boxes, votes = chosen(*offered, leaders, head.settings.max_looks)
        return dict(_take(columns, rows), bboxes=boxes, votes=votes)

    def _second_look(self, features: Features, columns: Columns, size: Tensor) -> Columns:
        head, columns = self.trunk.model.head, self._gathered(self._shortlist(columns))
        settings, maps = head.settings, head.rin.maps_of(features)[0]
        fields = head.rin.look(maps, columns)
        kept = dict(labels=columns['labels'], stock_scores=columns['scores'])
        seen = with_partners(kept | {key: fields[key] for key in head.rin.outputs})
        boxes, labels = seen['bboxes'], seen['labels']
        if head.clips_boxes:
            boxes = boxes.clamp(min=0).minimum(size.repeat(2))
        offered = boxes, seen['scores'] * (seen['stock_scores'] > 0), labels, seen['embeddings']
        picks, scores = select(self.selector, offered, self.rows)
        if self.table is not None:
            scores = apply_table(self.table, scores, labels[picks]) * (scores > 0)
            scores = scores * (scores > settings.score_thr)
        return dict(bboxes=boxes[picks], scores=scores, labels=labels[picks])

    def forward(self, image: Tensor, *maps: Tensor) -> tuple[Tensor, Tensor]:
        model, features = self.trunk.model, self.trunk.features([level[None] for level in maps])
        size, selection = self._size(image), model.head.settings.selection
        found = self.tracer(model, features, size, self.suppress)
        if selection.is_stock:
            found = _take(found, self._kept(found, selection.nms, self.rows))
        else:
            found = self._second_look(features, found, size)
        table = torch.cat([found['bboxes'], found['labels'][:, None], found['scores'][:, None]], 1)
        table = F.pad(table * (table[:, 5:] > 0), (0, 0, 0, self.rows))
        table = table[table[:, 5].topk(self.rows).indices]
        return torch.cat([table[:, :4], table[:, 5:]], 1), table[:, 4].long()
