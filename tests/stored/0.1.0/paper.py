auto_scale_lr = dict(base_batch_size=4, enable=False)
backend_args = None
custom_imports = dict(imports=[
    'mmdet_idnet',
])
data_root = 'work_dirs/demo/scenes/'
dataset = dict(
    data_prefix=dict(img='images/'),
    data_root='work_dirs/demo/scenes/',
    metainfo=dict(classes=(
        'striped',
        'chequered',
        'dotted',
    )),
    pipeline=[
        dict(type='LoadImageFromFile'),
        dict(keep_ratio=True, scale_factor=1.0, type='Resize'),
        dict(type='LoadAnnotations'),
        dict(type='PackDetInputs'),
    ])
dataset_type = 'CocoDataset'
default_hooks = dict(
    checkpoint=dict(
        _scope_='mmdet',
        by_epoch=False,
        interval=24,
        save_optimizer=False,
        type='CheckpointHook'),
    fast_resume=dict(type='FastResumeHook'),
    logger=dict(
        _scope_='mmdet',
        interval=100,
        log_metric_by_epoch=False,
        type='LoggerHook'),
    param_scheduler=dict(_scope_='mmdet', type='ParamSchedulerHook'),
    preflight=dict(type='PreflightHook'),
    sampler_seed=dict(_scope_='mmdet', type='DistSamplerSeedHook'),
    timer=dict(_scope_='mmdet', type='IterTimerHook'),
    two_phase=dict(
        optim_wrapper=dict(
            clip_grad=dict(max_norm=2.0),
            optimizer=dict(
                betas=(
                    0.9,
                    0.99,
                ),
                lr=0.002,
                type='MuonAdamW',
                weight_decay=0.05)),
        param_scheduler=[
            dict(end=50, start_factor=0.02, type='LinearLR'),
            dict(type='PolyLR'),
        ],
        rin_begin=4,
        score_loss_begin=2,
        type='TwoPhaseHook'),
    visualization=dict(_scope_='mmdet', type='DetVisualizationHook'))
default_scope = 'mmdet'
detector_iters = 1200
env_cfg = dict(
    cudnn_benchmark=False,
    dist_cfg=dict(backend='nccl'),
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0))
flip = dict(
    direction=[
        'horizontal',
        'vertical',
        'diagonal',
    ],
    prob=0.75,
    type='RandomFlip')
idnet_plus_hooks = dict(
    two_phase=dict(
        optim_wrapper=dict(
            clip_grad=dict(max_norm=2.0),
            optimizer=dict(
                betas=(
                    0.9,
                    0.99,
                ),
                lr=0.002,
                type='MuonAdamW',
                weight_decay=0.05)),
        param_scheduler=[
            dict(end=50, start_factor=0.02, type='LinearLR'),
            dict(type='PolyLR'),
        ],
        rin_begin=12,
        type='TwoPhaseHook'))
idnet_plus_model = dict(
    backbone=dict(type='ResNetWithStem'),
    roi_head=dict(
        loss_rin=dict(type='SecondLookLoss'),
        rin=dict(type='SecondLookRIN'),
        type='IDNetRoIHead'),
    test_cfg=dict(
        rcnn=dict(
            nms=dict(
                _delete_=True, across_classes=0.6, gamma=4.0, type='IDPP'))),
    type='IDNet')
load_from = 'stock.pth'
loader = dict(num_workers=0, persistent_workers=False)
log_level = 'ERROR'
log_processor = dict(
    _scope_='mmdet', by_epoch=False, type='LogProcessor', window_size=50)
