# The paper's method. A config assigns these to `model` and `default_hooks`, and may edit them.
idnet_model = dict(
    type='IDNet',
    roi_head=dict(
        type='IDNetRoIHead',
        rin=dict(type='RIN', channels=(128, 256, 256)),
        loss_rin=dict(type='InstanceDetectionLoss'),
        loss_score=dict(type='SparseScoreLoss', top_classes=10),
    ),
    test_cfg=dict(
        rcnn=dict(
            nms=dict(
                _delete_=True,
                type='IDPP',
                identity_weight=0.6,
                iou_floor=0.4,
                quality_range=(0.25, 4.0),
                min_gain=0.0498,  # exp(-3)
                max_similarity=0.6,
                report_gains=False,
            )
        )
    ),
)
idnet_hooks = dict(
    two_phase=dict(
        type='TwoPhaseHook',
        score_loss_max_norm=1.0,
        optim_wrapper=dict(
            optimizer=dict(type='SGD', lr=1e-4, momentum=0.9, weight_decay=5e-4),
            clip_grad=dict(max_norm=1.0),
        ),
    )
)
