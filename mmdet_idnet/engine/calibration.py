"""Fits a model's score map on plain images, and its counting threshold on their labels."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmengine.dist import all_gather_object, get_dist_info

from ..console import progress
from ..evaluation.outcomes import Outcomes
from ..evaluation.truth import Detections, ImageTruth
from ..models import IDNet
from ..models.candidates import moved, rescaled
from ..models.score_map import Observation, Observer, apply_table

MAX_IMAGES = 1000  # a class with one object in ten images then has a hundred
_MAX_GAP = 0.002  # far more than rounding, and too little to change what a threshold means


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
    observe, observations = Observer(head.settings, ranks), {}
    indices = np.random.default_rng(0).permutation(count)[:MAX_IMAGES].tolist()
    mirrors = (False, True) if may_mirror and count < MAX_IMAGES else (False,)
    views = list(itertools.product(mirrors, indices))
    model.eval()
    for mirrored, index in progress(views[rank::ranks], 'Matching scores'):
        packed = image(index)
        if mirrored:
            if 'proposals' in packed['data_samples']:
                continue
            packed = dict(packed, inputs=packed['inputs'].flip(2))
        features, (sample,), found = model.candidates_of(pseudo_collate([packed]))
        found = moved(found, 'cpu')
        sides = *found, *head.look(features, found, [sample.metainfo])
        observations[mirrored, index] = observe(*(rescaled(s, sample.metainfo) for s in sides))
    model.train(training)
    for share in all_gather_object(observations):
        observations.update(share)
    every = [observations[view] for view in views if view in observations]
    head.rin.score_map.fit(every, head.settings, head.class_count)
    truths = [ImageTruth.of_record(record(index)) for index in indices] if record else []
    if head.has_score_map and any(map(len, truths)):
        plain = [observations[False, index] for index in indices]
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
    outcomes = Outcomes(detections, truths)
    # The best threshold is the score of a detection, which another runtime may round down. So
    # the one to save lies between it and the next.
    best = outcomes.counting_threshold()
    return (best + float(outcomes.scores[outcomes.scores < best].max(initial=best - _MAX_GAP))) / 2
