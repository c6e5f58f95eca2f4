import os
import re
from pathlib import Path

import pytest
import torch
from mmdet.apis import DetInferencer
from mmdet.datasets import CocoDataset
from mmdet.registry import DATASETS, MODELS
from mmengine.config import Config
from tiny import evaluate, save_checkpoint, tool

from mmdet_idnet.checkpoints import read_checkpoint
from mmdet_idnet.datasets.scenes import write_scenes
from mmdet_idnet.evaluation.tables import verdict as sentence
from mmdet_idnet.workflows.loading import read_config
from mmdet_idnet.workflows.retrofit import Options, retrofit


def assert_only_a_rin_was_added(stock_checkpoint, folder):
    old, new = (read_checkpoint(p)['state_dict'] for p in (stock_checkpoint, folder / 'idnet.pth'))
    assert all(torch.equal(new[key], value) for key, value in old.items())
    assert all(key.startswith('roi_head.rin.') for key in new.keys() - old.keys())
    assert new['roi_head.rin.trained']


def test_the_tool_writes_a_model_for_the_test_tool_and_the_inferencer(stock, scenes, tmp_path):
    before = [Path(path).read_bytes() for path in stock]
    done = tool('retrofit', *stock, '--work-dir', tmp_path, '--iters', 6)
    assert done.returncode == 0, done.stderr
    assert all(text in done.stdout for text in ('Your detector', 'Detections before', 'Next: '))
    assert len((done.stdout + done.stderr).splitlines()) <= 40 and 'missing keys' not in done.stdout
    assert 'Saving checkpoint at 6' in (tmp_path / 'retrofit.log').read_text()
    assert [Path(path).read_bytes() for path in stock] == before
    assert_only_a_rin_was_added(stock[1], tmp_path)

    cfg = Config.fromfile(tmp_path / 'idnet.py')
    cfg.update(
        work_dir=str(tmp_path / 'test'),
        test_dataloader=cfg.val_dataloader,
        test_evaluator=cfg.val_evaluator,
    )
    after = next(line for line in done.stdout.splitlines() if line.startswith('IDNet+ '))
    assert float(after.split()[1]) == pytest.approx(
        100 * evaluate(cfg, tmp_path / 'idnet.pth')['coco/bbox_mAP'], abs=0.11
    )
    inferencer = DetInferencer(weights=str(tmp_path / 'idnet.pth'), device='cpu')
    assert inferencer.model.head.settings.selection.with_rin
    assert 'mmdet_idnet' in inferencer.cfg.custom_imports.imports
    assert inferencer(str(scenes / 'images/val_00001.png'))['predictions'][0]['bboxes']


def single_level(model, stages, **backbone):
    model.neck = None
    model.backbone.update(num_stages=stages, out_indices=(stages - 1,), **backbone)
    channels = model.backbone.base_channels * 2 ** (stages - 1)
    model.rpn_head.update(
        in_channels=channels, anchor_generator=dict(model.rpn_head.anchor_generator, strides=[16])
    )
    model.roi_head.bbox_roi_extractor.update(out_channels=channels, featmap_strides=[16])
    model.roi_head.bbox_head.in_channels = channels


def c4(model):
    single_level(
        model, 3, strides=(1, 2, 2), dilations=(1, 1, 1), base_channels=64, stem_channels=64
    )
    model.roi_head.shared_head = dict(type='ResLayer', depth=18, stage=3)
    model.roi_head.bbox_head = dict(
        type='BBoxHead', with_avg_pool=True, roi_feat_size=3, in_channels=512, num_classes=3
    )
    model.test_cfg.rpn.max_per_img = 20


def dc5(model):
    single_level(model, 4, strides=(1, 2, 2, 1), dilations=(1, 1, 1, 2))


def swin(model):
    stages = dict(
        embed_dims=12, depths=(1, 1), num_heads=(1, 2), strides=(4, 2), out_indices=(0, 1)
    )
    model.backbone = dict(stages, type='SwinTransformer')
    model.neck.update(in_channels=[12, 24], start_level=1)


def class_specific_boxes(model):
    model.roi_head.bbox_head.reg_class_agnostic = False  # the other tests' is class-agnostic


@pytest.mark.parametrize('variant', [c4, dc5, swin, class_specific_boxes])
def test_other_architectures_need_no_settings(stock, tmp_path, variant):
    cfg = read_config(stock[0], {'val_dataloader.dataset.indices': 2})
    variant(cfg.model)
    cfg.custom_hooks = [dict(type='EMAHook')]
    checkpoint = save_checkpoint(MODELS.build(cfg.model.copy()), tmp_path / 'stock.pth')
    retrofit(cfg, checkpoint, tmp_path / 'out', Options(iters=2))
    assert_only_a_rin_was_added(checkpoint, tmp_path / 'out')


