# LDDP with VOC's classes. A config assigns this to `model`.
lddp_model = dict(
    roi_head=dict(loss_score=dict(type='LDDPLoss', class_similarity='voc')),
    test_cfg=dict(rcnn=dict(nms=dict(_delete_=True, type='LDPP', class_similarity='voc'))),
)
