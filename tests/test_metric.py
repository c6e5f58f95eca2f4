import json
import multiprocessing

import formats
import numpy as np
import pytest
import torch
from mmcv.ops import soft_nms
from mmdet.datasets import LVISV1Dataset, OpenImagesDataset
from mmdet.evaluation import CocoMetric, CrowdHumanMetric, VOCMetric, eval_map
from tiny import random_boxes

from mmdet_idnet.datasets import AnnotationDataset
from mmdet_idnet.datasets.readers import read_annotations
from mmdet_idnet.datasets.scenes import CLASSES, write_scenes
from mmdet_idnet.evaluation import CrowdMetric
from mmdet_idnet.evaluation.average_precision import PROTOCOLS
from mmdet_idnet.evaluation.bootstrap import interval, resampled_ap, resamples
from mmdet_idnet.evaluation.diagnosis import second_labels
from mmdet_idnet.evaluation.examples import marks
from mmdet_idnet.evaluation.outcomes import Outcomes
from mmdet_idnet.evaluation.splits import Split
from mmdet_idnet.evaluation.truth import Detections, ImageTruth
from mmdet_idnet.workflows.crowd_set import make_crowd_set

LEFT, RIGHT, FAR = [10, 10, 60, 50], [20, 10, 70, 50], [80, 0, 95, 20]


def noisy_samples(path, classes, noise=2.0, copies=3):
    """Jittered copies of the truth, as a test loop gives them to a metric."""
    annotations, samples = read_annotations(path), []
    for image, truth in zip(
        annotations.images, annotations.boxes().by_image(len(annotations.images))
    ):
        boxes, left_out = (
            torch.tensor(truth.corners).float(),
            torch.tensor(truth.ignored | truth.difficult),
        )
        labels = torch.tensor([classes.index(annotations.classes[c]) for c in truth.label]).long()
        found = boxes.repeat(copies, 1)
        found += noise * torch.randn_like(found)
        samples.append(
            dict(
                img_id=int(image.id) if image.has_number else image.id,
                ori_shape=(image.height, image.width),
                pred_instances=dict(
                    bboxes=found, labels=labels.repeat(copies), scores=torch.rand(len(found))
                ),
                gt_instances=dict(bboxes=boxes[~left_out], labels=labels[~left_out]),
                ignored_instances=dict(bboxes=boxes[left_out], labels=labels[left_out]),
            )
        )
    return samples


def score(metric, samples, classes, **meta):
    metric.dataset_meta = dict(classes=classes, **meta)
    metric.process({}, samples)
    return {key.split('/')[1]: value for key, value in metric.evaluate(len(samples)).items()}


def detections(*rows):
    boxes, scores, labels = zip(*rows)
    return Detections(np.array(boxes, np.float32), np.array(scores), np.array(labels))


def test_ap_equals_the_stock_metric_on_all_images_and_on_the_crowd_file(tmp_path):
    path = write_scenes(tmp_path, 'val', 20, 5)
    content = json.loads(path.read_text())
    for record in content['annotations'][::7]:
        record['iscrowd'] = 1
    samples = noisy_samples(formats.write_json(path, content), CLASSES)
    ours = score(CrowdMetric(str(path)), samples, CLASSES)
    stock = score(CocoMetric(str(path)), samples, CLASSES)
    assert [ours[key[5:]] for key in stock] == pytest.approx(list(stock.values()), abs=5e-4)

    make_crowd_set(path, tmp_path / 'crowd.json', 0.3, False, False)
    ids = [int(image.id) for image in read_annotations(tmp_path / 'crowd.json').images]
    subset = [sample for sample in samples if sample['img_id'] in ids]
    stock = score(CocoMetric(str(tmp_path / 'crowd.json')), subset, CLASSES)
    assert 0 < ours['crowd_images'] == len(ids) < 20
    for key in ('mAP', 'mAP_50', 'mAP_75'):
        assert ours[f'crowd_{key}'] == pytest.approx(stock[f'bbox_{key}'], abs=5e-4)


