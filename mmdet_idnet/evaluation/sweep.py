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
from mmengine.structures import InstanceData
from tqdm import tqdm

from ..models import IDNet
from ..models.candidates import box_head_outputs, rescaled, select, to_candidates
from .methods import Setting
from .splits import Split
from .truth import Detections, ImageTruth


class View(NamedTuple):
    """What the network made of one image. Candidates are in the original's coordinates."""

    sample: DetDataSample
    truth: ImageTruth
    outputs: InstanceData  # the box head's, for every RoI and class
    candidates: dict[bool, InstanceData]  # without the RIN, and with it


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


def _views(model: IDNet, split: Split, with_rin: bool) -> Iterator[tuple[View, dict[bool, float]]]:
    head = model.roi_head

    def detector(inputs: torch.Tensor, sample: DetDataSample) -> tuple:
        features = model.features(inputs)
        proposals = model.proposals(features, [sample])
        (outputs,) = box_head_outputs(head, features.neck, proposals, [sample.metainfo])
        return features, outputs, to_candidates(outputs, head.test_cfg['score_thr'])

    for index, truth in zip(tqdm(split.indices, split.name, unit='image'), split.truths):
        batch = model.data_preprocessor({key: [v] for key, v in split.dataset[index].items()})
        (sample,) = batch['data_samples']
        (features, outputs, own), seconds = _timed(detector, batch['inputs'], sample)
        candidates, times = {False: rescaled(own, sample.metainfo)}, {False: seconds}
        if with_rin:
            (seen,), extra = _timed(head.look, features, [own], [sample])
            candidates[True], times[True] = rescaled(seen, sample.metainfo), seconds + extra
        yield View(sample, truth, outputs, candidates), times


@torch.no_grad()
def sweep(
    model: IDNet,
    split: Split,
    settings: Sequence[Setting],
    observe: Callable[[View, list[Run]], None] | None = None,
) -> list[Run]:
    """`observe` sees each image once its detections have joined the runs."""
    runs, max_num = [Run(setting) for setting in settings], model.roi_head.test_cfg['max_per_img']
    for view, times in _views(model, split, any(setting.with_rin for setting in settings)):
        for run in runs:
            candidates = view.candidates[run.setting.with_rin]
            found, seconds = _timed(select, candidates, run.setting.post_process, max_num)
            run.detections.append(Detections.of(found))
            run.selection_times.append(seconds)
            run.network_times.append(times[run.setting.with_rin])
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
