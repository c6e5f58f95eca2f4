# Never trained. Full-body boxes; reports MR^-2 (as mMR) and JI beside the crowd metrics.
_base_ = './idnet-plus_r50_fpn_1x_coco.py'

data_root = 'data/CrowdHuman/'
model = dict(
    rpn_head=dict(
        anchor_generator=dict(ratios=[1.0, 2.0, 3.0]), bbox_coder=dict(clip_border=False)
    ),
    roi_head=dict(
        bbox_head=dict(num_classes=1, bbox_coder=dict(clip_border=False)),
    ),
    train_cfg=dict(
        rpn=dict(assigner=dict(ignore_iof_thr=0.5)), rcnn=dict(assigner=dict(ignore_iof_thr=0.5))
    ),
    test_cfg=dict(rcnn=dict(score_thr=0.01, max_per_img=500)),
)

train_pipeline = _base_.train_pipeline
train_pipeline[2].clip_object_border = False  # a full body may reach outside the image
dataset = dict(
    type='AnnotationDataset',
    data_root=data_root,
    data_prefix=dict(img='Images/'),
    metainfo=dict(classes=('person',)),
)
train_dataloader = dict(
    dataset=dict(dataset, ann_file='annotation_train.odgt', pipeline=train_pipeline)
)
val_dataloader = test_dataloader = dict(dataset=dict(dataset, ann_file='annotation_val.odgt'))
val_evaluator = test_evaluator = [
    dict(type='CrowdMetric', ann_file=data_root + 'annotation_val.odgt'),
    dict(type='CrowdHumanMetric', ann_file=data_root + 'annotation_val.odgt'),
]
