import json

import formats
import pytest
import torch
from mmdet.evaluation import CocoMetric
from mmengine.config import Config
from mmengine.evaluator import Evaluator
from pycocotools.coco import COCO

from mmdet_idnet import InputError, config_path
from mmdet_idnet.datasets import AnnotationDataset
from mmdet_idnet.datasets.scenes import CLASSES, write_scenes
from mmdet_idnet.evaluation import CrowdMetric
from mmdet_idnet.evaluation.stock_metric import align_stock_metrics

IDS = dict(cat=40, dog=7)


def export(path, labelled=True):
    """Falling category ids, a dummy category as Roboflow writes it, and image ids as text."""
    content = formats.coco()
    content['categories'] = [dict(id=n, name=k) for k, n in [('dog', 0), *IDS.items()]]
    for image in content['images']:
        image['id'] = str(image['id'])
    for box in content['annotations']:
        box.update(image_id=str(box['image_id']), category_id=[40, 7][box['category_id'] - 1])
    if not labelled:
        del content['annotations']
    return str(formats.write_json(path, content))


def run(evaluator, path, classes):
    """The second image's dog is found, and no cat."""
    dataset = AnnotationDataset(path, dict(classes=classes), test_mode=True)
    evaluator = Evaluator(evaluator)
    evaluator.dataset_meta = dataset.metainfo
    align_stock_metrics(evaluator, dataset)
    found = dict(bboxes=torch.tensor([[20.0, 10, 70, 50]]), scores=torch.ones(1))
    found['labels'] = torch.tensor([classes.index('dog')])
    image = dataset.get_data_info(1)['img_id']
    evaluator.process([dict(img_id=image, ori_shape=(64, 96), pred_instances=found)])
    return evaluator.evaluate(1)


@pytest.mark.parametrize('kind', ['CrowdMetric', 'CocoMetric'])
@pytest.mark.parametrize('classes', [('cat', 'dog'), ('dog', 'cat'), ('dog',)])
@pytest.mark.parametrize('labelled', [True, False])
def test_a_submission_has_the_ids_of_the_file(tmp_path, kind, classes, labelled):
    path, prefix = export(tmp_path / 'a.json', labelled), str(tmp_path / 'new/results')
    metric = dict(type=kind, ann_file=path, format_only=not labelled, outfile_prefix=prefix)
    assert bool(run(metric, path, classes)) == labelled
    assert json.loads((tmp_path / 'new/results.bbox.json').read_text()) == [
        dict(image_id='2', category_id=7, bbox=[20, 10, 50, 40], score=1)
    ]


@pytest.mark.parametrize('classes', [('cat', 'dog'), ('dog', 'cat')])
def test_a_shipped_config_scores_each_class_under_its_name(tmp_path, classes):
    cfg, path = (
        Config.fromfile(config_path('idnet_r50_fpn_1x_coco.py')),
        export(tmp_path / 'a.json'),
    )
    cfg.merge_from_dict({'test_evaluator.ann_file': path, 'test_evaluator.classwise': True})
    values = run(cfg.test_evaluator, path, classes)
    assert (values['coco/dog_precision'], values['coco/cat_precision']) == (1, 0)
    assert values['coco/bbox_mAP'] == pytest.approx(values['bbox/mAP']) == 0.5
    cfg.test_evaluator.protocol = 'voc'
    values = run(cfg.test_evaluator, path, classes)
    assert (values['bbox/dog_precision'], values['bbox/cat_precision']) == (1, 0)


def test_the_stock_metric_may_not_misname_its_classes(tmp_path):
    path = export(tmp_path / 'a.json')
    assert run(CocoMetric(path, classwise=True), path, ('dog', 'cat'))['coco/cat_precision'] == 0
    with pytest.raises(InputError, match='misname'):
        run(CocoMetric(path, classwise=True), path, ('cat', 'dog'))


def test_masks_get_the_stock_figures(tmp_path):
    path = str(write_scenes(tmp_path, 'val', 2, 0, masks=True))
    options = dict(ann_file=path, metric=['bbox', 'segm'], classwise=True, backend_args=None)
    evaluators, coco = (
        [Evaluator(CocoMetric(**options)), Evaluator(CrowdMetric(**options))],
        COCO(path),
    )
    samples = []
    for image, boxes in coco.imgToAnns.items():
        masks = [torch.tensor(coco.annToMask(box)).roll(box['id'] % 3, 0) for box in boxes]
        found = dict(masks=torch.stack(masks), scores=torch.rand(len(boxes)))
        found['labels'] = torch.tensor([box['category_id'] - 1 for box in boxes])
        found['bboxes'] = (
            torch.tensor([b['bbox'] for b in boxes]).view(-1, 2, 2).cumsum(1).flatten(1)
        )
        samples.append(dict(img_id=image, ori_shape=masks[0].shape, pred_instances=found))
    for evaluator in evaluators:
        evaluator.dataset_meta = dict(classes=CLASSES)
        evaluator.process(samples)
    stock, ours = (evaluator.evaluate(2) for evaluator in evaluators)
    assert 0.3 < stock['coco/segm_mAP'] < 1 and stock.items() <= ours.items()


def test_what_cannot_be_served_is_refused(tmp_path):
    path, prefix = export(tmp_path / 'a.json'), str(tmp_path / 'results')
    for options, cause in (
        (dict(ann_file=path, class_wise=True), 'class_wise'),
        (dict(ann_file=path, format_only=True), 'outfile_prefix'),
        (dict(outfile_prefix=prefix), 'ann_file'),
        (dict(ann_file=export(tmp_path / 'b.json', False)), "'annotations' is missing"),
    ):
        with pytest.raises(InputError, match=cause):
            CrowdMetric(**options)
    with pytest.raises(InputError, match=r"no category \['pig'\]"):
        run(CrowdMetric(path, outfile_prefix=prefix), path, ('dog', 'pig'))
