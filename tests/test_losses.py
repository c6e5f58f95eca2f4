import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmdet.structures.bbox import bbox_overlaps
from mmengine.structures import InstanceData
from tiny import random_boxes

from mmdet_idnet.models import InstanceDetectionLoss, LDDPLoss, SparseScoreLoss
from mmdet_idnet.models.losses.instance_detection import representatives, subset_loss
from mmdet_idnet.models.losses.sparse_score import sparse_score_loss
from mmdet_idnet.models.losses.targets import Targets

NOTHING = torch.zeros(0, 4)
NO_TRUTH = Targets(NOTHING, torch.zeros(0).long(), NOTHING)
TWO = Targets(torch.tensor([[0.0, 0, 20, 20], [8, 0, 28, 20]]), torch.tensor([0, 1]), NOTHING)


def subsets(items):
    return [list(s) for size in range(len(items) + 1) for s in itertools.combinations(items, size)]


def probability(kernel, subset):
    """Eq. (1) by brute force."""
    kernel = np.asarray(kernel, np.float64)
    total = sum(np.linalg.det(kernel[np.ix_(s, s)]) for s in subsets(range(len(kernel))))
    return np.linalg.det(kernel[np.ix_(subset, subset)]) / total


def rois_of(boxes, logits):
    per_class = boxes[:, None].expand(-1, logits.shape[1] - 1, -1)
    return InstanceData(priors=boxes, bboxes=per_class, logits=logits, scores=logits.softmax(1))


def assert_gradient_is_finite_differences(function, x, step=1e-3):
    x = x.double().requires_grad_()
    (gradient,) = torch.autograd.grad(function(x), x)
    steps = step * torch.eye(x.numel()).view(-1, *x.shape)
    numeric = torch.stack([(function(x + d) - function(x - d)) / (2 * step) for d in steps])
    assert gradient.abs().max() > 0.01
    torch.testing.assert_close(gradient.flatten(), numeric.double(), atol=3e-3, rtol=1e-2)


def test_the_ss_loss_is_minus_log_probability_of_all_positive_subsets():
    boxes, logits = random_boxes(3, 10), torch.randn(3, 4)
    scores = logits.softmax(1)[:, :3].sort(descending=True).values[:, :2].T.flatten()
    root = (0.25 + 3.75 * scores).sqrt()
    kernel = bbox_overlaps(boxes, boxes).repeat(2, 2) * torch.outer(root, root)
    expected = -math.log(sum(probability(kernel, s) for s in subsets(range(3))))
    loss = SparseScoreLoss(top_classes=2, score_thr=0, loss_weight=1)
    assert loss(rois_of(boxes, logits), NO_TRUTH).item() == pytest.approx(expected, rel=1e-4)
    assert_gradient_is_finite_differences(lambda x: loss(rois_of(boxes, x), NO_TRUTH), logits)


def test_the_ss_gradient_is_equation_17():
    boxes = random_boxes(6, 10).double()
    similarity, q = bbox_overlaps(boxes, boxes), torch.rand(6).double().requires_grad_()
    (gradient,) = torch.autograd.grad(sparse_score_loss(similarity, q**2, 4), q)  # L = S * q q^T

    def term(n):
        kernel = (similarity * torch.outer(q, q))[:n, :n]
        return F.pad(
            2 * (similarity[:n, :n] * (kernel + torch.eye(n)).inverse()) @ q[:n], (0, 6 - n)
        )

    torch.testing.assert_close(gradient, term(6) - term(4))


def test_the_ss_loss_is_zero_with_one_class():
    assert SparseScoreLoss()(rois_of(random_boxes(9), torch.randn(9, 2)), NO_TRUTH) == 0


def test_flat_scores_are_cut_to_whole_rois_within_the_cap():
    boxes, logits = random_boxes(512), torch.randn(512, 81) / 100
    best = logits.softmax(1)[:, :-1].amax(1).topk(5).indices
    capped = SparseScoreLoss(max_candidates=55)(rois_of(boxes, logits), NO_TRUTH)
    assert capped > 0
    torch.testing.assert_close(
        capped, SparseScoreLoss()(rois_of(boxes[best], logits[best]), NO_TRUTH)
    )


def id_outputs(embeddings):
    boxes = torch.cat([TWO.boxes + 0.2, TWO.boxes + 1, TWO.boxes[:1] - 1])
    return InstanceData(bboxes=boxes, labels=torch.tensor([0, 1, 0, 1, 0]), embeddings=embeddings)


def test_the_id_loss_is_equation_7():
    outputs = id_outputs(F.normalize(torch.randn(5, 4)))
    v, boxes = outputs.embeddings, outputs.bboxes
    kernel = 0.6 * v @ v.T + 0.4 * bbox_overlaps(boxes, boxes)
    within = [-math.log(probability(kernel[rows][:, rows], [0])) for rows in ([0, 2, 4], [1, 3])]
    loss = InstanceDetectionLoss(jitter=0, loss_weight=1)
    values = loss([outputs], [TWO], 100)
    assert values['loss_id_all'].item() == pytest.approx(
        -math.log(probability(kernel, [0, 1])), 1e-4
    )
    assert values['loss_id_class'].item() == pytest.approx(sum(within) / 2, 1e-4)
    assert_gradient_is_finite_differences(
        lambda x: sum(loss([id_outputs(x)], [TWO], 100).values()), v
    )