@pytest.mark.parametrize('from_file', [True, False])
def test_voc_ap_equals_the_stock_metric(tmp_path, from_file):
    split, classes = formats.write_voc(tmp_path), ('dog', 'cat')
    samples = noisy_samples(split, classes, noise=6)
    ours = score(
        CrowdMetric(str(split) if from_file else None), samples, classes, dataset_type='VOC2007'
    )
    assert 0 < ours['mAP'] < 1
    assert ours['mAP'] == pytest.approx(score(VOCMetric(), samples, classes)['mAP'])


def test_an_image_of_hundreds_of_objects_is_scored_in_full(tmp_path):
    path = write_scenes(tmp_path, 'val', 1, 0, (450, 450))
    result = score(CrowdMetric(str(path)), noisy_samples(path, CLASSES, 0, 1), CLASSES)
    assert result['mAP'] == pytest.approx(1) and result['F1'] == 1 and result['count_error'] == 0


def test_no_detections_score_zero(scenes):
    path = scenes / 'val.json'
    result = score(CrowdMetric(str(path)), noisy_samples(path, CLASSES, copies=0), CLASSES)
    assert result['mAP'] == result['F1'] == result['crowd_recall@0.0'] == 0


def test_swapped_classes_and_a_foreign_file_are_errors(tmp_path):
    path = formats.write_json(tmp_path / 'a.json', formats.coco())
    samples = noisy_samples(path, ('cat', 'dog'))
    with pytest.raises(ValueError, match='disagree on the classes'):
        score(CrowdMetric(str(path)), samples, ('dog', 'cat'))
    with pytest.raises(ValueError, match='has no image 99'):
        score(CrowdMetric(str(path)), [dict(samples[0], img_id=99)], ('cat', 'dog'))


def test_f1_counting_and_crowd_recall_on_a_case_worked_by_hand():
    truths = [
        ImageTruth.from_arrays([LEFT, RIGHT], [0, 0], [0, 0]),  # IoU 2/3
        ImageTruth.from_arrays([LEFT, FAR], [1, 1], [0, 1]),
    ]
    found = [
        detections((LEFT, 0.9, 0), (FAR, 0.5, 0), (FAR, 0.4, 0), (FAR, 0.3, 0), (RIGHT, 0.2, 0)),
        detections((FAR, 0.95, 1), (LEFT, 0.8, 1)),  # the first lies on an ignored region
    ]
    outcomes = Outcomes(found, truths)
    assert outcomes.best_threshold() == 0.8  # F1 is 2/4, 4/5, 4/6, 4/7, 4/8, 6/9
    expected = dict(F1=0.8, precision=1, recall=2 / 3, threshold=0.8, count_error=0.5)
    assert outcomes.at(0.8) == pytest.approx(expected)
    assert outcomes.counts(0.8).sum() == 2
    assert outcomes.crowd_recall(0.6) == 1 and outcomes.crowd_recall(0.7) is None
    assert [outcomes.threshold_for_precision(p) for p in (0.5, 0.6)] == [0.2, 0.8]


def counted(true_counts, scores):
    truths = [ImageTruth.from_arrays([LEFT] * n, [0] * n, [0] * n) for n in true_counts]
    return Outcomes([detections(*((LEFT, s, 0) for s in image)) for image in scores], truths)


def graded(*runs):
    """Runs of (score, right, wrong), with each detection and one object on an image of its own."""
    truth = ImageTruth.from_arrays([LEFT], [0], [0])
    found = [
        detections((box, score, 0))
        for score, right, wrong in runs
        for box in [LEFT] * right + [FAR] * wrong
    ]
    return Outcomes(found, [truth] * len(found))


