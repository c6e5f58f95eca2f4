# Never trained. The paper's baseline, Table 2.
_base_ = ['./_base_/vgg16.py', './_base_/coco14.py']

model = dict(rpn_head=dict(anchor_generator=dict(scales=[4, 8, 16, 32])))
