# The demo's detector and IDNet+ in one run. `mmdet-idnet demo` writes its data.
_base_ = ['./faster-rcnn_tiny_demo.py', './_base_/idnet-plus.py']

model = _base_.idnet_plus_model
default_hooks = _base_.idnet_plus_hooks
default_hooks.two_phase.rin_begin = _base_.detector_iters
train_cfg = dict(max_iters=_base_.detector_iters + 700)
