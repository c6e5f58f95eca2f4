"""Which detectors are served, and why the others are not."""

import pytest
import torch
from mmcv.ops import batched_nms
from mmdet.models import RetinaHead
from mmdet.registry import MODELS
from small_zoo import small_config, write_stock
from tiny import refusal

from mmdet_idnet import InputError
from mmdet_idnet.benchmark import zoo_survey
from mmdet_idnet.cli import run
from mmdet_idnet.datasets.checks import build_dataset
from mmdet_idnet.models.parity import check_parity
from mmdet_idnet.workflows.loading import build_model


@MODELS.register_module()
class VotingHead(RetinaHead):
    """It moves the boxes that NMS kept."""

    def _bbox_post_process(self, results, cfg, **options):
        results = super()._bbox_post_process(results, cfg, **options)
        results.bboxes = 0.9 * results.bboxes + 0.1 * results.bboxes.mean(0)
        return results


@MODELS.register_module()
class FixedNMSHead(RetinaHead):
    """It suppresses whatever the config says."""

    def _bbox_post_process(self, results, cfg, **options):
        nms = dict(iou_threshold=0.5)
        kept = results[batched_nms(results.bboxes, results.scores, results.labels, nms)[1]]
        return super()._bbox_post_process(kept, cfg, **{**options, 'with_nms': False})[:20]


@MODELS.register_module()
class ThresholdReadingHead(RetinaHead):
    def _bbox_post_process(self, results, cfg, **options):
        assert cfg.nms['iou_threshold']
        return super()._bbox_post_process(results, cfg, **options)


@pytest.mark.parametrize(
    'head, reason',
    [
        ('VotingHead', 'its head does more than select boxes'),
        ('FixedNMSHead', 'its head does more than select boxes'),
        ('ThresholdReadingHead', 'does not run with NMS switched off'),
    ],
)
def test_a_head_that_does_more_than_nms_is_refused_before_training(head, reason, scenes, tmp_path):
    cfg = small_config('retinanet', scenes)
    cfg.model.bbox_head.type = head
    _, *files = write_stock(cfg, tmp_path)
    for command, option in (('retrofit', '--work-dir'), ('compare', '--out')):
        line = refusal(command, *files, option, tmp_path / 'out')
        assert 'RetinaNet cannot be served' in line and reason in line
    assert not (tmp_path / 'out').exists()


@pytest.mark.parametrize(
    'config, reason',
    [
        ('detr/detr_r50_8xb2-150e_coco.py', 'DETR cannot be served: it has no head that selects'),
        ('sparse_rcnn/sparse-rcnn_r50_fpn_1x_coco.py', 'SparseRCNN cannot be served: it has no'),
        ('solo/solo_r50_fpn_1x_coco.py', 'SOLO cannot be served: it has no head'),
        ('sort/sort_faster-rcnn_r50_fpn_8xb2-4e_mot17train_test-mot17test.py', 'wraps a detector'),
        ('misc/d2_faster-rcnn_r50-caffe_fpn_ms-90k_coco.py', 'Detectron2 selects its boxes'),
    ],
)
def test_a_model_with_no_nms_to_replace_is_refused_before_its_data_is_read(
    config, reason, tmp_path
):
    (tmp_path / 'any.pth').touch()
    assert reason in refusal('retrofit', f'mmdet::{config}', tmp_path / 'any.pth')


def check(cfg, model):
    check_parity(model, cfg.model, build_dataset(cfg.val_dataloader.dataset))


@pytest.mark.parametrize('name', ['retinanet', 'fcos', 'rtmdet'])
def test_a_freshly_initialised_head_is_checked_at_a_lower_threshold(name, scenes):
    """Its scores are 0.01. FCOS's boxes are too small to overlap, and RTMDet's are all but flat."""
    cfg = small_config(name, scenes)
    torch.manual_seed(0)
    model = build_model(cfg.model, 'cpu')
    model.init_weights()
    check(cfg, model)
    assert model.head.test_cfg == cfg.model.test_cfg


def test_a_head_whose_scores_are_all_equal_is_served(scenes):
    cfg = small_config('retinanet', scenes)
    model = build_model(cfg.model, 'cpu')
    model.bbox_head.retina_cls.bias.data.fill_(1000)
    check(cfg, model)


def test_a_head_that_finds_nothing_is_no_pass(scenes):
    cfg = small_config('retinanet', scenes)
    model = build_model(cfg.model, 'cpu')
    model.bbox_head.retina_cls.bias.data.fill_(-torch.inf)
    with pytest.raises(InputError, match='could not be checked: even with score_thr=0'):
        check(cfg, model)


def test_the_survey_counts_what_is_served_and_refused(monkeypatch, capsys):
    monkeypatch.setattr(zoo_survey, '_SIDE', 128)
    run('survey', ['yolof', 'dab_detr'])
    *rows, counts = capsys.readouterr().out.splitlines()
    assert [row.split('/')[0] for row in rows] == ['refused dab_detr', 'served  yolof']
    assert counts == '1 served, 1 refused, 0 crashed'
