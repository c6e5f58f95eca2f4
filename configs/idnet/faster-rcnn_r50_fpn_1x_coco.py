# Never trained. MMDetection's model of this name, with this package's checks and metric.
_base_ = [
    'mmdet::_base_/models/faster-rcnn_r50_fpn.py',
    'mmdet::_base_/datasets/coco_detection.py',
    'mmdet::_base_/schedules/schedule_1x.py',
    './_base_/runtime.py',
]

model = dict(
    type='IDNet',
    # The weights of torchvision://resnet50, by an address that needs no torchvision.
    backbone=dict(
        init_cfg=dict(checkpoint='https://download.pytorch.org/models/resnet50-0676ba61.pth')
    ),
    roi_head=dict(type='IDNetRoIHead'),
)
val_evaluator = dict(_delete_=True, type='CrowdMetric', ann_file=_base_.val_evaluator.ann_file)
test_evaluator = dict(val_evaluator)
