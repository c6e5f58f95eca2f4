# Never trained. The paper's baseline, Table 1.
_base_ = ['./_base_/vgg16.py', './_base_/voc07.py', './_base_/paper_schedule.py']

model = dict(roi_head=dict(bbox_head=dict(num_classes=20)))
