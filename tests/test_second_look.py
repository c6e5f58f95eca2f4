"""IDNet+'s losses against hand calculations, and the steps of its RIN against brute force."""

import math

import pytest
import torch
from mmcv.ops import RoIAlign, batched_nms
from mmdet.structures.bbox import bbox_overlaps
from mmengine.structures import InstanceData
from tiny import random_boxes

from mmdet_idnet import idpp
from mmdet_idnet.models import SecondLookLoss, SecondLookRIN
from mmdet_idnet.models.candidates import from_unsuppressed
from mmdet_idnet.models.features import Features, Shape
from mmdet_idnet.models.losses import second_look
from mmdet_idnet.models.losses.dense import dense_loss
from mmdet_idnet.models.losses.targets import Targets
from mmdet_idnet.models.pooling import QuickRoIAlign
from mmdet_idnet.models.rins.groups import leaders_of, voted
from mmdet_idnet.models.selection import HeadSettings

NOTHING = torch.zeros(0, 4)
# Two objects with an IoU of 12 / 28.
TWO = Targets(torch.tensor([[0.0, 0, 20, 20], [8, 0, 28, 20]]), torch.zeros(2).long(), NOTHING)
ONE = Targets(TWO.boxes[:1], TWO.labels[:1], NOTHING)
FAR = torch.tensor([[100.0, 100, 120, 120]])


def losses(boxes, targets, quality=0.5, settings=None, **fields):
    logits = torch.as_tensor(quality).expand(len(boxes)).logit(1e-9)
    outputs = dict(
        **dict.fromkeys(['bboxes', 'first_bboxes', 'uncorrected'], boxes),
        **dict.fromkeys(['logits', 'first_logits'], logits),
        class_log_probs=torch.zeros(len(boxes), 1),
        labels=torch.zeros(len(boxes)).long(),
        embeddings=torch.eye(len(boxes)),
    )
    outputs |= dict(fields, real=torch.ones(len(boxes), dtype=torch.bool))
    batch = {key: value[None] for key, value in outputs.items()}
    values = SecondLookLoss(**settings or {})(dict(batch, dense=None), [targets], 100)
    return {key.removeprefix('loss_'): value.item() for key, value in values.items()}


def test_a_perfect_second_look_has_no_loss_and_ignored_candidates_add_none():
    boxes, sure = torch.cat([TWO.boxes, FAR]), 1 - 1e-6
    assert sum(losses(boxes, TWO._replace(ignored_boxes=FAR), sure).values()) < 1e-3
    assert losses(boxes, TWO, sure)['quality'] > 5


def test_quality_is_cross_entropy_with_the_share_of_thresholds_passed():
    boxes = torch.cat([torch.tensor([[0.0, 0, 20, 14.5]]), FAR])  # IoU 0.725 passes 5 of the 10
    first = torch.zeros(2)
    second = -(0.5 * math.log(0.8) + 0.5 * math.log(0.2) + math.log(0.9)) / 2
    found = losses(boxes, ONE, [0.8, 0.1], first_logits=first)['quality']
    assert found == pytest.approx(0.5 * math.log(2) + second, abs=1e-5)


def test_the_class_loss_takes_the_objects_class_and_balances_objects():
    targets = Targets(torch.cat([ONE.boxes, FAR]), torch.tensor([2, 1]), NOTHING)
    boxes = torch.cat([ONE.boxes.repeat(4, 1), FAR, FAR + 50])  # the last is on no object
    chances = torch.tensor([[0.2, 0.3, 0.5]] * 4 + [[0.8, 0.1, 0.1]] * 2)
    # Four boxes of one object weigh 1 / sqrt(4) each, and the other object's one box weighs 1.
    expected = -0.5 * (2 * math.log(0.5) + math.log(0.1)) / 3
    assert losses(boxes, targets, class_log_probs=chances.log())['class'] == pytest.approx(expected)


@pytest.mark.parametrize('power', [0, 2])
def test_correction_is_giou_weighted_by_how_well_a_candidate_started(power):
    starts = torch.tensor([[0.0, 0, 20, 16], [0, 0, 20, 10], [0, 0, 20, 6]])  # IoU 0.8, 0.5, 0.3
    ends = torch.tensor([[0.0, 0, 20, 18], [0, 0, 20, 14], [0, 0, 20, 2]])
    good, poor = 0.8**power, 0.5**power
    first, second = ((good * a + poor * b) / (good + poor) for a, b in ((0.2, 0.5), (0.1, 0.3)))
    found = losses(starts, ONE, settings=dict(iou_power=power), bboxes=ends)['correction']
    assert found == pytest.approx(4 * (0.5 * first + second), abs=1e-5)


