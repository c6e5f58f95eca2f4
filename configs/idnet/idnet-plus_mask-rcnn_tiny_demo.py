# The demo's detector with a mask head. `mmdet-idnet scenes work_dirs/scenes` writes its data.
_base_ = './idnet-plus_tiny_demo.py'

data_root = 'work_dirs/scenes/'
model = dict(
    stock='MaskRCNN',
    roi_head=dict(
        mask_roi_extractor=dict(
            _base_.model.roi_head.bbox_roi_extractor,
            roi_layer=dict(type='RoIAlign', output_size=7, sampling_ratio=1),
        ),
        mask_head=dict(
            type='FCNMaskHead', num_convs=2, in_channels=32, conv_out_channels=32, num_classes=3
        ),
    ),
    train_cfg=dict(rcnn=dict(mask_size=14)),
    test_cfg=dict(rcnn=dict(mask_thr_binary=0.5)),
)

load, resize, _, flip, pack = _base_.train_dataloader.dataset.pipeline
train_pipeline = [load, resize, dict(type='LoadAnnotations', with_mask=True), flip, pack]
train_dataloader = dict(dataset=dict(data_root=data_root, pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(data_root=data_root))
val_evaluator = dict(ann_file=data_root + 'val.json', metric=['bbox', 'segm'])
test_evaluator = dict(val_evaluator, ann_file=data_root + 'test.json')
