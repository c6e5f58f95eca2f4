"""Puts a selection's scores on the stock detector's scale, so that old thresholds still hold.

On the same images, our k-th best score of a class maps to the stock detector's k-th best. Any
threshold then keeps as many detections as it did, and the order within a class does not change.
No labels are needed.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor, nn

from .candidates import logit, upright
from .selection import HeadSettings, Selection

# A map is a line through its values at evenly spaced logits: scores from 1e-6 to 0.9999.
_FIRST_LOGIT, _LOGIT_STEP, _KNOTS = -14.0, 0.125, 186
# A class with so many stock detections takes half of its map from the map of all classes.
_RARE = 20
# The stock detector can score under its own `score_thr`, through centerness or Soft-NMS. That
# tail is squeezed into so narrow a band above the threshold.
_BAND = 0.005
# Where NMS deletes many true objects, we have more results worth keeping than it has. So this many
# times its number stay in that band, and only the rest fall under the threshold.
_SPARE = 3
_IN_USE = 0.1  # from here, a `score_thr` is one that users work at, and none are to spare
_SAMPLE_SIZE = 100_000  # candidates kept on each side of the RIN, for other selections: 5 MB


class Scores(NamedTuple):
    """Of detections, from any number of images."""

    scores: Tensor
    labels: Tensor

    @classmethod
    def picked(cls, candidates: InstanceData, selection: Selection, max_num: int) -> 'Scores':
        indices, scores = selection.post_process(candidates, max_num)
        return cls(scores.float(), candidates.labels[indices])

    @classmethod
    def joined(cls, parts: Sequence['Scores']) -> 'Scores':
        return cls(*map(torch.cat, zip(*parts)))


class Observation(NamedTuple):
    """What fitting needs from one image."""

    ours: Scores
    boxes: Tensor  # of ours
    stock: Scores
    sample: dict[str, Tensor]  # of the candidates, before the RIN and after it


class Observer:
    """Keeps each image's candidates too, until its share of the sample is full."""

    def __init__(self, settings: HeadSettings, shares: int = 1) -> None:
        self.settings = settings
        self.room = dict.fromkeys(('before', 'after'), _SAMPLE_SIZE // shares)

    def __call__(self, candidates: InstanceData, seen: InstanceData) -> Observation:
        """`seen` is the RIN's view of the shortlist of `candidates`. Both are on the CPU."""
        settings, sample = self.settings, {}
        chosen = seen if settings.selection.with_rin else candidates
        indices, scores = settings.selection.post_process(chosen, settings.max_per_img)
        stock = Scores.picked(candidates, settings.stock, settings.max_per_img)
        for side, kept in dict(before=settings.shortlist(candidates), after=seen).items():
            if self.room[side] > 0:
                self.room[side] -= len(kept)
                sample.update(_packed(side, kept, stock))
        ours = Scores(scores.float(), chosen.labels[indices])
        return Observation(ours, chosen.bboxes[indices], stock, sample)


def _packed(side: str, candidates: InstanceData, stock: Scores) -> dict[str, Tensor]:
    """Only overlaps and directions matter to a selection, so whole numbers are exact enough."""
    boxes = upright(candidates.bboxes)
    extent = boxes.abs().max().clamp(min=1) if len(boxes) else 1
    fields = dict(
        sizes=torch.tensor([len(boxes)]),
        bboxes=(boxes * (32_000 / extent)).round().short(),
        scores=candidates.scores.half(),
        labels=candidates.labels.short(),
        rows=candidates.rows.int(),
        embeddings=(127 * candidates.get('embeddings', boxes[:, :0])).round().to(torch.int8),
        stock_scores=stock.scores,
        stock_labels=stock.labels.short(),
    )
    return {f'{side}_{name}': value for name, value in fields.items()}


def _knots() -> np.ndarray:
    return 1 / (1 + np.exp(-_FIRST_LOGIT - _LOGIT_STEP * np.arange(_KNOTS)))


def _matched(ours: np.ndarray, stock: np.ndarray, knots: np.ndarray, floor: float) -> np.ndarray:
    """The stock score, at each knot, that has the knot's rank among our scores."""
    ours, stock = np.sort(ours), np.sort(stock)[::-1].astype(np.float64)
    band = floor + _BAND
    stock = np.where(stock < band, floor + _BAND * stock / band, stock)
    # Rank 0 is a score of 1, and the rank after the last is a score of 0.
    ranks = np.interp(knots, [0, *ours, 1], np.arange(len(ours) + 2)[::-1])
    last = (_SPARE if floor < _IN_USE else 1) * len(stock) + 1
    end = max(len(ours), last) + 1
    return np.interp(ranks, [*range(len(stock) + 1), last, end], [1, *stock, floor, 0])


def fit_table(ours: Scores, stock: Scores, num_classes: int, floor: float) -> Tensor:
    """(C, knots) each class's map. Results far past the stock ones map under `floor`."""
    knots = _knots()
    pooled = _matched(ours.scores.numpy(), stock.scores.numpy(), knots, floor)
    rows = []
    for label in range(num_classes):
        new, old = (side.scores[side.labels == label].numpy() for side in (ours, stock))
        evidence = min(len(new), len(old))
        weight = evidence / (evidence + _RARE)
        rows.append(weight * _matched(new, old, knots, floor) + (1 - weight) * pooled)
    table = np.array(rows)
    # A slight slope keeps the order where stock scores are equal, as saturated ones are.
    return torch.from_numpy(table * (1 - 1e-3 * (1 - knots))).float()


def apply_table(table: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    place = (logit(scores.float(), 1e-7) - _FIRST_LOGIT) / _LOGIT_STEP
    place = place.clamp(0, _KNOTS - 1)
    below = place.long().clamp(max=_KNOTS - 2)
    return torch.lerp(table[labels, below], table[labels, below + 1], place - below)


def least_kept(table: Tensor, floor: float) -> float:
    """Under this score, no class maps over `floor`."""
    dropped = int((table <= floor).all(0).cumprod(0).sum())
    return float(_knots()[dropped - 1]) if dropped else 0.0


class ScoreMap(nn.Module):
    """Saved with the weights once it is fitted. Until then it adds nothing to a checkpoint.

    A map is right only for the selection that it was fitted to. So it keeps a sample of
    candidates, and fits itself again from those when the config names another selection.
    """

    def __init__(self) -> None:
        super().__init__()
        self.clear()

    def clear(self) -> None:
        # Not buffers: their sizes vary, and they must not be averaged, cast or moved with a model.
        self._stored: dict[str, Tensor] = {}
        self._tables: dict[str, Tensor] = {}

    @property
    def is_fitted(self) -> bool:
        return bool(self._stored)

    @property
    def count_threshold(self) -> float | None:
        """On the stock scale, and so the same for every selection."""
        stored = self._stored.get('count_threshold')
        return None if stored is None else float(stored)

    @count_threshold.setter
    def count_threshold(self, value: float) -> None:
        self._stored['count_threshold'] = torch.tensor(value)

    def fit(self, images: Sequence[Observation], settings: HeadSettings, num_classes: int) -> None:
        ours = Scores.joined([image.ours for image in images])
        stock = Scores.joined([image.stock for image in images])
        self.clear()
        if not len(ours.scores) or not len(stock.scores):
            return
        self._stored = dict(
            table=fit_table(ours, stock, num_classes, settings.score_thr),
            selection=torch.tensor(list(settings.selection.key.encode()), dtype=torch.uint8),
            floor=torch.tensor(settings.score_thr),
        )
        for name in images[0].sample:
            parts = [image.sample[name] for image in images if name in image.sample]
            self._stored[name] = torch.cat(parts)

    def table(self, selection: Selection, max_num: int) -> Tensor:
        if selection.key not in self._tables:
            fitted_to = bytes(self._stored['selection'].tolist()).decode()
            same = fitted_to == selection.key
            table = self._stored['table'].float() if same else self._refit(selection, max_num)
            self._tables[selection.key] = table
        return self._tables[selection.key]

    def _refit(self, selection: Selection, max_num: int) -> Tensor:
        stored, side = self._stored, 'after' if selection.with_rin else 'before'
        sample = InstanceData(
            **{key: stored[f'{side}_{key}'].float() for key in ('bboxes', 'scores', 'embeddings')},
            **{key: stored[f'{side}_{key}'].long() for key in ('labels', 'rows')},
        )
        images = torch.arange(len(sample)).split(stored[f'{side}_sizes'].tolist())
        ours = Scores.joined([Scores.picked(sample[rows], selection, max_num) for rows in images])
        stock = Scores(stored[f'{side}_stock_scores'].float(), stored[f'{side}_stock_labels'])
        return fit_table(ours, stock, len(stored['table']), float(stored['floor']))

    def _save_to_state_dict(self, destination: dict, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: value for name, value in self._stored.items()})

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *_: Any) -> None:
        for key, value in state_dict.items():
            if key.startswith(prefix):
                self._stored[key.removeprefix(prefix)] = value.cpu()
                self._tables.clear()