model = dict(
    _scope_='mmdet',
    backbone=dict(
        base_channels=8,
        depth=18,
        dilations=(
            1,
            1,
        ),
        frozen_stages=-1,
        init_cfg=None,
        norm_cfg=dict(requires_grad=True, type='BN'),
        norm_eval=False,
        num_stages=2,
        out_indices=(1, ),
        stem_channels=8,
        strides=(
            1,
            2,
        ),
        style='pytorch',
        type='ResNetWithStem'),
    data_preprocessor=dict(
        bgr_to_rgb=True,
        mean=[
            123.675,
            116.28,
            103.53,
        ],
        pad_size_divisor=32,
        std=[
            58.395,
            57.12,
            57.375,
        ],
        type='DetDataPreprocessor'),
    neck=dict(in_channels=[
        16,
    ], num_outs=1, out_channels=8, type='FPN'),
    roi_head=dict(
        bbox_head=dict(
            bbox_coder=dict(
                target_means=[
                    0.0,
                    0.0,
                    0.0,
                    0.0,
                ],
                target_stds=[
                    0.1,
                    0.1,
                    0.2,
                    0.2,
                ],
                type='DeltaXYWHBBoxCoder'),
            fc_out_channels=16,
            in_channels=8,
            loss_bbox=dict(loss_weight=1.0, type='L1Loss'),
            loss_cls=dict(
                loss_weight=1.0, type='CrossEntropyLoss', use_sigmoid=False),
            num_classes=3,
            reg_class_agnostic=True,
            roi_feat_size=5,
            type='Shared2FCBBoxHead'),
        bbox_roi_extractor=dict(
            featmap_strides=[
                8,
            ],
            out_channels=8,
            roi_layer=dict(output_size=5, sampling_ratio=1, type='RoIAlign'),
            type='SingleRoIExtractor'),
        loss_rin=dict(type='InstanceDetectionLoss'),
        loss_score=dict(top_classes=10, type='SparseScoreLoss'),
        rin=dict(
            channels=(
                4,
                4,
                4,
            ),
            crop_size=5,
            embed_channels=8,
            fc_channels=16,
            type='RIN'),
        type='IDNetRoIHead'),
    rpn_head=dict(
        anchor_generator=dict(
            ratios=[
                0.5,
                1.0,
                2.0,
            ],
            scales=[
                4,
            ],
            strides=[
                8,
            ],
            type='AnchorGenerator'),
        bbox_coder=dict(
            target_means=[
                0.0,
                0.0,
                0.0,
                0.0,
            ],
            target_stds=[
                1.0,
                1.0,
                1.0,
                1.0,
            ],
            type='DeltaXYWHBBoxCoder'),
        feat_channels=8,
        in_channels=8,
        loss_bbox=dict(loss_weight=1.0, type='L1Loss'),
        loss_cls=dict(
            loss_weight=1.0, type='CrossEntropyLoss', use_sigmoid=True),
        type='RPNHead'),
    test_cfg=dict(
        rcnn=dict(
            max_per_img=20,
            nms=dict(
                identity_weight=0.6,
                iou_floor=0.4,
                max_similarity=0.6,
                min_gain=0.0498,
                quality_range=(
                    0.25,
                    4.0,
                ),
                report_gains=False,
                type='IDPP'),
            score_thr=0.05),
        rpn=dict(
            max_per_img=100,
            min_bbox_size=0,
            nms=dict(iou_threshold=0.8, type='nms'),
            nms_pre=300)),
    train_cfg=dict(
        rcnn=dict(
            assigner=dict(
                ignore_iof_thr=-1,
                match_low_quality=False,
                min_pos_iou=0.5,
                neg_iou_thr=0.5,
                pos_iou_thr=0.5,
                type='MaxIoUAssigner'),
            debug=False,
            pos_weight=-1,
            sampler=dict(
                add_gt_as_proposals=True,
                neg_pos_ub=-1,
                num=64,
                pos_fraction=0.5,
                type='RandomSampler')),
        rpn=dict(
            allowed_border=-1,
            assigner=dict(
                ignore_iof_thr=-1,
                match_low_quality=True,
                min_pos_iou=0.3,
                neg_iou_thr=0.3,
                pos_iou_thr=0.7,
                type='MaxIoUAssigner'),
            debug=False,
            pos_weight=-1,
            sampler=dict(
                add_gt_as_proposals=False,
                neg_pos_ub=-1,
                num=256,
                pos_fraction=0.5,
                type='RandomSampler')),
        rpn_proposal=dict(
            max_per_img=100,
            min_bbox_size=0,
            nms=dict(iou_threshold=0.7, type='nms'),
            nms_pre=200)),
    type='IDNet')
model_wrapper_cfg = dict(type='PhasedDataParallel')
optim_wrapper = dict(
    clip_grad=dict(max_norm=2.0),
    optimizer=dict(
        betas=(
            0.9,
            0.99,
        ),
        lr=0.002,
        matrix_lr_mult=5.0,
        type='MuonAdamW',
        weight_decay=0.05),
    type='OptimWrapper')
