import json

import formats
import numpy as np
import pytest
import torch
from mmdet.evaluation import CocoMetric, VOCMetric

from mmdet_idnet.datasets.readers import read_annotations
from mmdet_idnet.datasets.scenes import CLASSES, write_scenes
from mmdet_idnet.evaluation import CrowdMetric
from mmdet_idnet.evaluation.average_precision import PROTOCOLS
from mmdet_idnet.evaluation.bootstrap import resampled_ap, resamples
from mmdet_idnet.evaluation.diagnosis import second_labels
from mmdet_idnet.evaluation.examples import marks
from mmdet_idnet.evaluation.outcomes import Outcomes
from mmdet_idnet.evaluation.truth import Detections, ImageTruth
from mmdet_idnet.workflows.crowd_set import make_crowd_set

LEFT, RIGHT, FAR = [10, 10, 60, 50], [20, 10, 70, 50], [80, 0, 95, 20]


def noisy_samples(path, classes, noise=2.0, copies=3):
    """Jittered copies of the truth, as a test loop gives them to a metric."""
    annotations, samples = read_annotations(path), []
    for image, own in zip(
        annotations.images, annotations.boxes().by_image(len(annotations.images))
    ):
        boxes, left_out = (
            torch.tensor(own.corners).float(),
            torch.tensor(own.ignored | own.difficult),
        )
        labels = torch.tensor([classes.index(annotations.classes[c]) for c in own.label]).long()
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
    subset = [own for own in samples if own['img_id'] in ids]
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
    assert outcomes.errors(0.5).tolist() == [2, 0]
    assert [outcomes.crowd_recall(0.6), outcomes.crowd_recall(0.6, 0.8)] == [1, 0.5]
    assert outcomes.crowd_recall(0.7) is None
    assert [outcomes.threshold_for_precision(p) for p in (0.5, 0.6)] == [0.2, 0.8]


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


def test_a_resample_equals_the_evaluator_on_the_repeated_images(scenes):
    annotations = read_annotations(scenes / 'train.json')
    truths = list(map(ImageTruth, annotations.boxes().by_image(8)))
    found = [
        Detections.of(own['pred_instances'])
        for own in noisy_samples(scenes / 'train.json', CLASSES)
    ]
    weights = resamples(8, 3)
    for value, counts in zip(resampled_ap(found, truths, weights, 'coco'), weights.astype(int)):
        drawn = np.repeat(range(8), counts)
        expected = PROTOCOLS['coco']([truths[i] for i in drawn], 3)([found[i] for i in drawn])
        assert value == pytest.approx(expected['mAP'])
