# IDNet+. A config assigns these to `model` and `default_hooks`. Retrofitting reads them too.
idnet_plus_model = dict(
    type='IDNet',
    backbone=dict(type='ResNetWithStem'),
    roi_head=dict(
        type='IDNetRoIHead',
        rin=dict(type='SecondLookRIN'),
        loss_rin=dict(type='SecondLookLoss'),
    ),
    test_cfg=dict(rcnn=dict(nms=dict(_delete_=True, type='IDPP', gamma=4.0, across_classes=0.6))),
)
idnet_plus_hooks = dict(
    two_phase=dict(
        type='TwoPhaseHook',
        optim_wrapper=dict(
            optimizer=dict(type='MuonAdamW', lr=2e-3, betas=(0.9, 0.99), weight_decay=0.05),
            clip_grad=dict(max_norm=2.0),
        ),
        param_scheduler=[dict(type='LinearLR', start_factor=0.02, end=50), dict(type='PolyLR')],
    )
)
