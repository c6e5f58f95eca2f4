# Never trained.
_base_ = ['./faster-rcnn_r50_fpn_1x_coco.py', './_base_/lddp_coco.py']

model = _base_.lddp_model
