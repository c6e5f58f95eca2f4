# Never trained. IDNet+ on the zoo's Mask R-CNN, as `mmdet-idnet retrofit` would set it up.
_base_ = ['mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py', './_base_/retrofit.py']

globals().update(_base_.retrofit_run)
_base_.retrofit_run.default_hooks.two_phase.stock_train_cfg = _base_.train_cfg
load_from = 'https://download.openmmlab.com/mmdetection/v2.0/mask_rcnn/mask_rcnn_r50_fpn_1x_coco/mask_rcnn_r50_fpn_1x_coco_20200205-d4b0c5d6.pth'  # noqa: E501
model = dict(
    type='IDNet',
    stock='MaskRCNN',
    backbone=dict(type='ResNetWithStem', init_cfg=None),
    roi_head=dict(_base_.idnet_plus_head, type='IDNetRoIHead'),
    test_cfg=dict(rcnn=dict(_base_.retrofit_test_cfg, stock_nms=_base_.model.test_cfg.rcnn.nms)),
)
