import itertools
import math

import numpy as np
import pytest
import torch
from mmcv.ops import batched_nms
from mmdet.structures.bbox import bbox_overlaps
from tiny import random_boxes

from mmdet_idnet import idpp
from mmdet_idnet.dpp import (
    Selector,
    class_kernel,
    conditional_variances,
    ensemble,
    log_det,
    log_normalizer,
    product_kernel,
    sum_kernel,
)

TABLE = torch.tensor([[1, 0.6, 0.1], [0.6, 1, 0.2], [0.1, 0.2, 1]])
# Each kernel, and its formula from IoU, cosine, "same label" and the class table.
KERNELS = {
    'product': (product_kernel(), lambda iou, cos, same, table: iou * cos * same),
    'across': (product_kernel(0.5), lambda iou, cos, same, table: iou * cos * (1 + same) / 2),
    'sum': (sum_kernel(), lambda iou, cos, same, table: (0.6 * cos + 0.4 * iou) * same),
    'floor': (
        sum_kernel(0.3, 1.0, 0.4),
        lambda iou, cos, same, table: 0.3 * cos + 0.7 * iou * (iou >= 0.4),
    ),
    'class': (class_kernel(TABLE), lambda iou, cos, same, table: iou * table),
}


def inputs(n, extent=40.0):
    return random_boxes(n, extent), torch.rand(n), torch.randint(3, (n,)), torch.randn(n, 8) + 1


def dense(formula, boxes, labels, embeddings):
    unit = (embeddings / embeddings.norm(dim=1, keepdim=True)).double()
    same = (labels[:, None] == labels).double()
    iou = bbox_overlaps(boxes.double(), boxes.double())
    return formula(iou, unit @ unit.T, same, TABLE[labels][:, labels]).fill_diagonal_(1).numpy()


def naive_greedy(similarity, quality, count, gamma=1.0, cap=1.0, floor=0.0):
    """A determinant for every candidate at every step."""
    picks, gains = [], []
    while len(picks) < count:
        before, options = np.linalg.det(similarity[np.ix_(picks, picks)]), {}
        for j in set(range(len(quality))) - set(picks):
            ratio = np.linalg.det(similarity[np.ix_(picks + [j], picks + [j])]) / before
            if ratio > 1e-4 and (similarity[j, picks] <= cap).all():
                options[j] = float(quality[j]) * ratio**gamma
        if not options or max(options.values()) < floor:
            break
        picks.append(max(options, key=options.get))
        gains.append(options[picks[-1]])
    return picks, gains


def test_the_normalizer_is_the_sum_over_all_subsets():
    boxes, scores, labels, embeddings = inputs(7)
    kernel = ensemble(sum_kernel(across_classes=1).matrix(boxes, labels, embeddings), scores)
    subsets = [list(s) for size in range(8) for s in itertools.combinations(range(7), size)]
    weights = [np.linalg.det(kernel.numpy()[np.ix_(s, s)]) for s in subsets]
    assert log_normalizer(kernel).item() == pytest.approx(math.log(sum(weights)))
    assert [log_det(kernel[s][:, s]).exp().item() for s in subsets] == pytest.approx(weights)


def test_a_determinant_beyond_half_precision_is_finite_under_autocast():
    with torch.autocast('cpu', torch.bfloat16):
        value = log_det(50 * torch.eye(400, dtype=torch.half))
    assert value.item() == pytest.approx(400 * math.log(50))


def test_a_matrix_that_is_not_positive_definite_gives_nan_and_no_number():
    assert conditional_variances(torch.tensor([[1.0, 2], [2, 1]])).isnan().all()


@pytest.mark.parametrize('name', KERNELS)
def test_a_kernel_matrix_follows_its_formula(name):
    (kernel, formula), (boxes, _, labels, embeddings) = KERNELS[name], inputs(20)
    expected = dense(formula, boxes, labels, embeddings)
    np.testing.assert_allclose(kernel.matrix(boxes, labels, embeddings), expected, atol=1e-6)


@pytest.mark.parametrize('name', KERNELS)
@pytest.mark.parametrize(
    'n, count, gamma', [(30, 30, 1.0), (60, 15, 2.0), (400, 4, 1.0), (150, 7, 6.0)]
)
def test_the_selector_matches_a_naive_greedy(name, n, count, gamma):
    (kernel, formula), (boxes, scores, labels, embeddings) = KERNELS[name], inputs(n, 15.0)
    picks, gains = naive_greedy(dense(formula, boxes, labels, embeddings), scores, count, gamma)
    indices, reported = Selector(kernel, gamma)(boxes, scores, labels, embeddings, count)
    assert indices.tolist() == picks
    assert reported.tolist() == pytest.approx(gains, abs=1e-4)


@pytest.mark.parametrize('name', ['product', 'sum', 'class'])
def test_with_many_picks_each_gain_is_the_best_on_offer(name):
    (kernel, formula), (boxes, scores, labels, embeddings) = KERNELS[name], inputs(900, 400.0)
    indices, gains = Selector(kernel)(boxes, scores, labels, embeddings, -1)
    order = [*indices.tolist(), *set(range(900)) - set(indices.tolist())]
    factor = np.linalg.cholesky(dense(formula, boxes, labels, embeddings)[np.ix_(order, order)])
    # Entry (j, k) is the gain of the jth candidate once k picks are made.
    offered = scores[order, None].numpy() * np.cumsum(factor[:, ::-1] ** 2, 1)[:, ::-1]
    assert len(indices) == 900
    assert gains.tolist() == pytest.approx(offered.diagonal(), abs=1e-4)
    assert gains.tolist() == pytest.approx(offered.max(0), abs=1e-4)