param_scheduler = [
    dict(by_epoch=False, end=30, start_factor=0.02, type='LinearLR'),
    dict(by_epoch=False, end=1201, type='PolyLR'),
]
pipeline = [
    dict(type='LoadImageFromFile'),
    dict(keep_ratio=True, scale_factor=1.0, type='Resize'),
    dict(type='LoadAnnotations'),
    dict(type='PackDetInputs'),
]
randomness = dict(seed=0)
resume = False
test_cfg = dict(_scope_='mmdet', type='TestLoop')
test_dataloader = dict(
    batch_size=1,
    dataset=dict(
        _scope_='mmdet',
        ann_file='val.json',
        backend_args=None,
        data_prefix=dict(img='images/'),
        data_root='scenes',
        metainfo=dict(classes=(
            'striped',
            'chequered',
            'dotted',
        )),
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(keep_ratio=True, scale_factor=1.0, type='Resize'),
            dict(type='LoadAnnotations'),
            dict(type='PackDetInputs'),
        ],
        test_mode=True,
        type='CocoDataset'),
    drop_last=False,
    num_workers=0,
    persistent_workers=False,
    sampler=dict(_scope_='mmdet', shuffle=False, type='DefaultSampler'))
test_evaluator = dict(ann_file='scenes/val.json', type='CrowdMetric')
test_pipeline = [
    dict(_scope_='mmdet', backend_args=None, type='LoadImageFromFile'),
    dict(_scope_='mmdet', keep_ratio=True, scale=(
        1333,
        800,
    ), type='Resize'),
    dict(_scope_='mmdet', type='LoadAnnotations', with_bbox=True),
    dict(
        _scope_='mmdet',
        meta_keys=(
            'img_id',
            'img_path',
            'ori_shape',
            'img_shape',
            'scale_factor',
        ),
        type='PackDetInputs'),
]
train_cfg = dict(
    max_iters=24, type='IterBasedTrainLoop', val_begin=1000, val_interval=1000)
train_dataloader = dict(
    batch_sampler=None,
    batch_size=1,
    dataset=dict(
        _scope_='mmdet',
        ann_file='val.json',
        backend_args=None,
        data_prefix=dict(img='images/'),
        data_root='scenes',
        filter_cfg=dict(filter_empty_gt=True, min_size=32),
        metainfo=dict(classes=(
            'striped',
            'chequered',
            'dotted',
        )),
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(keep_ratio=True, scale_factor=1.0, type='Resize'),
            dict(type='LoadAnnotations'),
            dict(
                direction=[
                    'horizontal',
                    'vertical',
                    'diagonal',
                ],
                prob=0.75,
                type='RandomFlip'),
            dict(type='PackDetInputs'),
        ],
        type='CocoDataset'),
    num_workers=0,
    persistent_workers=False,
    sampler=dict(_scope_='mmdet', shuffle=True, type='InfiniteSampler'))
train_pipeline = [
    dict(_scope_='mmdet', backend_args=None, type='LoadImageFromFile'),
    dict(_scope_='mmdet', type='LoadAnnotations', with_bbox=True),
    dict(_scope_='mmdet', keep_ratio=True, scale=(
        1333,
        800,
    ), type='Resize'),
    dict(_scope_='mmdet', prob=0.5, type='RandomFlip'),
    dict(_scope_='mmdet', type='PackDetInputs'),
]
val_cfg = dict(_scope_='mmdet', type='ValLoop')
val_dataloader = dict(
    batch_size=1,
    dataset=dict(
        _scope_='mmdet',
        ann_file='val.json',
        backend_args=None,
        data_prefix=dict(img='images/'),
        data_root='scenes',
        metainfo=dict(classes=(
            'striped',
            'chequered',
            'dotted',
        )),
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(keep_ratio=True, scale_factor=1.0, type='Resize'),
            dict(type='LoadAnnotations'),
            dict(type='PackDetInputs'),
        ],
        test_mode=True,
        type='CocoDataset'),
    drop_last=False,
    num_workers=0,
    persistent_workers=False,
    sampler=dict(_scope_='mmdet', shuffle=False, type='DefaultSampler'))
val_evaluator = dict(ann_file='scenes/val.json', type='CrowdMetric')
vis_backends = [
    dict(_scope_='mmdet', type='LocalVisBackend'),
]
visualizer = dict(
    _scope_='mmdet',
    name='visualizer',
    type='DetLocalVisualizer',
    vis_backends=[
        dict(type='LocalVisBackend'),
    ])
work_dir = 'paper'
