"""Where true objects are lost, and how many candidates are correct, gathered during a sweep."""

import collections

import numpy as np
import torch
from mmengine.structures import InstanceData

from ..dpp import box_iou
from ..models import IDNet
from ..models.candidates import best_candidates, rescaled
from .methods import Setting
from .outcomes import judge
from .sweep import Run, View
from .truth import Detections, ImageTruth

FATES = (
    'found',
    'low score',
    'max_per_img',
    'selection',
    'max_candidates',
    'score_thr',
    'no proposal',
)
_CANDIDATE_SCORE = 0.01  # the paper's cut for the share of correct candidates
# Past max_per_img, selection is followed this much further: its time grows with the picks.
_MORE_PICKS, _MAX_FOLLOWED = 1000, 4000
_SAME_BOX = 0.7  # the IoU above which two labels are on one box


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
        thresholds: the score threshold of each run.
    """

    def __init__(self, model: IDNet, thresholds: list[float]) -> None:
        self.model, self.thresholds, self.settings = model, thresholds, model.head.settings
        self.fates: dict[int, collections.Counter] = collections.defaultdict(collections.Counter)
        self.candidates, self.correct = np.zeros((2, model.head.class_count), np.int64)

    def _proposed(self, view: View) -> np.ndarray:
        """Which objects have a box at any score. Counts the correct candidates on the way."""
        (every,) = self.model.candidates(view.features, [view.sample], score_thr=0.0)
        every, proposed = rescaled(every, view.sample.metainfo), np.zeros(len(view.truth), bool)
        counted = every.labels[every.scores > _CANDIDATE_SCORE].cpu().numpy()
        self.candidates += np.bincount(counted, minlength=len(self.candidates))
        for label in np.unique(view.truth.objects.label):
            of_class = every[every.labels == label]
            covered = _covered(of_class, view.truth)
            proposed |= covered.any(0)
            confident = (of_class.scores > _CANDIDATE_SCORE).cpu().numpy()
            self.correct[label] += covered[confident].any(1).sum()
        return proposed

    def _picks(self, view: View, setting: Setting, count: int) -> Detections:
        candidates = view.offered_to(setting)
        if not 0 < count <= _MAX_FOLLOWED // 2:
            candidates = best_candidates(candidates, _MAX_FOLLOWED)
        indices, scores = setting.selection.post_process(candidates, count)
        boxes, labels = candidates.bboxes[indices], candidates.labels[indices]
        return Detections.of(dict(bboxes=boxes, scores=scores, labels=labels))

    def __call__(self, view: View, runs: list[Run]) -> None:
        truth, proposed, limit = view.truth, self._proposed(view), self.settings.max_per_img
        offered = {key: _covered(seen, truth).any(0) for key, seen in view.candidates.items()}
        if True in offered:
            offered[True] |= _covered(self.settings.shortlist(view.candidates[False]), truth).any(0)
        for index, threshold in enumerate(self.thresholds):
            setting, found = runs[index].setting, runs[index].detections[-1]
            picks = self._picks(view, setting, limit + _MORE_PICKS if limit > 0 else -1)
            capped = Detections(*(column[:limit] for column in picks)) if limit > 0 else picks
            # An object's fate is the last stage that it reached.
            reached = [
                _found(found, truth, threshold),
                _found(found, truth) | _found(capped, truth),
                _found(picks, truth),
                offered[setting.selection.with_rin],
                offered[False],
                proposed,
            ]
            self.fates[index].update(np.select(reached, FATES[:-1], FATES[-1]).tolist())