def test_mosaic_and_another_scale_in_training_change_nothing(stock, tmp_path):
    cfg, states = read_config(stock[0], {'val_dataloader.dataset.indices': 2}), []
    plain = cfg.train_dataloader.dataset
    load, _, labels, flip, pack = plain.pipeline
    mixed = dict(
        type='MultiImageMixDataset',
        dataset=dict(plain, pipeline=[load, labels, dict(type='Resize', scale=(50, 50))]),
        pipeline=[dict(type='Mosaic', img_scale=(64, 64)), flip, pack],
    )
    for name, dataset in dict(plain=plain, mixed=mixed).items():
        cfg.train_dataloader.dataset = dataset
        retrofit(cfg, stock[1], tmp_path / name, Options(iters=3))
        states.append(read_checkpoint(tmp_path / name / 'idnet.pth')['state_dict'])
    torch.testing.assert_close(*states, atol=0, rtol=0)


@DATASETS.register_module()
class BandFiles(CocoDataset):
    def parse_data_info(self, raw):
        record = super().parse_data_info(raw)
        return dict(record, img_path=[record['img_path']] * 3)


def test_band_files_flat_boxes_and_a_list_as_init_cfg_just_work(stock, tmp_path):
    cfg = read_config(stock[0], {'val_dataloader.dataset.indices': 2})
    for split in ('train', 'val', 'test'):
        dataset = cfg[f'{split}_dataloader'].dataset
        dataset.type = 'BandFiles'
        dataset.pipeline[0] = dict(type='LoadMultiChannelImageFromFiles', color_type='grayscale')
    cfg.model.backbone.init_cfg = [dict(type='Pretrained', checkpoint='gone.pth')]
    cfg.model.test_cfg.rcnn.nms = dict(type='soft_nms', method='gaussian')
    model = MODELS.build(cfg.model.copy())
    model.roi_head.bbox_head.fc_reg.bias.data[1] = 20  # the lower boxes leave the image
    checkpoint = save_checkpoint(model, tmp_path / 'stock.pth')
    verdict = retrofit(cfg, checkpoint, tmp_path / 'out', Options(iters=2))
    assert 'No verdict' in verdict and 'nan' not in verdict
    assert_only_a_rin_was_added(checkpoint, tmp_path / 'out')


@pytest.mark.parametrize(
    'change, reason',
    [
        ({'model.roi_head.bbox_head.num_classes': 5}, 'number of classes differs'),
        ({'model.backbone.depth': 34}, 'is missing'),
        ({'val_dataloader': None}, 'no val_dataloader'),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(stock, tmp_path, change, reason):
    with pytest.raises(ValueError, match=reason):
        retrofit(read_config(stock[0], change), stock[1], tmp_path / 'out', Options())
    assert not (tmp_path / 'out').exists()


@pytest.mark.parametrize('zipped', [True, False])
def test_a_checkpoint_cannot_run_code(tmp_path, zipped):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / 'ran'),)

    torch.save(
        dict(state_dict={}, meta=Payload()),
        tmp_path / 'a.pth',
        _use_new_zipfile_serialization=zipped,
    )
    with pytest.raises(ValueError, match='a.pth is not a checkpoint that can be read safely'):
        read_checkpoint(tmp_path / 'a.pth')
    assert not (tmp_path / 'ran').exists()


@pytest.mark.parametrize(
    'gain, bounds, words',
    [
        (-0.01, [-0.02, 0.01], 'better off without'),
        (0.01, [-0.01, 0.02], 'Too close'),
        (0.02, [0.01, 0.03], 'is better'),
        (0.02, None, 'No verdict'),
    ],
)
def test_the_verdict_is_plain(gain, bounds, words):
    row = dict(difference=gain, interval=bounds)
    assert words in sentence(dict(shipped='IDNet+', methods={'IDNet+': row}))


@pytest.mark.parametrize(
    'options, reason',
    [
        (dict(amp=True, device='cpu'), '--amp needs a GPU'),
        (dict(batch_size=0), '--batch-size must be at least 1'),
        (dict(launcher='pytorch'), '--launcher pytorch cannot start'),
    ],
)
def test_a_flag_that_cannot_hold_is_refused(stock, tmp_path, options, reason):
    with pytest.raises(ValueError, match=reason):
        retrofit(read_config(stock[0]), stock[1], tmp_path, Options(**options))


def test_a_short_retrofit_raises_ap(stock, tmp_path):
    for seed, (split, count) in enumerate(dict(train=100, val=30).items()):
        write_scenes(tmp_path, split, count, seed + 5)
    roots = {f'{split}_dataloader.dataset.data_root': str(tmp_path) for split in ('train', 'val')}
    text = retrofit(read_config(stock[0], roots), stock[1], tmp_path, Options(iters=300))
    assert 'IDNet+ is better' in text
    assert float(re.search(r'better: \+([\d.]+) AP', text)[1]) > 3