def test_the_id_gradient_is_equation_12():
    v, boxes = (
        F.normalize(torch.randn(5, 4)).double().requires_grad_(),
        random_boxes(5, 10).double(),
    )
    kernel = 0.6 * v @ v.T + 0.4 * bbox_overlaps(boxes, boxes)
    (gradient,) = torch.autograd.grad(subset_loss(kernel, torch.arange(2), 0), v)
    expected = 1.2 * (kernel + torch.eye(5)).inverse() @ v
    expected[:2] -= 1.2 * kernel[:2, :2].inverse() @ v[:2]
    torch.testing.assert_close(gradient, expected)


def test_matching_is_optimal_where_greedy_is_not():
    assert representatives(torch.tensor([[0.9, 0.2], [0.8, 0.3]]), 0.7).tolist() == [0]
    assert representatives(torch.tensor([[0.9, 0.85], [0.8, 0.0]]), 0.7).tolist() == [0, 1]


def test_a_crowd_of_200_is_sampled_and_uncovered_objects_join():
    targets = Targets(random_boxes(200, 600), torch.zeros(200).long(), NOTHING)
    boxes = targets.boxes[:100].repeat(20, 1) + torch.rand(2000, 4) / 4
    candidates = InstanceData(
        bboxes=boxes, labels=torch.zeros(2000).long(), scores=torch.rand(2000)
    )
    chosen = InstanceDetectionLoss().sample(candidates, targets)
    assert len(chosen) == 128
    assert (bbox_overlaps(chosen.bboxes, targets.boxes).amax(0) > 0.9).sum() == 32


def test_identical_representatives_give_a_finite_id_loss():
    targets = Targets(TWO.boxes[[0, 0]], torch.zeros(2).long(), NOTHING)
    outputs = InstanceData(bboxes=targets.boxes, labels=targets.labels, embeddings=torch.ones(2, 3))
    losses = InstanceDetectionLoss()([outputs], [targets], 100)
    assert all(value.isfinite() for value in losses.values())


# Two RoIs on objects, a copy of the first, and two overlapping background RoIs.
LDDP_ROIS = torch.cat(
    [TWO.boxes, TWO.boxes[:1] + 1, torch.tensor([[50.0, 0, 70, 20], [55, 0, 75, 20]])]
)
LDDP_TABLE = [[1, 0.5], [0.5, 1]]


def lddp_probabilities(logits):
    """P(Y) and P(B), for Y = {0, 1} and B = {3, 4}."""
    e = (logits - logits.amax(1, keepdim=True)).exp()
    copy_iou = 19**2 / (800 - 19**2)
    phi = torch.stack(
        [e[0, 0], e[1, 1], copy_iou * e[2, 0], e[3, :2].sum() / 2, e[4, :2].sum() / 2]
    )
    labels = torch.tensor([0, 1, 0, *logits[3:, :2].argmax(1)])
    similarity = bbox_overlaps(LDDP_ROIS, LDDP_ROIS) * torch.tensor(LDDP_TABLE)[labels][:, labels]
    kernel = (similarity + 0.02 * torch.eye(5)) * torch.outer(phi, phi).sqrt()
    return probability(kernel[[0, 1, 3, 4]][:, [0, 1, 3, 4]], [0, 1]), probability(kernel, [3, 4])


def test_the_lddp_loss_raises_p_of_y_and_lowers_p_of_b():
    logits, loss = torch.randn(5, 3), LDDPLoss(LDDP_TABLE, power=1, loss_weight=1)
    p_y, p_b = lddp_probabilities(logits)
    value = loss(rois_of(LDDP_ROIS, logits.requires_grad_()), TWO)
    assert value.item() == pytest.approx((math.log(p_b) - math.log(p_y)) / 2, abs=1e-4)
    value.backward()
    new_y, new_b = lddp_probabilities((logits - 0.1 * logits.grad).detach())
    assert new_y > p_y and new_b < p_b
    assert_gradient_is_finite_differences(
        lambda x: loss(rois_of(LDDP_ROIS, x), TWO).double(), logits.detach()
    )


def test_a_class_table_that_is_no_kernel_still_gives_a_finite_lddp_loss():
    loss = LDDPLoss([[1, 1, 0], [1, 1, 1], [0, 1, 1]])
    rois = rois_of(LDDP_ROIS[[3] * 30], 5 * torch.randn(30, 4))
    assert loss(rois, TWO).isfinite()


@pytest.mark.parametrize('loss', [SparseScoreLoss(), LDDPLoss()])
def test_rois_on_an_ignored_region_change_no_score_loss(loss):
    logits = torch.randn(5, 3)
    targets = TWO._replace(ignored_boxes=torch.tensor([[0.0, 0, 30, 30], [54, 0, 99, 99]]))
    assert loss(rois_of(LDDP_ROIS, logits), targets) == loss(
        rois_of(LDDP_ROIS[:3], logits[:3]), TWO
    )
    assert loss(rois_of(LDDP_ROIS, logits), targets) != loss(rois_of(LDDP_ROIS, logits), TWO)
