"""Fits a model's score map on plain images, and its counting threshold on their labels."""

import copy
from collections.abc import Callable, Sequence

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmengine.dist import all_gather_object, get_dist_info

from ..console import progress
from ..evaluation.outcomes import Outcomes
from ..evaluation.truth import Detections, ImageTruth
from ..models import IDNet
from ..models.candidates import rescaled
from ..models.score_map import SAMPLE_SIZE, Observation, apply_table

MAX_IMAGES = 1000  # a class with one object in ten images then has a hundred


def _views(packed: dict, mirrored: bool) -> list[dict]:
    if not mirrored or 'proposals' in packed['data_samples']:
        return [packed]
    return [packed, dict(copy.deepcopy(packed), inputs=packed['inputs'].flip(2))]


@torch.no_grad()
def calibrate(
    model: IDNet,
    image: Callable[[int], dict],
    count: int,
    record: Callable[[int], dict] | None = None,
    may_mirror: bool = False,
) -> None:
    """The ranks share the work.

    Args:
        image: gives a packed image, for any index under `count`.
        record: gives that image's record, if the model was not trained on it.
        may_mirror: a small set is also seen mirrored, since its few high scores fit a noisy map.
    """
    (rank, ranks), head, training = get_dist_info(), model.head, model.training
    observations: dict[int, list[Observation]] = {}
    room = SAMPLE_SIZE // ranks
    indices = np.random.default_rng(0).permutation(count)[:MAX_IMAGES].tolist()
    model.eval()
    for index in progress(indices[rank::ranks], 'Matching scores'):
        for number, view in enumerate(_views(image(index), may_mirror and count < MAX_IMAGES)):
            features, (sample,), (found,) = model.candidates_of(pseudo_collate([view]))
            (seen,) = head.look(features, [found], [sample.metainfo])
            found, seen = (rescaled(side, sample.metainfo) for side in (found, seen))
            sampled = room > 0 and not number
            room -= sampled * min(len(found), head.settings.max_candidates)
            observed = Observation.of(found, seen, head.settings, sampled)
            observations.setdefault(index, []).append(observed)
    model.train(training)
    for share in all_gather_object(observations):
        observations.update(share)
    every = [view for index in indices for view in observations[index]]
    head.rin.score_map.fit(every, head.settings, head.class_count)
    truths = [ImageTruth.of_record(record(index)) for index in indices] if record else []
    if head.has_score_map and any(map(len, truths)):
        plain = [observations[index][0] for index in indices]
        head.rin.score_map.count_threshold = _counting_threshold(model, plain, truths)


def _counting_threshold(
    model: IDNet, images: Sequence[Observation], truths: Sequence[ImageTruth]
) -> float:
    settings = model.head.settings
    table = model.head.rin.score_map.table(settings.selection, settings.max_per_img)
    detections = [
        Detections.of(dict(bboxes=boxes, scores=apply_table(table, *ours), labels=ours.labels))
        for ours, boxes, _, _ in images
    ]
    return Outcomes(detections, truths).counting_threshold()
