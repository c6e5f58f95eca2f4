# Never trained.
_base_ = ['./faster-rcnn_vgg16_coco14.py', './_base_/lddp_coco.py']

model = _base_.lddp_model
