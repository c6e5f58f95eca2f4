"""Fits a model's score map on plain images."""

from collections.abc import Callable

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmengine.dist import all_gather_object, get_dist_info

from ..models import IDNet
from ..models.score_map import SAMPLE_SIZE, Observation

MAX_IMAGES = 1000  # a class with one object in ten images then has a hundred


@torch.no_grad()
def fit_score_map(model: IDNet, image: Callable[[int], dict], count: int) -> None:
    """`image(index)` is a packed image, for any index under `count`. The ranks share the work."""
    (rank, ranks), head, training = get_dist_info(), model.head, model.training
    observations, room = [], SAMPLE_SIZE // ranks
    model.eval()
    for index in np.random.default_rng(0).permutation(count)[:MAX_IMAGES][rank::ranks].tolist():
        features, samples, (candidates,) = model.candidates_of(pseudo_collate([image(index)]))
        (seen,) = head.look(features, [candidates], [samples[0].metainfo])
        observations.append(Observation.of(candidates, seen, head.settings, sampled=room > 0))
        room -= len(seen)
    model.train(training)
    gathered = [one for share in all_gather_object(observations) for one in share]
    head.rin.score_map.fit(gathered, head.settings, head.class_count)
