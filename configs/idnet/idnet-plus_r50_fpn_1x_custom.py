# Never trained. A template for your own data: copy it, and edit the settings down to the epochs.
_base_ = __import__('mmdet_idnet').config_path('idnet-plus_r50_fpn_1x_coco.py')

data_root = 'data/custom/'
classes = ('cat', 'dog')
# Each split's annotations (COCO .json, a folder of VOC XML, or .odgt) and its folder of images.
train = dict(ann_file='train/_annotations.coco.json', data_prefix=dict(img='train/'))
val = dict(ann_file='valid/_annotations.coco.json', data_prefix=dict(img='valid/'))
# Phase 1 trains the detector, and phase 2 the second look, which needs more on a small data set.
detector_epochs, second_look_epochs = 12, 6

dataset = dict(type='AnnotationDataset', data_root=data_root, metainfo=dict(classes=classes))
model = dict(roi_head=dict(bbox_head=dict(num_classes=len(classes))))
train_dataloader = dict(dataset=dict(dataset, **train))
val_dataloader = test_dataloader = dict(dataset=dict(dataset, **val))
val_evaluator = test_evaluator = dict(ann_file=data_root + val['ann_file'])

# For one device with two images a batch.
optim_wrapper = dict(optimizer=dict(lr=0.0025))
auto_scale_lr = dict(base_batch_size=2)
train_cfg = dict(max_epochs=detector_epochs + second_look_epochs)
default_hooks = dict(two_phase=dict(rin_begin=detector_epochs))
param_scheduler = [
    dict(type='LinearLR', start_factor=0.001, by_epoch=False, end=500),
    dict(type='MultiStepLR', milestones=[detector_epochs * 8 // 12, detector_epochs * 11 // 12]),
]
