# Never trained. The paper's Table 2.
_base_ = ['./faster-rcnn_vgg16_coco14.py', './_base_/idnet.py']

model = _base_.idnet_model
default_hooks = _base_.idnet_hooks
default_hooks.two_phase.update(score_loss_begin=360_000, rin_begin=490_000)
train_cfg = dict(max_iters=510_000)
