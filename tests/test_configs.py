import shutil

import formats
import numpy as np
import pytest
import torch
import yaml
from mmdet.datasets import CocoDataset, VOCDataset
from mmdet.structures.mask import BitmapMasks
from mmengine.config import Config
from tiny import ROOT, build, sample, start_afresh

from mmdet_idnet import config_path
from mmdet_idnet.cli import run
from mmdet_idnet.models.conversion import as_idnet, drop_pretrained
from mmdet_idnet.models.detector import Phase
from mmdet_idnet.workflows.loading import read_config
from mmdet_idnet.workflows.recipe import retrofit_config
from mmdet_idnet.workflows.sources import checkpoint_source
from mmdet_idnet.zoo import CONFIGS

NAMES = sorted(path.name for path in CONFIGS.glob('*.py'))
FROM_THE_ZOO = {
    'idnet-plus_cascade-rcnn_r50_fpn_coco.py': 'cascade-rcnn_r50_fpn_1x_coco',
    'idnet-plus_mask-rcnn_r50_fpn_coco.py': 'mask-rcnn_r50_fpn_1x_coco',
    'idnet-plus_rtmdet_s_coco.py': 'rtmdet_s_8xb32-300e_coco',
    'idnet-plus_yolox_s_coco.py': 'yolox_s_8xb8-300e_coco',
}


def small(name):
    """The config with few RoIs, narrow fully connected layers and no download."""
    cfg = Config.fromfile(config_path(name))
    cfg.model = as_idnet(cfg.model)
    model, head = cfg.model, cfg.model.roi_head
    drop_pretrained(model)
    model.train_cfg.rcnn.sampler.num = model.test_cfg.rpn.max_per_img = 4
    model.test_cfg.rcnn.update(score_thr=0, max_per_img=5, max_candidates=8)
    if model.backbone.type == 'VGG16':
        head.shared_head.channels = head.bbox_head.in_channels = 32
    if head.get('rin', {}).get('type') == 'RIN':
        head.rin.fc_channels = 16
    return cfg


@pytest.mark.parametrize('name', [name for name in NAMES if name not in FROM_THE_ZOO])
def test_every_config_trains_each_phase_and_predicts(name):
    cfg = small(name)
    assert 'mmdet_idnet' in cfg.custom_imports.imports and 'CrowdMetric' in str(cfg.test_evaluator)
    model, image = build(cfg), torch.randn(1, 3, 64, 64)
    head, truth = model.roi_head, torch.tensor([[4.0, 4, 40, 40], [14, 4, 50, 40]])
    labelled = sample(truth, side=64)
    labelled.gt_instances.masks = BitmapMasks(np.ones((2, 64, 64), np.uint8), 64, 64)
    if head.rin is not None:
        length = cfg.train_cfg.get('max_epochs') or cfg.train_cfg.max_iters
        assert (
            cfg.default_hooks.two_phase.get('score_loss_begin', 0)
            < cfg.default_hooks.two_phase.rin_begin
            < length
        )
    with torch.no_grad():
        for phase in [Phase.SCORE_LOSS] + [Phase.RIN] * (head.rin is not None):
            model.set_phase(phase)
            losses = model.loss(image, [labelled])
            assert model.parse_losses(losses)[0].isfinite()
            if phase is Phase.SCORE_LOSS:
                assert ('loss_lddp' in losses, 'loss_ss' in losses) == (
                    name[:5] == 'lddp_',
                    name[:6] == 'idnet_',
                )
        (result,) = model.eval().predict(image, [sample(truth, side=64)])
    assert 0 < len(result.pred_instances) <= 5


def without_scopes(part):
    """Inheriting from `mmdet::` adds a `_scope_`, which is the default one anyway."""
    if isinstance(part, dict):
        return {key: without_scopes(value) for key, value in part.items() if key != '_scope_'}
    return list(map(without_scopes, part)) if isinstance(part, list | tuple) else part


