"""What a detector loses in AP, and gains in time, as its proposals and candidates are cut."""

import collections
import copy
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from matplotlib.figure import Figure
from mmengine.config import ConfigDict
from mmengine.dataset import pseudo_collate

from ..evaluation.average_precision import PROTOCOLS
from ..evaluation.splits import Split
from ..evaluation.truth import Detections
from ..models import IDNet
from ..models.conversion import as_stock, settings_of
from ..workflows.loading import build_as_written
from .timing import race

_PROPOSALS, _SCORE_THRS = (300, 150, 75), (0.05, 0.1, 0.2)
_SIDES = ('Your detector', 'IDNet+')


class Point(NamedTuple):
    setting: str
    aps: dict[str, float]  # by side
    times: dict[str, float]


def _cuts(model: IDNet, cfg: ConfigDict) -> Iterator[tuple[str, ConfigDict]]:
    """Both knobs are the stock detector's own, so that it gets them too."""
    yield 'As configured', cfg
    for count in (count for count in _PROPOSALS if count < (model.proposal_count or 0)):
        cut = copy.deepcopy(cfg)
        cut.test_cfg.rpn.max_per_img = count
        yield f'{count} proposals', cut
    for threshold in (value for value in _SCORE_THRS if value > model.head.settings.score_thr):
        cut = copy.deepcopy(cfg)
        settings_of(cut).score_thr = threshold
        yield f'score_thr {threshold}', cut


def _twin(model: IDNet, cfg: ConfigDict) -> Any:
    """A detector of another config that shares the model's weights, and so takes little memory."""
    twin, state = build_as_written(cfg, str(model.data_preprocessor.device)), model.state_dict()
    twin.load_state_dict(state, strict=False)
    for name, weight in twin.named_parameters():
        weight.data = state[name]
    return twin


@torch.no_grad()
def points(model: IDNet, cfg: ConfigDict, split: Split) -> Iterator[Point]:
    """Every setting of both sides takes its turn on each image, so that a machine whose speed
    drifts favours none. Loading the image is not timed."""
    evaluate = PROTOCOLS[split.protocol](split.truths, len(split.classes))
    positions, cuts = range(len(split.indices)), dict(_cuts(model, cfg))
    found: dict[str, list] = collections.defaultdict(list)

    def detect(detector: Any, name: str, batch: dict) -> None:
        results = detector.test_step(batch)[0].pred_instances
        found[name].append({key: results[key] for key in ('bboxes', 'scores', 'labels')})

    def ap(name: str) -> float:
        return 100 * evaluate(list(map(Detections.of, found[name][-len(positions) :])))['mAP']

    rivals: dict = {
        side + setting: functools.partial(detect, _twin(model, side_cfg), side + setting)
        for setting, cut in cuts.items()
        for side, side_cfg in zip(_SIDES, (as_stock(cut), cut))
    }
    times = race(rivals, positions, 1, lambda at: pseudo_collate([split.sample(at)]))
    for setting in cuts:
        aps = {side: ap(side + setting) for side in _SIDES}
        yield Point(setting, aps, {side: times[side + setting] for side in _SIDES})


def table(measured: list[Point]) -> list[list[str]]:
    heading = ['Setting', *(f'{side}, {unit}' for side in _SIDES for unit in ('AP', 'ms'))]
    return [heading] + [
        [setting, *(f'{values[side]:.1f}' for side in _SIDES for values in (aps, times))]
        for setting, aps, times in measured
    ]


def plot(measured: list[Point], title: str) -> Figure:
    figure = Figure(figsize=(6.4, 4.2), layout='constrained')
    axes = figure.subplots()
    for side, colour in zip(_SIDES, ('#8c959f', '#0072b2')):
        for knob, marker in (('proposals', 'o'), ('score_thr', 's')):
            line = [measured[0], *(point for point in measured if knob in point.setting)]
            places = [(point.times[side], point.aps[side]) for point in line]
            if len(line) > 1:
                axes.plot(*zip(*places), marker=marker, color=colour, label=f'{side}: {knob}')
            for point, place in zip(line[1:], places[1:]):
                value = point.setting.replace(knob, '').strip()
                axes.annotate(value, place, (5, -10), textcoords='offset points', size=8)
    axes.set(xlabel='Milliseconds an image', ylabel='AP', title=title)
    axes.legend(fontsize=8)
    return figure