def test_identity_draws_copies_together_and_makes_neighbours_orthogonal():
    boxes, embeddings = TWO.boxes[[0, 0, 1]], torch.tensor([[1.0, 0], [0.6, 0.8], [0, 1]])
    together = 2 * (1 - 0.6) / 5  # of five pairs on one object, three are a box with itself
    assert losses(boxes, TWO, embeddings=embeddings)['identity'] == pytest.approx(
        together + (0 + 0.8**2) / 2
    )


def test_in_a_large_crowd_the_identity_loss_takes_a_patch_of_neighbours():
    boxes = torch.cat([TWO.boxes + 40 * place for place in range(1500)])
    rows = second_look._patch(boxes[None], torch.arange(3000)[None] % 5 > 0)[0]
    assert len(rows.unique()) == 256 and (rows % 5 > 0).all() and rows.max() - rows.min() < 1290
    crowd = Targets(boxes, torch.zeros(3000).long(), NOTHING)
    assert losses(boxes, crowd, embeddings=torch.ones(3000, 1))['identity'] == pytest.approx(1)


def test_the_selection_loss_scores_each_gain_against_its_outcome():
    found = losses(TWO.boxes, TWO, [0.9, 0.8], dict(gamma=2), embeddings=torch.ones(2, 1))
    second = 0.8 * (1 - (12 / 28) ** 2) ** 2  # both are true positives at every threshold
    assert found['selection'] == pytest.approx(-math.log(0.9 * second) / 2, abs=1e-3)


def with_partner(start, box, quality, offered=True, embedding=(0.0, 1)):
    """What a partner adds to the losses of a candidate that is corrected to the first object."""
    own = dict(bboxes=TWO.boxes[:1], embeddings=torch.tensor([[1.0, 0]]), quality=0.9)
    partner = dict(
        partner_bboxes=box[None],
        partner_logits=torch.tensor([quality]).logit(),
        partner_embeddings=torch.tensor([embedding]),
        partner_offered=torch.tensor([offered]),
    )
    before, after = (losses(start[None], TWO, **own, **extra) for extra in ({}, partner))
    return {key: after[key] - before[key] for key in after}


@pytest.mark.parametrize('start', [[3.0, 0, 23, 20], [5.0, 0, 25, 20]])  # nearer one, or the other
def test_a_partner_answers_for_the_object_that_the_corrected_box_left(start):
    right, repeat = (with_partner(torch.tensor(start), box, 0.8) for box in TWO.boxes.flip(0))
    assert right['quality'] == pytest.approx(-math.log(0.8), abs=1e-5) and not right['correction']
    assert repeat['quality'] == pytest.approx(-math.log(0.2), abs=1e-5)
    # It shares the mean with the candidate's own correction.
    assert repeat['correction'] == pytest.approx(4 * (1 - 12 / 28) / 2, abs=1e-5)


def test_a_partner_is_not_drawn_to_an_object_that_its_candidate_hardly_overlaps():
    assert not with_partner(torch.tensor([-2.0, 0, 18, 20]), TWO.boxes[0], 0.8)['correction']


def test_only_an_offered_partner_has_an_identity_and_is_picked():
    offered, silent = (with_partner(*TWO.boxes, 0.8, flag, (0.6, 0.8)) for flag in (True, False))
    gain = 0.8 * (1 - (0.6 * 12 / 28) ** 2) ** 2
    assert offered['identity'] == pytest.approx(0.6**2)
    assert offered['selection'] == pytest.approx(math.log(0.9 / gain) / 2, abs=1e-3)
    assert not silent['identity'] and not silent['selection']


def test_the_dense_loss_asks_each_pixel_for_its_object_and_skips_ignored_ones():
    def loss(targets):
        return dense_loss(outputs[None], 8, Targets.padded([targets], 'cpu')).item()

    # Three pixels, at x = 4, 12 and 20. The object's centre is on the first, and it is 32 wide.
    box = torch.tensor([[-12.0, -12, 20, 20]])
    targets, outputs = Targets(box, torch.tensor([1]), NOTHING), torch.zeros(6, 1, 3)
    bumps = [math.exp(-((x / 32) ** 2) / (2 * 0.2**2)) for x in (0, 8, 16)]
    # Each pixel answers with a box of 32 around itself. The third has too low a bump to be asked.
    fit = bumps[1] * (1 - 24 / 40) / (bumps[0] + bumps[1])
    centre = 0.2 * 2 * math.log(2) / (sum(bumps) + 10)
    assert loss(targets) == pytest.approx(3 * centre + fit, abs=1e-5)

    outputs[5, 0, 0] = math.log(9)  # the right class, at the centre: log 2 becomes -log 0.9
    saved = centre * (1 + math.log(0.9) / math.log(2)) / 2
    assert loss(targets) == pytest.approx(3 * centre - saved + fit, abs=1e-5)

    empty = Targets(NOTHING, torch.zeros(0).long(), torch.tensor([[0.0, 0, 16, 8]]))
    assert loss(empty) == pytest.approx(0.2 * 2 * math.log(2) / 10)


