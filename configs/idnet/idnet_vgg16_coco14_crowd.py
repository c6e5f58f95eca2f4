# Never trained. Tests on the COCO crowd set, which this writes:
#   cd data/coco/annotations && mmdet-idnet crowd-set instances_val2014.json crowd_val2014.json
_base_ = './idnet_vgg16_coco14.py'

test_dataloader = dict(dataset=dict(ann_file='annotations/crowd_val2014.json'))
test_evaluator = dict(ann_file='data/coco/annotations/crowd_val2014.json')
