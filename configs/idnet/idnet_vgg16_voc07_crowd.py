# Never trained. Tests on the VOC crowd set, which this writes:
#   cd data/VOCdevkit/VOC2007/ImageSets/Main && mmdet-idnet crowd-set test.txt test_crowd.txt
_base_ = './idnet_vgg16_voc07.py'

test_dataloader = dict(dataset=dict(ann_file='VOC2007/ImageSets/Main/test_crowd.txt'))
test_evaluator = dict(ann_file='data/VOCdevkit/VOC2007/ImageSets/Main/test_crowd.txt')
