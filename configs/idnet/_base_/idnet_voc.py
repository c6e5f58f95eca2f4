# The paper's method as it is set for VOC.
_base_ = './idnet.py'

idnet_model = dict(
    roi_head=dict(rin=dict(channels=(64, 128, 128)), loss_score=dict(top_classes=5)),
    test_cfg=dict(rcnn=dict(nms=dict(min_gain=0.0183, max_similarity=0.7))),  # exp(-4)
)