@pytest.mark.parametrize('count', [40, 2500])  # the larger is summed in strips
def test_a_leaders_box_is_the_weighted_mean_of_its_classs_copies(count):
    boxes, scores = random_boxes(count, 5 * count**0.5), torch.rand(count)
    labels, leaders = torch.randint(2, (count,)), torch.randperm(count)[: count // 2]
    iou = bbox_overlaps(boxes[leaders], boxes) * (labels[leaders, None] == labels)
    weights = iou**8 * scores
    expected = weights @ boxes / weights.sum(1, keepdim=True)
    torch.testing.assert_close(
        voted(boxes, scores, labels, leaders)[0], expected, atol=1e-3, rtol=0
    )


@pytest.mark.parametrize('count', [1, 40, 1500])
@pytest.mark.parametrize('iou', [0.3, 0.8])
def test_the_leaders_are_what_nms_keeps(count, iou):
    found = (
        random_boxes(count, count**0.5),
        torch.randperm(count) / count,
        torch.randint(3, (count,)),
    )
    assert torch.equal(leaders_of(*found, iou), batched_nms(*found, dict(iou_threshold=iou))[1])


def rin(**settings):
    return SecondLookRIN(Features([Shape(4, 8)]), 2, 8, 16, **settings).eval()


def candidates(boxes, scores, labels):
    return from_unsuppressed(
        InstanceData(bboxes=boxes, scores=torch.tensor(scores), labels=torch.tensor(labels))
    )


def test_only_near_copies_of_one_class_are_grouped_and_the_cap_spares_stock_detections():
    def rows(found, max_candidates, floor=0.05, iou=0.5, group_iou=0.8):
        cfg = dict(nms=dict(iou_threshold=iou), max_candidates=max_candidates)
        settings = HeadSettings(dict(cfg, keep_stock_above=floor), 'test_cfg')
        return rin(group_iou=group_iou).gather(found, settings).rows.tolist()

    boxes = torch.cat([TWO.boxes, TWO.boxes[:1] + 0.5, TWO.boxes[:1], FAR])
    found = candidates(boxes, [0.9, 0.3, 0.8, 0.2, 0.01], [0, 0, 0, 1, 0])
    assert rows(found, 13) == [0, 1, 3, 4] and rows(found, 1, group_iou=None) == [0, 1, 2, 3, 4]
    assert rows(found, 100) == [0, 1, 3, 4, 2]  # there is room for the copy
    assert rows(found, 3) == [0, 1, 3] and rows(found, 3, iou=0.3) == [0, 3]
    assert rows(found, 6, floor=None) == [0, 1] and rows(found[:0], 3) == []


def test_one_candidate_learns_to_give_two_objects_and_a_lone_one_gives_one():
    pair = torch.tensor([[0.0, 0, 20, 20], [4, 0, 24, 20]])
    truth = Targets(torch.cat([pair, FAR]), torch.tensor([1, 1, 0]), NOTHING)
    found = candidates(torch.cat([FAR, pair[:1] + 0.5]), [0.9, 0.9], [0, 1])
    network, inputs = rin(partners=True), (Features([torch.rand(1, 4, 16, 16)]), [found], [])
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(100):
        optimizer.zero_grad()
        sum(SecondLookLoss()(network.for_loss(*inputs), [truth], 100).values()).backward()
        optimizer.step()
    with torch.no_grad():
        seen = network.spread(network(*inputs)[0])
    assert seen.labels.tolist() == seen.rows.tolist() == [0, 1, 1]
    assert (bbox_overlaps(seen.bboxes, truth.boxes[[2, 0, 1]], is_aligned=True) > 0.9).all()
    assert (idpp(seen.bboxes, seen.scores, seen.labels, seen.embeddings, gamma=3)[1] > 0.7).all()


def test_trust_mixes_the_quality_with_the_detectors_score():
    found, features = (
        candidates(TWO.boxes, [0.81, 0.25], [0, 1]),
        Features([torch.rand(1, 4, 4, 4)]),
    )
    seen = rin(trust=0.5).for_loss(features, [found], [(32, 32)])
    expected = seen['logits'].sigmoid().sqrt() * torch.tensor([0.9, 0.5])
    torch.testing.assert_close(seen['scores'], expected)


@pytest.mark.parametrize('samples', [0, 1, 2])
def test_quick_pooling_equals_mmcvs_even_beyond_the_image(samples):
    maps, boxes = torch.randn(2, 5, 13, 17), 2 * random_boxes(200, 60) - 40
    boxes[0, 2:] = boxes[0, :2]
    rois = torch.cat([torch.randint(2, (200, 1)), boxes], 1)
    quick, stock = (kind((3, 4), 0.25, samples)(maps, rois) for kind in (QuickRoIAlign, RoIAlign))
    torch.testing.assert_close(quick, stock, atol=1e-4, rtol=0)
