# Never trained. Twelve epochs for the detector, and one for the RIN.
_base_ = ['./faster-rcnn_r50_fpn_1x_coco.py', './_base_/idnet.py']

model = dict(_base_.idnet_model, backbone=dict(type='ResNetWithStem'))
default_hooks = _base_.idnet_hooks
# The paper's rate and clipping are for one image a batch, not sixteen.
default_hooks.two_phase.update(score_loss_begin=7, rin_begin=12, score_loss_max_norm=None)
default_hooks.two_phase.optim_wrapper.optimizer.lr = 1.6e-3
train_cfg = dict(max_epochs=13)
