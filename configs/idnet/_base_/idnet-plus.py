# IDNet+'s parts. A config adds them to its head, to its test settings and to `default_hooks`.
idnet_plus_head = dict(
    rin=dict(
        type='SecondLookRIN',
        dilations=(1, 2, 3),
        coarse_size=5,
        fine_channels=32,
        group_iou=0.8,
        trust=0.35,
        dense_head=True,
        dropout=0.1,
        partners=True,
    ),
    loss_rin=dict(type='SecondLookLoss', iou_power=2.0),
)
idnet_plus_test_cfg = dict(
    nms=dict(_delete_=True, type='IDPP', gamma=3.0, across_classes=0.4),
    score_map=True,
    keep_stock_above=0.05,
    fast_cpu=True,
)
idnet_plus_hooks = dict(
    two_phase=dict(
        type='TwoPhaseHook',
        optim_wrapper=dict(
            optimizer=dict(type='MuonAdamW', lr=1.5e-3, betas=(0.9, 0.99), weight_decay=0.1),
            clip_grad=dict(max_norm=2.0),
        ),
        param_scheduler=[dict(type='LinearLR', start_factor=0.02, end=50), dict(type='PolyLR')],
        data=dict(scale_range=(0.6, 1.4), colour=True, noise=0.2),
    )
)

# The same as a whole `model`, for a Faster R-CNN on a ResNet.
idnet_plus_model = dict(
    type='IDNet',
    backbone=dict(type='ResNetWithStem'),
    roi_head=dict(idnet_plus_head, type='IDNetRoIHead'),
    test_cfg=dict(rcnn=dict(idnet_plus_test_cfg, stock_nms=dict(type='nms', iou_threshold=0.5))),
)
