import json
import math

import numpy as np
import pytest
import torch
from mmdet.datasets import CocoDataset
from mmdet.evaluation import CocoMetric
from mmdet.structures.mask import encode_mask_results

from mmdet_idnet import InputError
from mmdet_idnet.datasets import AnnotationDataset
from mmdet_idnet.datasets.scenes import CLASSES, scene, write_scenes
from mmdet_idnet.evaluation.mask_ap import mask_ap
from mmdet_idnet.evaluation.splits import Split


def split_of(path, kind=CocoDataset):
    dataset = kind(
        ann_file=str(path),
        metainfo=dict(classes=CLASSES),
        data_prefix=dict(img=str(path.parent / 'images')),
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_mask=True),
        ],
    )
    return Split('val', dataset, list(range(len(dataset))))


def test_two_fifths_of_every_object_are_visible():
    for seed in range(40):
        _, shapes, seen = scene(np.random.default_rng(seed), 12, (128, 128))
        for index, shape in enumerate(shapes):
            # The ellipse's area by its formula, which a count of pixels misses by up to 3%.
            assert (seen == index).sum() >= 0.97 * 0.4 * math.pi * shape.radii.prod()


def test_masks_load_with_their_area_and_lie_in_their_boxes(tmp_path):
    path = write_scenes(tmp_path, 'val', 1, 0, masks=True)
    masks = split_of(path).sample(0)['gt_masks'].masks
    assert masks.sum(0).max() == 1
    for mask, record in zip(masks, json.loads(path.read_text())['annotations'], strict=True):
        x, y, width, height = record['bbox']
        inside = mask[int(y) : math.ceil(y + height), int(x) : math.ceil(x + width)]
        assert inside.sum() == mask.sum() == record['area']


@pytest.mark.parametrize('kind', [CocoDataset, AnnotationDataset])
def test_mask_ap_equals_the_stock_metric(tmp_path, kind):
    path = write_scenes(tmp_path, 'val', 4, 0, masks=True)
    content = json.loads(path.read_text())
    content['annotations'][0]['iscrowd'] = 1
    x, y, width, height = content['annotations'][1]['bbox']
    content['annotations'][1]['segmentation'] = [[x, y, x + width, y, x, y + height]]
    path.write_text(json.dumps(content))
    split, stock, found = split_of(path, kind), CocoMetric(str(path), 'segm'), []
    stock.dataset_meta = dict(classes=CLASSES)
    for sample in map(split.sample, range(4)):
        masks = np.stack([np.roll(m, np.random.randint(4), 0) for m in sample['gt_masks'].masks])
        scores, labels = np.random.rand(len(masks)), sample['gt_bboxes_labels']
        found.append((encode_mask_results(masks), scores, labels))
        columns = dict(masks=masks, scores=scores, labels=labels, bboxes=np.ones((len(masks), 4)))
        instances = {key: torch.from_numpy(value) for key, value in columns.items()}
        stock.process({}, [dict(sample, pred_instances=instances)])
    expected = stock.evaluate(4)['coco/segm_mAP']
    assert 0.2 < expected < 0.9 and mask_ap(split, found) == pytest.approx(expected, abs=5e-4)
    assert mask_ap(split, [([], np.zeros(0), np.zeros(0, int))] * 4) == 0


def test_mask_ap_refuses_truth_without_masks(tmp_path):
    with pytest.raises(InputError, match='val_00001.png has an object with no segmentation'):
        mask_ap(split_of(write_scenes(tmp_path, 'val', 1, 0)), [([], np.zeros(0), np.zeros(0))])
