"""Detectors of MMDetection's zoo, narrowed, with random weights and generated scenes as data."""

import functools
from types import SimpleNamespace

import torch
from mmdet.apis import init_detector
from mmdet.models import RetinaHead, RetinaNet
from mmdet.registry import MODELS
from mmengine.dataset import pseudo_collate
from mmengine.model import revert_sync_batchnorm
from tiny import build, save_checkpoint, tiny_config

from mmdet_idnet.cli import run
from mmdet_idnet.datasets.checks import build_dataset
from mmdet_idnet.datasets.pipelines import nested_dicts
from mmdet_idnet.models.conversion import drop_pretrained
from mmdet_idnet.workflows.loading import read_config

ZOO = {
    'faster': 'faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py',
    'mask': 'mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py',
    'cascade': 'cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py',
    'cascade-mask': 'cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py',
    'htc': 'htc/htc_r50_fpn_1x_coco.py',
    'sabl': 'sabl/sabl-faster-rcnn_r50_fpn_1x_coco.py',
    'rtmdet': 'rtmdet/rtmdet_tiny_8xb32-300e_coco.py',
    'rtmdet-ins': 'rtmdet/rtmdet-ins_tiny_8xb32-300e_coco.py',
    'yolox': 'yolox/yolox_s_8xb8-300e_coco.py',
    'retinanet': 'retinanet/retinanet_r50_fpn_1x_coco.py',
    'atss': 'atss/atss_r50_fpn_1x_coco.py',
    'gfl': 'gfl/gfl_r50_fpn_1x_coco.py',
    'fcos': 'fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py',
    'subclass': 'retinanet/retinanet_r50_fpn_1x_coco.py',
}
WITH_MASKS = ('mask', 'cascade-mask', 'htc', 'rtmdet-ins')


@MODELS.register_module()
class UsersDetector(RetinaNet):
    def extract_feat(self, batch_inputs):
        return tuple(level.tanh() for level in super().extract_feat(batch_inputs))


@MODELS.register_module()
class UsersHead(RetinaHead):
    """It has a setting, and a key in test_cfg, that no stock head has."""

    def __init__(self, margin, **settings):
        super().__init__(**settings)
        self.margin = margin

    def predict_by_feat(self, cls_scores, *outputs, **options):
        logits = [level / self.test_cfg.temperature - self.margin for level in cls_scores]
        return super().predict_by_feat(logits, *outputs, **options)


def narrow(model):
    drop_pretrained(model)
    small = dict(num_classes=3, stacked_convs=1, num_convs=1, nms_pre=30, max_per_img=20)
    for part in nested_dicts(model):
        for key, value in part.items():
            if key.endswith('channels') and isinstance(value, int):
                part[key] = 32
            elif key in small:
                part[key] = small[key]
    if model.type in ('ATSS', 'FCOS', 'GFL'):  # by default a group would be a single value
        model.bbox_head.norm_cfg = dict(type='GN', num_groups=4)
    if model.backbone.type == 'ResNet':
        model.backbone.update(depth=18, base_channels=8, stem_channels=8)
        model.neck.in_channels = [8, 16, 32, 64]
    else:
        model.backbone.update(deepen_factor=0.1, widen_factor=0.125)
        model.neck.in_channels = [32, 64, 128]


def small_config(name, scenes):
    """Images shrink by 5/8 and are padded, so that a wrong coordinate system shows."""
    cfg, data = read_config(f'mmdet::{ZOO.get(name, name)}'), tiny_config(scenes, '')
    narrow(cfg.model)
    if name == 'subclass':
        cfg.model.type, cfg.model.test_cfg.temperature = 'UsersDetector', 0.5
        cfg.model.bbox_head.update(type='UsersHead', margin=1.0)
    resize = [dict(type='Resize', scale=(80, 80), keep_ratio=True)]
    if cfg.model.backbone.type.startswith('CSP'):  # the others' data preprocessors pad
        resize.append(dict(type='Pad', size=(96, 96), pad_val=dict(img=(114, 114, 114))))
    load, _, labels, pack = data.val_dataloader.dataset.pipeline
    for split in ('train', 'val', 'test'):
        loader = cfg[f'{split}_dataloader'] = data[f'{split}_dataloader']
        steps = [labels, *resize] if split == 'train' else [*resize, labels]
        loader.dataset.update(pipeline=[load, *steps, pack], indices=2)
    for split in ('val', 'test'):
        metric = ['bbox', 'segm'] if name in WITH_MASKS else 'bbox'
        ann_file = str(scenes / f'{split}.json')
        cfg[f'{split}_evaluator'] = dict(type='CocoMetric', ann_file=ann_file, metric=metric)
    return cfg


def first_images(cfg, split='val'):
    dataset = build_dataset(cfg[f'{split}_dataloader'].dataset)
    return pseudo_collate([dataset[index] for index in range(len(dataset))])


@torch.no_grad()
def plausible_model(cfg):
    """Random, but with the images' statistics in BatchNorm, so that no two scores are equal."""
    model = revert_sync_batchnorm(build(cfg)).eval()
    for module in model.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.train().momentum = 1.0
    model.test_step(first_images(cfg))
    return model.eval()


def write_stock(cfg, folder):
    """The stock model, and the paths of its config and checkpoint."""
    model = plausible_model(cfg)
    cfg.dump(folder / 'stock.py')
    return model, str(folder / 'stock.py'), save_checkpoint(model, folder / 'stock.pth')


@functools.cache
def retrofitted(name, scenes):
    folder, cfg = scenes.with_name(f'family-{name}'), small_config(name, scenes)
    folder.mkdir()
    stock, *stock_files = write_stock(cfg, folder)
    run('retrofit', [*stock_files, '--work-dir', str(folder), '--iters', '2'])
    files = str(folder / 'idnet.py'), str(folder / 'idnet.pth')
    ours = init_detector(*files, device='cpu', palette='random')
    return SimpleNamespace(name=name, cfg=cfg, stock=stock, ours=ours, files=files)