@pytest.mark.parametrize('name, zoo_name', FROM_THE_ZOO.items())
def test_a_zoo_config_is_what_retrofit_writes_and_runs(name, zoo_name):
    cfg = Config.fromfile(config_path(name))
    weights = checkpoint_source(None, zoo_name)
    written = retrofit_config(read_config(zoo_name), weights, cfg.train_cfg.max_iters).to_dict()
    del written['work_dir']
    assert without_scopes({key: cfg[key] for key in written}) == without_scopes(written)
    assert all(key.startswith(('idnet_plus_', 'retrofit_')) for key in cfg.keys() - written.keys())
    assert (CONFIGS / name).read_text().startswith('# Never trained')

    cfg.model.test_cfg.get('rcnn', cfg.model.test_cfg).update(score_thr=0, max_per_img=5)
    cfg.model.test_cfg.get('rpn', {}).update(max_per_img=4)
    model, truth = build(cfg), torch.tensor([[4.0, 4, 40, 40]])
    assert model.shapes.stem.stride == 4
    model.set_phase(Phase.RIN)
    with torch.no_grad():
        (result,) = model.eval().predict(torch.randn(1, 3, 64, 64), [sample(truth, side=64)])
    assert len(result.pred_instances) == 5 and ('masks' in result.pred_instances) == (
        'mask' in name
    )


def test_the_model_index_lists_every_config_and_claims_no_weights():
    (path,) = yaml.safe_load((ROOT / 'model-index.yml').read_text())['Import']
    models = yaml.safe_load((ROOT / path).read_text())['Models']
    assert sorted(model['Config'] for model in models) == [f'configs/idnet/{n}' for n in NAMES]
    assert not any(model.get('Weights') or model.get('Results') for model in models)


def write_voc(data):
    formats.write_voc(data / 'VOCdevkit/VOC2012')
    split = formats.write_voc(data / 'VOCdevkit/VOC2007')
    run('crowd-set', [str(split), str(split.with_name('test_crowd.txt'))])


def write_coco(data):
    folder = data / 'coco/annotations'
    for split in ('train2014', 'val2014'):
        formats.write_images(data / 'coco' / split)
        formats.write_json(
            folder / f'instances_{split}.json', formats.coco(CocoDataset.METAINFO['classes'])
        )
    run('crowd-set', [str(folder / 'instances_val2014.json'), str(folder / 'crowd_val2014.json')])


def write_crowdhuman(data):
    formats.write_images(data / 'CrowdHuman/Images')
    for split in ('train', 'val'):
        formats.write_odgt(data / f'CrowdHuman/annotation_{split}.odgt')


def write_roboflow(data):
    content = formats.coco(('pets', 'dog', 'cat'))
    for split in ('train', 'valid'):
        formats.write_images(data / 'custom' / split)
        formats.write_json(data / 'custom' / split / '_annotations.coco.json', content)


@pytest.mark.parametrize(
    'name, write, expected',
    [
        ('idnet_vgg16_voc07_crowd.py', write_voc, '[1/1]'),
        ('lddp_vgg16_voc0712.py', write_voc, '[4/4]'),
        ('idnet_vgg16_coco14_crowd.py', write_coco, '[1/1]'),
        ('idnet-plus_r50_fpn_1x_crowdhuman.py', write_crowdhuman, 'crowd_human/JI'),
        ('idnet-plus_r50_fpn_1x_custom.py', write_roboflow, '[4/4]'),
    ],
)
def test_each_format_goes_from_its_files_through_both_tools(
    name, write, expected, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / 'data')
    cfg = small(name)
    for split in ('train', 'val', 'test'):
        loader = cfg[f'{split}_dataloader']
        loader.update(num_workers=0, persistent_workers=False)
        for dataset in loader.dataset.get('datasets', [loader.dataset]):
            next(step for step in dataset.pipeline if step.type == 'Resize').scale = (96, 64)
    if 'max_iters' in cfg.train_cfg:
        cfg.train_cfg.update(max_iters=3, val_begin=9)
    else:
        cfg.train_cfg.update(max_epochs=2, val_begin=9)
    if 'two_phase' in cfg.default_hooks:
        cfg.default_hooks.two_phase.update(score_loss_begin=0, rin_begin=1)
    cfg.default_hooks.checkpoint.update(interval=99, save_optimizer=False)
    cfg.dump('small.py')
    run('train', ['small.py', '--work-dir', 'train'])
    start_afresh()
    run(
        'test', ['small.py', (tmp_path / 'train/last_checkpoint').read_text(), '--work-dir', 'test']
    )
    last = next((tmp_path / 'test').glob('*/*.log')).read_text().splitlines()[-1]
    assert 'bbox/crowd_images: 1 ' in last and expected in last
    shutil.rmtree(tmp_path / 'train')


def test_the_shipped_class_tables_are_in_the_data_sets_order():
    for name, dataset in (
        ('lddp_vgg16_voc07.py', VOCDataset),
        ('lddp_vgg16_coco14.py', CocoDataset),
    ):
        tables = build(small(name)).head.class_tables()
        assert [table.classes for table in tables] == [list(dataset.METAINFO['classes'])] * 2
