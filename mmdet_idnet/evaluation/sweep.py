"""One pass of the network over a split, with every setting replayed on each image's candidates.

Only detections are kept, so memory holds neither images nor candidates.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.dataset import pseudo_collate
from mmengine.structures import InstanceData

from ..console import progress
from ..datasets.batches import Batching
from ..models import IDNet
from ..models.candidates import moved, rescaled
from ..models.features import Features
from .methods import Setting
from .splits import Split
from .truth import Detections, ImageTruth

# Without the RIN, a user's detector does not take the fast path. Its time comes from a sample.
_TIME_STOCK_EVERY = 20


class View(NamedTuple):
    """What the network made of one image. Candidates are in the original's coordinates."""

    sample: DetDataSample
    truth: ImageTruth
    features: Features
    candidates: dict[bool, InstanceData]  # without the RIN, and with it

    def offered_to(self, setting: Setting) -> InstanceData:
        candidates = self.candidates[setting.selection.with_rin]
        if setting.proposals is None:
            return candidates
        return candidates[candidates.rows < setting.proposals]  # proposals come best first


@dataclass
class Run:
    """One setting's results on a split."""

    setting: Setting
    detections: list[Detections] = field(default_factory=list)
    selection_times: list[float] = field(default_factory=list)
    network_times: list[float] = field(default_factory=list)


def _timed(function: Callable, *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    result = function(*arguments)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


def _views(
    model: IDNet, split: Split, with_rin: bool, timed: bool
) -> Iterator[tuple[View, dict[bool, float]]]:
    """Each with the seconds that it took, without the RIN and with it."""
    batching, truths = Batching.on(model.data_preprocessor.device), iter(split.truths)
    positions = progress(range(len(split.indices)), f'Detecting on {split.name}')
    stock_factor = 1.0
    for number, batch in enumerate(batching.grouped(batching.loaded(split.sample, positions))):
        (features, samples, found), seconds = _timed(model.candidates_of, pseudo_collate(batch))
        if timed and number % _TIME_STOCK_EVERY == 1 and model.head.takes_fast_path(features[0]):
            with model.head.edited(fast_cpu=False):
                stock_factor = _timed(model.candidates_of, pseudo_collate(batch))[1] / seconds
        metas = [sample.metainfo for sample in samples]
        # Dozens of selections follow, and each would otherwise fetch these from the device.
        sides, times = {False: moved(found, 'cpu')}, {False: stock_factor * seconds / len(batch)}
        if with_rin:
            sides[True], extra = _timed(model.head.look, features, found, metas)
            times[True] = (seconds + extra) / len(batch)
        for index, (sample, meta) in enumerate(zip(samples, metas)):
            candidates = {key: rescaled(side[index], meta) for key, side in sides.items()}
            yield View(sample, next(truths), features.of_image(index), candidates), times


@torch.no_grad()
def sweep(
    model: IDNet,
    split: Split,
    settings: Sequence[Setting],
    observe: Callable[[View, list[Run]], None] | None = None,
    timed: bool = False,
) -> list[Run]:
    """`observe` sees each image once its detections have joined the runs.

    Args:
        timed: also time the detector off the fast path, for a report of the rivals' times.
    """
    runs = [Run(setting) for setting in settings]
    with_rin = any(setting.selection.with_rin for setting in settings)
    for view, times in _views(model, split, with_rin, timed):
        for run in runs:
            selection = run.setting.selection
            found, seconds = _timed(model.head.select, view.offered_to(run.setting), selection)
            run.detections.append(Detections.of(found))
            run.selection_times.append(seconds)
            run.network_times.append(times[selection.with_rin])
        if observe is not None:
            observe(view, runs)
    return runs


def best_of_each_method(runs: Sequence[Run], scores: Sequence[float]) -> dict[str, int]:
    """Each method's run with the highest score; the first, among equals."""
    methods = np.array([run.setting.method for run in runs])
    return {
        method: int(np.where(methods == method, scores, -np.inf).argmax())
        for method in dict.fromkeys(methods.tolist())
    }
