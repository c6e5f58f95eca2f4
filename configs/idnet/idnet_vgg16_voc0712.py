# Never trained. The paper's Table 1.
_base_ = ['./faster-rcnn_vgg16_voc0712.py', './_base_/idnet_voc.py']

model = _base_.idnet_model
default_hooks = _base_.idnet_hooks
default_hooks.two_phase.update(score_loss_begin=70_000, rin_begin=110_000)
train_cfg = dict(max_iters=130_000)