def test_a_large_search_is_served_if_spread_out_and_refused_if_dense():
    scores, labels, embeddings = torch.rand(15_000), torch.zeros(15_000), torch.randn(15_000, 8)
    for count, max_num, picks in ((15_000, 1500, 1500), (6000, -1, 6000)):
        arguments = random_boxes(count, 3000.0), scores[:count], labels[:count], embeddings[:count]
        assert len(idpp(*arguments, max_num)[0]) == picks
    with pytest.raises(ValueError, match='over the limit of work: lower max_num'):
        idpp(random_boxes(15_000), scores, labels, embeddings, -1)


def test_keep_or_drop_applies_the_floor_and_the_cap_and_keeps_scores():
    (kernel, formula), (boxes, scores, labels, embeddings) = KERNELS['sum'], inputs(80)
    similarity = dense(formula, boxes, labels, embeddings)
    picks, _ = naive_greedy(similarity, 0.25 + 3.75 * scores, 80, cap=0.6, floor=0.7)
    selector = Selector(kernel, 1.0, 0.7, 0.6, (0.25, 4.0), report_gains=False)
    indices, reported = selector(boxes, scores, labels, embeddings)
    assert indices.tolist() == sorted(picks, key=lambda j: -scores[j])
    assert torch.equal(reported, scores[indices])


def test_two_objects_under_one_box_are_both_kept():
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 0, 11, 10]])
    scores, labels = torch.tensor([0.9, 0.8]), torch.zeros(2, dtype=torch.long)
    assert len(batched_nms(boxes, scores, labels, dict(iou_threshold=0.5))[1]) == 1
    assert idpp(boxes, scores, labels, torch.eye(2))[1].tolist() == pytest.approx([0.9, 0.8])
    copies = idpp(boxes, scores, labels, torch.ones(2, 2))[1]
    assert copies.tolist() == pytest.approx([0.9, 0.8 * (1 - (9 / 11) ** 2)])


def test_a_second_label_is_dropped_but_a_rider_and_a_small_box_inside_stay():
    boxes = torch.tensor([[0.0, 0, 10, 20], [0, 0, 10, 20], [0, 2, 10, 20], [4, 4, 6, 6]])
    embeddings = torch.tensor([[1.0, 0], [1, 0], [0, 1], [1, 0]])
    scores = torch.tensor([0.9, 0.8, 0.7, 0.6])
    indices, gains = idpp(boxes, scores, torch.arange(4), embeddings, kernel=product_kernel(1.0))
    assert indices.tolist() == [0, 2, 3]
    assert gains.tolist() == pytest.approx([0.9, 0.7, 0.6], abs=1e-3)


def test_identical_boxes_give_one_pick_and_empty_boxes_suppress_nothing():
    scores, labels, embeddings = torch.tensor([0.2, 0.9, 0.5]), torch.zeros(3), torch.ones(3, 4)
    same = torch.tensor([[0.0, 0, 5, 5]] * 3)
    assert idpp(same, scores, labels, embeddings)[0].tolist() == [1]
    assert idpp(same * 0, scores, labels, embeddings)[0].tolist() == [1, 2, 0]


def test_no_candidates_and_no_picks_give_empty_results():
    for arguments in (inputs(0), (*inputs(5), 0)):
        indices, scores = idpp(*arguments)
        assert indices.shape == scores.shape == (0,) and indices.dtype == torch.long


def test_inputs_are_untouched_and_half_precision_comes_back_as_it_went_in():
    boxes, scores, labels, embeddings = inputs(30)
    before = scores.clone()
    idpp(boxes, scores.requires_grad_(), labels, embeddings)
    assert torch.equal(scores, before)
    assert idpp(boxes.half(), scores.half(), labels, embeddings.half())[1].dtype == torch.half


def test_all_of_200_separate_objects_are_found():
    corners = torch.cartesian_prod(torch.arange(20.0), torch.arange(10.0)).repeat(10, 1) * 20
    boxes = torch.cat([corners, corners + 15], 1) + torch.rand(2000, 4)
    indices, _ = idpp(
        boxes, 0.5 + torch.rand(2000) / 2, torch.zeros(2000), torch.ones(2000, 2), 200
    )
    assert sorted((indices % 200).tolist()) == list(range(200))


@pytest.mark.parametrize(
    'place, name', list(enumerate(['boxes', 'scores', 'labels', 'embeddings']))
)
def test_bad_input_is_named(place, name):
    arguments = [value.float() for value in inputs(5)]
    arguments[place][2] = math.nan
    with pytest.raises(ValueError, match=f'^{name}.*NaN'):
        idpp(*arguments)
    arguments[place] = arguments[place][..., :3] if name == 'boxes' else arguments[place][:3]
    with pytest.raises(ValueError, match=f'^{name} must have shape'):
        idpp(*arguments)


def test_logits_and_boxes_of_another_form_are_refused():
    boxes, scores, labels, embeddings = inputs(5)
    with pytest.raises(ValueError, match='not logits'):
        idpp(boxes, -scores, labels, embeddings)
    with pytest.raises(ValueError, match='x2 < x1'):
        idpp(boxes.flip(1), scores, labels, embeddings)


@pytest.mark.parametrize('n, max_num', [(1_000_001, 1), (30_000, -1)])
def test_input_past_the_limits_is_refused(n, max_num):
    with pytest.raises(ValueError, match='over the limit'):
        idpp(torch.empty(n, 4), torch.empty(n), torch.zeros(n), torch.empty(n, 1), max_num)
