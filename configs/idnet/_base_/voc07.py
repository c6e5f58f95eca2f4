_base_ = 'mmdet::_base_/datasets/voc0712.py'

voc07_and_12 = _base_.train_dataloader.dataset.dataset
train_dataloader = dict(
    batch_size=1,
    sampler=dict(type='InfiniteSampler'),
    batch_sampler=None,
    dataset=dict(voc07_and_12.datasets[0], _delete_=True),
)
val_evaluator = dict(
    _delete_=True, type='CrowdMetric', ann_file='data/VOCdevkit/VOC2007/ImageSets/Main/test.txt'
)
test_evaluator = dict(val_evaluator)
