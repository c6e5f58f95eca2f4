# Never trained. Twelve epochs for the detector, and one for the RIN.
_base_ = ['./faster-rcnn_r50_fpn_1x_coco.py', './_base_/idnet-plus.py']

model = _base_.idnet_plus_model
default_hooks = _base_.idnet_plus_hooks
default_hooks.two_phase.rin_begin = 12
train_cfg = dict(max_epochs=13)
