# The demo's stock detector: tiny, and trained from scratch on scenes of 128 x 128 pixels.
_base_ = './faster-rcnn_r50_fpn_1x_coco.py'

data_root = 'work_dirs/demo/scenes/'
model = dict(
    type='FasterRCNN',
    backbone=dict(
        depth=18,
        stem_channels=24,
        base_channels=24,
        num_stages=2,
        strides=(1, 2),
        dilations=(1, 1),
        out_indices=(1,),
        frozen_stages=-1,
        norm_eval=False,
        init_cfg=None,
    ),
    neck=dict(in_channels=[48], out_channels=32, num_outs=1),
    rpn_head=dict(in_channels=32, feat_channels=32, anchor_generator=dict(scales=[4], strides=[8])),
    roi_head=dict(
        type='StandardRoIHead',
        bbox_roi_extractor=dict(
            out_channels=32, featmap_strides=[8], roi_layer=dict(output_size=5, sampling_ratio=1)
        ),
        bbox_head=dict(
            in_channels=32,
            roi_feat_size=5,
            fc_out_channels=128,
            num_classes=3,
            reg_class_agnostic=True,
        ),
    ),
    train_cfg=dict(
        rpn_proposal=dict(nms_pre=200, max_per_img=100),
        rcnn=dict(sampler=dict(num=64, pos_fraction=0.5)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=300, max_per_img=100, nms=dict(iou_threshold=0.8))),
)

pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations'),
    dict(type='PackDetInputs'),
]
# Resize by 1 only records the scale factor that results are divided by.
pipeline.insert(1, dict(type='Resize', scale_factor=1.0, keep_ratio=True))
flip = dict(type='RandomFlip', prob=0.75, direction=['horizontal', 'vertical', 'diagonal'])
dataset = dict(
    data_root=data_root,
    data_prefix=dict(img='images/'),
    metainfo=dict(classes=('striped', 'chequered', 'dotted')),
    pipeline=pipeline,
)
loader = dict(num_workers=0, persistent_workers=False)
train_dataloader = dict(
    loader,
    batch_size=4,
    sampler=dict(type='InfiniteSampler'),
    batch_sampler=None,
    dataset=dict(dataset, ann_file='train.json', pipeline=[*pipeline[:-1], flip, pipeline[-1]]),
)
val_dataloader = dict(loader, dataset=dict(dataset, ann_file='val.json'))
test_dataloader = dict(loader, dataset=dict(dataset, ann_file='test.json'))
val_evaluator = dict(ann_file=data_root + 'val.json')
test_evaluator = dict(ann_file=data_root + 'test.json')

detector_iters = 1200
train_cfg = dict(
    _delete_=True, type='IterBasedTrainLoop', max_iters=detector_iters, val_interval=detector_iters
)
optim_wrapper = dict(
    _delete_=True,
    type='OptimWrapper',
    optimizer=dict(
        type='MuonAdamW', lr=2e-3, betas=(0.9, 0.99), weight_decay=0.05, matrix_lr_mult=5.0
    ),
    clip_grad=dict(max_norm=2.0),
)
param_scheduler = [
    dict(type='LinearLR', by_epoch=False, start_factor=0.02, end=30),
    dict(type='PolyLR', by_epoch=False, end=detector_iters + 1),
]
auto_scale_lr = dict(base_batch_size=4)
default_hooks = dict(
    checkpoint=dict(by_epoch=False, interval=detector_iters),
    logger=dict(interval=100, log_metric_by_epoch=False),
)
log_processor = dict(by_epoch=False)
randomness = dict(seed=0)