def test_the_steady_threshold_is_in_the_middle_of_a_plateau_whose_peak_is_at_its_edge():
    plateau = [(score, 0, 1) for score in (0.7, 0.6, 0.5, 0.4)]
    outcomes = graded((0.9, 100, 0), (0.8, 100, 0), *plateau, (0.3, 0, 50))
    assert outcomes.best_threshold() == pytest.approx(0.8)
    assert outcomes.steady_threshold() == pytest.approx(0.55)


def test_the_steady_threshold_keeps_out_of_a_dip_between_two_peaks():
    outcomes = graded((0.9, 30, 0), (0.7, 0, 20), (0.4, 6, 0), (0.3, 0, 44))
    assert [round(outcomes.at(t)['F1'], 2) for t in (0.8, 0.55, 0.35)] == [0.46, 0.4, 0.46]
    assert outcomes.steady_threshold() == pytest.approx(0.8)


@pytest.mark.parametrize('count', [1, 2, 5, 20])
def test_the_steady_threshold_costs_at_most_a_point_among_ties_and_ignored_boxes(count):
    found, truths = crowded_split(count)
    outcomes = Outcomes([image._replace(scores=image.scores.round(2)) for image in found], truths)
    best = max(outcomes.at(score)['F1'] for score in outcomes.scores)
    assert outcomes.at(outcomes.steady_threshold())['F1'] >= best - 0.01


def test_the_steady_threshold_of_one_score_or_none():
    assert graded((0.6, 2, 1)).steady_threshold() == pytest.approx(0.6)
    ignored = ImageTruth.from_arrays([FAR], [0], [1])
    assert Outcomes([detections((FAR, 0.6, 0))], [ignored]).steady_threshold() == 1


def test_the_counting_threshold_prefers_two_small_errors_to_a_large_one():
    outcomes = counted((3, 3, 3), [(0.9, 0.3, 0.3), *[(0.9, 0.9, 0.9, 0.3)] * 2])
    assert [outcomes.counts(t).tolist() for t in (0.9, 0.3)] == [[1, 3, 3], [3, 4, 4]]
    assert outcomes.counting_threshold() == pytest.approx(0.3)


def test_one_very_full_image_does_not_choose_the_counting_threshold():
    outcomes = counted((80, *[2] * 9), [[0.9] * 70 + [0.3] * 10, *[(0.9, 0.9, 0.3)] * 9])
    assert outcomes.counting_threshold() == pytest.approx(0.9)


@pytest.mark.parametrize('count', [1, 2, 5, 20])
def test_no_threshold_counts_better_among_ties_and_ignored_boxes(count):
    found, truths = crowded_split(count)
    outcomes = Outcomes([image._replace(scores=image.scores.round(1)) for image in found], truths)

    def cost(threshold):
        errors = outcomes.counts(threshold) - outcomes.true_counts
        return sum(errors**2 / (outcomes.true_counts + 1))

    assert cost(outcomes.counting_threshold()) == pytest.approx(min(map(cost, outcomes.scores)))


def test_boxes_are_marked_and_second_labels_counted():
    truth = ImageTruth.from_arrays([LEFT, FAR], [0, 0], [0, 0])
    found = detections((LEFT, 0.9, 1), (LEFT, 0.8, 0), (LEFT, 0.7, 0), (FAR, 0.1, 0))
    assert [mark.kind for mark in marks(found, truth, 0.5)] == [
        'false',
        'found',
        'duplicate',
        'missed',
    ]
    assert [second_labels(found, truth, threshold) for threshold in (0.85, 0.8)] == [0, 1]


def crowded_split(count):
    """Objects, some of them beyond the image or ignored, and jittered copies of them all."""
    truths, found = [], []
    for _ in range(count):
        boxes, labels = random_boxes(8, 60.0) - 10, torch.randint(2, (8,))
        truths.append(
            ImageTruth.from_arrays(boxes.tolist(), labels.tolist(), [0] * 6 + [1] * 2, (64, 64))
        )
        copies = boxes.repeat(3, 1) + 2 * torch.randn(24, 4)
        copies[-2:, 2:] = (copies[-2:, :2] + copies[-2:, 2:]) / 2  # within an ignored box
        found.append(
            Detections.of(dict(bboxes=copies, labels=labels.repeat(3), scores=torch.rand(24)))
        )
    return found, truths


