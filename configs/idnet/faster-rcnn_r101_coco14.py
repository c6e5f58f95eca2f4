# Never trained. The paper's baseline, Table 2.
_base_ = ['mmdet::_base_/models/faster-rcnn_r50-caffe-c4.py', './_base_/coco14.py']

resnet101 = dict(depth=101, init_cfg=dict(checkpoint='open-mmlab://detectron2/resnet101_caffe'))
model = dict(
    type='IDNet',
    backbone=resnet101,
    rpn_head=dict(feat_channels=512, anchor_generator=dict(scales=[4, 8, 16, 32])),
    roi_head=dict(type='IDNetRoIHead', shared_head=resnet101),
    train_cfg=dict(rcnn=dict(sampler=dict(num=256))),
    test_cfg=dict(
        rpn=dict(max_per_img=300), rcnn=dict(score_thr=1e-4, nms=dict(iou_threshold=0.3))
    ),
)
