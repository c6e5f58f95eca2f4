# Never trained. The paper's baseline, Table 1.
_base_ = './faster-rcnn_vgg16_voc07.py'

train_dataloader = dict(dataset=dict(_base_.voc07_and_12, _delete_=True))
train_cfg = dict(max_iters=110_000)
param_scheduler = dict(milestones=[80_000])
