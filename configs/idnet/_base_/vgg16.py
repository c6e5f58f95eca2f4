# Faster R-CNN on VGG-16, with ImageNet's fc6 and fc7 on each RoI.
_base_ = 'mmdet::_base_/models/faster-rcnn_r50-caffe-c4.py'

imagenet = dict(
    type='Pretrained', checkpoint='https://download.pytorch.org/models/vgg16-397923af.pth'
)
model = dict(
    type='IDNet',
    data_preprocessor=dict(
        mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True
    ),
    backbone=dict(_delete_=True, type='VGG16', init_cfg=imagenet),
    rpn_head=dict(in_channels=512, feat_channels=512, anchor_generator=dict(scales=[8, 16, 32])),
    roi_head=dict(
        type='IDNetRoIHead',
        bbox_roi_extractor=dict(roi_layer=dict(output_size=7), out_channels=512),
        shared_head=dict(_delete_=True, type='VGG16Classifier', init_cfg=imagenet),
        bbox_head=dict(with_avg_pool=False, roi_feat_size=1, in_channels=4096),
    ),
    train_cfg=dict(rcnn=dict(sampler=dict(num=256))),
    test_cfg=dict(
        rpn=dict(max_per_img=300), rcnn=dict(score_thr=1e-4, nms=dict(iou_threshold=0.3))
    ),
)