@pytest.mark.parametrize('protocol', PROTOCOLS)
def test_a_resample_equals_the_evaluator_on_the_repeated_images(protocol):
    (found, truths), weights = crowded_split(20), resamples(20, 3)
    values = resampled_ap(found, truths, weights, protocol)
    for value, counts in zip(values, weights.astype(int), strict=True):
        drawn = np.repeat(range(20), counts)
        expected = PROTOCOLS[protocol]([truths[i] for i in drawn], 2)([found[i] for i in drawn])
        assert value == pytest.approx(expected['mAP'], abs=1e-6)


@pytest.mark.parametrize('protocol, mode', [('voc', '11points'), ('voc12', 'area')])
def test_voc_ap_equals_eval_map_among_difficult_boxes(protocol, mode):
    found, truths = crowded_split(20)
    by_class = [[np.column_stack(f[:2])[f.labels == label] for label in (0, 1)] for f in found]
    annotations = [
        dict(
            bboxes=t.objects.corners,
            labels=t.objects.label,
            bboxes_ignore=t.regions.corners,
            labels_ignore=t.regions.label,
        )
        for t in truths
    ]
    settings = dict(logger='silent', nproc=1, use_legacy_coordinate=True, eval_mode=mode)
    expected = [result['ap'] for result in eval_map(by_class, annotations, **settings)[1]]
    assert [*PROTOCOLS[protocol](truths, 2).by_class(found).values()] == pytest.approx(expected)


def test_crowdhuman_ap_equals_the_stock_metric_on_boxes_beyond_the_image(tmp_path):
    lines, samples = [], []
    for number, (found, truth) in enumerate(zip(*crowded_split(20))):
        boxes = [
            dict(tag=tag, **dict.fromkeys(['fbox', 'hbox'], [x1, y1, x2 - x1, y2 - y1]))
            for tag, group in (('person', truth.objects), ('mask', truth.regions))
            for x1, y1, x2, y2 in group.corners.tolist()
        ]
        lines.append(json.dumps(dict(ID=f'n{number}', gtboxes=boxes)))
        columns = map(torch.from_numpy, found._replace(labels=0 * found.labels))
        instances = dict(zip(('bboxes', 'scores', 'labels'), columns))
        samples.append(dict(img_id=f'n{number}', ori_shape=(40, 48), pred_instances=instances))
    path = tmp_path / 'val.odgt'
    path.write_text('\n'.join(lines))
    expected = score(CrowdHumanMetric(str(path), 'AP'), samples, ('person',))['mAP']
    ours = score(CrowdMetric(str(path)), samples, ('person',))['mAP']
    assert 0.2 < expected < 0.9 and ours == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize('protocol', PROTOCOLS)
def test_a_region_with_no_class_excuses_a_detection_and_a_flat_one_is_false(protocol):
    truths = [ImageTruth.from_arrays([LEFT, FAR], [0, -1], [0, 1], (64, 96))]
    excused = detections(([82, 2, 88, 9], 0.9, 0), (LEFT, 0.8, 0))
    flat = detections(([5, 64, 30, 64], 0.9, 0), (LEFT, 0.8, 0))
    # CrowdHuman's trapezoids start at the first detection.
    expected = [0, 0.25] if protocol == 'crowdhuman' else [1, 0.5]
    for found, value in zip(([excused], [flat]), expected):
        assert PROTOCOLS[protocol](truths, 1)(found)['mAP'] == pytest.approx(value)
        assert resampled_ap(found, truths, np.ones((1, 1)), protocol) == pytest.approx([value])


