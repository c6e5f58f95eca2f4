"""Where true objects are lost, and how many candidates are correct, gathered during a sweep."""

import collections

import numpy as np
import torch
from mmengine.structures import InstanceData

from ..dpp import box_iou
from ..models.candidates import best_candidates, rescaled, select
from .outcomes import judge
from .sweep import Run, View
from .truth import Detections, ImageTruth

FATES = ('found', 'low score', 'max_per_img', 'selection', 'score_thr', 'no proposal')
_CANDIDATE_SCORE = 0.01  # the paper's cut for the share of correct candidates
_MAX_UNCAPPED = 10_000
_SAME_BOX = 0.7


def _found(detections: Detections, truth: ImageTruth, threshold: float = 0.0) -> np.ndarray:
    matches = judge(detections, truth)[0][0]
    return np.isin(np.arange(len(truth)), matches[detections.scores >= threshold])


def _covered(instances: InstanceData, truth: ImageTruth) -> np.ndarray:
    """(N, G) whether each candidate is good enough for each object."""
    return truth.iou(instances.bboxes.cpu().numpy(), instances.labels.cpu().numpy()) >= 0.5


def second_labels(found: Detections, truth: ImageTruth, threshold: float) -> int:
    """False detections that repeat a better detection's box, on a true object, in another class."""
    kept = found.scores >= threshold
    wrong = judge(found, truth)[0][0][kept] < 0
    boxes, labels = torch.from_numpy(found.boxes[kept]).double(), found.labels[kept]
    repeats = np.tril((box_iou(boxes, boxes).numpy() > _SAME_BOX) & (labels[:, None] != labels))
    on_object = box_iou(boxes, torch.from_numpy(truth.objects.corners)).numpy() >= 0.5
    # A wrong label counts whether it outscores the right one or not.
    beside = repeats.any(1) | (repeats & ~wrong[:, None]).any(0)
    return int((wrong & beside & on_object.any(1)).sum())


class Diagnosis:
    """An observer for `sweep`.

    Args:
        thresholds: the score threshold of each run to follow, by its place among the runs.
    """

    def __init__(self, thresholds: dict[int, float], num_classes: int, max_num: int) -> None:
        self.thresholds, self.max_num = thresholds, max_num
        self.fates: dict[int, collections.Counter] = collections.defaultdict(collections.Counter)
        self.candidates, self.correct = np.zeros((2, num_classes), np.int64)

    def __call__(self, view: View, runs: list[Run]) -> None:
        truth, proposed = view.truth, np.zeros(len(view.truth), bool)
        scores = view.outputs.scores[:, :-1]
        self.candidates += (scores > _CANDIDATE_SCORE).sum(0).cpu().numpy()
        for label in np.unique(truth.objects.label):
            labels = torch.full_like(scores[:, 0], label, dtype=torch.long)
            own = InstanceData(bboxes=view.outputs.bboxes[:, label], labels=labels)
            covered = _covered(rescaled(own, view.sample.metainfo), truth)
            proposed |= covered.any(0)
            self.correct[label] += covered[(scores[:, label] > _CANDIDATE_SCORE).cpu()].any(1).sum()

        offered = {key: _covered(own, truth).any(0) for key, own in view.candidates.items()}
        for index, threshold in self.thresholds.items():
            setting, found = runs[index].setting, runs[index].detections[-1]
            uncapped = found
            if len(found.scores) == self.max_num:
                candidates = best_candidates(view.candidates[setting.with_rin], _MAX_UNCAPPED)
                uncapped = Detections.of(select(candidates, setting.post_process, -1))
            # An object's fate is the last stage that it reached.
            reached = [
                _found(found, truth, threshold),
                _found(found, truth),
                _found(uncapped, truth),
                offered[False] | offered[setting.with_rin],
                proposed,
            ]
            self.fates[index].update(np.select(reached, FATES[:-1], FATES[-1]).tolist())
