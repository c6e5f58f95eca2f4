"""The images that phase 2 trains on."""

import collections

import numpy as np
import pytest
import torch
from tiny import sample

from mmdet_idnet.datasets.augmentation import Augmentation
from mmdet_idnet.datasets.rin_images import RinImages


@pytest.mark.parametrize('channels', [1, 3, 5])
@pytest.mark.parametrize('seed', range(8))
def test_a_box_stays_on_its_object_in_any_number_of_channels(channels, seed):
    image, labelled = torch.zeros(channels, 128, 128), sample(torch.tensor([[16.0, 40, 56, 100]]))
    image[:, 40:100, 16:56] = 1000
    changed = Augmentation()(image, labelled, 32, np.random.default_rng(seed))
    rows, columns = (changed[0] > (changed.max() + changed.min()) / 2).nonzero().T
    drawn = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    assert (drawn - labelled.gt_instances.bboxes[0]).abs().max() <= 2
    assert len(changed) == channels and changed.shape[1] % 32 == changed.shape[2] % 32 == 0


def test_flips_and_colour_changes_can_be_switched_off():
    image = torch.full((3, 128, 128), 100, dtype=torch.uint8)
    image[0, :, :64] = 200
    for seed in range(10):
        labelled, rng = sample(torch.tensor([[0.0, 0, 64, 128]])), np.random.default_rng(seed)
        changed = Augmentation(flip=False, colour=False, noise=1)(image, labelled, 32, rng)
        assert changed[:, 5, 5].tolist() == pytest.approx([200, 100, 100])
        assert labelled.gt_instances.bboxes[0, 0] == 0


def test_some_images_get_noise_that_is_bounded_by_their_own_spread():
    image, shares = 1000 * torch.rand(1, 128, 128), []
    for seed in range(60):
        plain, noisy = (
            Augmentation((1.2, 1.4), noise=noise)(
                image, sample(torch.zeros(0, 4)), 1, np.random.default_rng(seed)
            )
            for noise in (0, 0.2)
        )
        shares.append(float((noisy - plain).std() / plain.std()))
    assert 0.1 < max(shares) < 0.21 and 3 <= np.count_nonzero(shares) <= 18


class Records(list):
    get_data_info = list.__getitem__


def test_crowded_images_are_drawn_more_often_and_none_is_left_out():
    apart, piled = (
        [dict(bbox=[x * step, 0, x * step + 9, 9]) for x in range(3)] for step in (9, 1)
    )
    images = RinImages(Records(dict(instances=b) for b in ([], apart, piled)), None, None, 32)
    drawn = collections.Counter(index for index, _ in next(images.draws(0, [range(3000)])))
    weights = np.array([1, 1 + 3, 1 + 3 * 3]) ** 0.7
    assert [drawn[n] / 3000 for n in range(3)] == pytest.approx(weights / weights.sum(), abs=0.02)
