# The paper's recipe for VOC 2007: one image a batch, and iterations, not epochs.
_base_ = './runtime.py'

train_cfg = dict(type='IterBasedTrainLoop', max_iters=70_000, val_interval=10_000)
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
optim_wrapper = dict(
    type='OptimWrapper', optimizer=dict(type='SGD', lr=1e-3, momentum=0.9, weight_decay=5e-4)
)
param_scheduler = dict(type='MultiStepLR', by_epoch=False, milestones=[50_000])
auto_scale_lr = dict(enable=False, base_batch_size=1)
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=10_000))
log_processor = dict(by_epoch=False)