def test_flat_boxes_that_soft_nms_leaves_without_a_score_rank_last():
    boxes = torch.tensor([[5.0, 64, 30, 64], [8, 64, 40, 64], LEFT])
    kept = soft_nms(boxes, torch.tensor([0.7, 0.6, 0.5]), method='gaussian')[0]
    assert kept.isnan().any()
    found = dict(bboxes=kept[:, :4], scores=kept[:, 4], labels=torch.zeros(3).long())
    truth = dict(bboxes=boxes[2:], labels=torch.tensor([0]))
    result = score(
        CrowdMetric(), [dict(img_id=1, pred_instances=found, gt_instances=truth)], ('a',)
    )
    assert (result['mAP'], result['F1']) == pytest.approx((1 / 2, 2 / 3))


def test_voc_coordinates_are_cut_to_whole_pixels_as_the_stock_data_set_does(tmp_path):
    split, xml = formats.write_voc(tmp_path), tmp_path / 'Annotations/b.xml'
    samples = noisy_samples(split, ('cat', 'dog'), 0, 1)[1:2]
    samples[0]['pred_instances']['bboxes'][0, 2] = 35  # 26 of the object's 51 columns
    xml.write_text(xml.read_text().replace('<xmax>61<', '<xmax>61.9<').replace('51<', '51.9<'))
    result = score(CrowdMetric(str(split)), samples, ('cat', 'dog'), dataset_type='VOC2007')
    assert result['mAP'] == 1


def test_too_few_images_give_no_interval():
    def bounds(found, truths):
        return interval(resampled_ap(found, truths, resamples(len(truths)), 'coco'))

    found, truths = crowded_split(20)
    low, high = bounds(found, truths)
    assert low < high and bounds(found[:19], truths[:19]) is None
    assert bounds(found, truths[:1] + [ImageTruth.from_arrays([], [], [])] * 19) is None


@pytest.mark.parametrize('protocol', ['coco', 'voc'])
def test_a_forked_worker_gives_the_figures_of_its_parent(protocol):
    found, truths = crowded_split(20)
    evaluate, context = PROTOCOLS[protocol](truths, 2), multiprocessing.get_context('fork')
    cases = found, [Detections(*(column[:0] for column in image)) for image in found]
    expected, queue = list(map(evaluate, cases)), context.Queue()
    context.Process(target=lambda: queue.put(list(map(evaluate, cases))), daemon=True).start()
    assert queue.get(timeout=60) == list(map(pytest.approx, expected))


def test_a_split_has_the_protocol_of_its_evaluator_or_else_of_its_data(tmp_path):
    formats.write_images(tmp_path)
    files = dict(
        coco=formats.write_json(tmp_path / 'a.json', formats.coco(('cat', 'dog', 'person'))),
        voc=formats.write_voc(tmp_path),
        crowdhuman=formats.write_odgt(tmp_path / 'a.odgt'),
    )
    for protocol, path in files.items():
        classes = dict(classes=('cat', 'person'))
        dataset = AnnotationDataset(str(path), classes, str(tmp_path), test_mode=True)
        assert Split('val', dataset, [0], dict(type='CrowdMetric')).protocol == protocol
    for protocol, evaluator in dict(
        voc12=dict(type='mmdet.VOCMetric', eval_mode='area'),
        coco=[dict(type='DumpDetResults'), dict(type=CocoMetric)],
        voc=dict(type='CrowdMetric', protocol='voc'),
    ).items():
        assert Split('val', dataset, [0], evaluator).protocol == protocol


def test_open_images_and_lvis_get_no_ap_of_another_kind():
    for dataset in (OpenImagesDataset('', '', '', lazy_init=True), LVISV1Dataset(lazy_init=True)):
        with pytest.raises(ValueError, match='AP of its own'):
            Split('val', dataset, []).protocol  # noqa: B018
    with pytest.raises(ValueError, match='AP of its own'):
        score(CrowdMetric(), [], ('cat',), dataset_type='oid_v6')
