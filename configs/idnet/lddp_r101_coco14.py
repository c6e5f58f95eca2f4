# Never trained.
_base_ = ['./faster-rcnn_r101_coco14.py', './_base_/lddp_coco.py']

model = _base_.lddp_model
