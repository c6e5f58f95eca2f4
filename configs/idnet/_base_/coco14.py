# COCO 2014 at 600/1000 pixels, with the paper's schedule for it.
_base_ = ['mmdet::_base_/datasets/coco_detection.py', './paper_schedule.py']

train_pipeline, test_pipeline = _base_.train_pipeline, _base_.test_pipeline
train_pipeline[2].scale = test_pipeline[1].scale = (1000, 600)
train_dataloader = dict(
    batch_size=1,
    sampler=dict(type='InfiniteSampler'),
    batch_sampler=None,
    dataset=dict(
        ann_file='annotations/instances_train2014.json',
        data_prefix=dict(img='train2014/'),
        pipeline=train_pipeline,
    ),
)
val_dataloader = dict(
    dataset=dict(
        ann_file='annotations/instances_val2014.json',
        data_prefix=dict(img='val2014/'),
        pipeline=test_pipeline,
    )
)
test_dataloader = val_dataloader
val_evaluator = dict(
    _delete_=True, type='CrowdMetric', ann_file='data/coco/annotations/instances_val2014.json'
)
test_evaluator = dict(val_evaluator)

train_cfg = dict(max_iters=490_000, val_interval=70_000)
param_scheduler = dict(milestones=[350_000])
