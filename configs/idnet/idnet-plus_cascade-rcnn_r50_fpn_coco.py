# Never trained. IDNet+ on the zoo's Cascade R-CNN, as `mmdet-idnet retrofit` would set it up.
_base_ = ['mmdet::cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py', './_base_/retrofit.py']

globals().update(_base_.retrofit_run)
_base_.retrofit_run.default_hooks.two_phase.stock_train_cfg = _base_.train_cfg
load_from = 'https://download.openmmlab.com/mmdetection/v2.0/cascade_rcnn/cascade_rcnn_r50_fpn_1x_coco/cascade_rcnn_r50_fpn_1x_coco_20200316-3dc56deb.pth'  # noqa: E501
model = dict(
    type='IDNet',
    stock='CascadeRCNN',
    backbone=dict(type='ResNetWithStem', init_cfg=None),
    roi_head=dict(_base_.idnet_plus_head, type='IDNetRoIHead', stock='CascadeRoIHead'),
    test_cfg=dict(rcnn=dict(_base_.retrofit_test_cfg, stock_nms=_base_.model.test_cfg.rcnn.nms)),
)
