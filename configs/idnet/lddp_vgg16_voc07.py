# Never trained.
_base_ = ['./faster-rcnn_vgg16_voc07.py', './_base_/lddp_voc.py']

model = _base_.lddp_model
