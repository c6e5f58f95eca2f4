# Never trained. IDNet+ on the zoo's RTMDet-s, as `mmdet-idnet retrofit` would set it up.
_base_ = ['mmdet::rtmdet/rtmdet_s_8xb32-300e_coco.py', './_base_/retrofit.py']

globals().update(_base_.retrofit_run)
_base_.retrofit_run.default_hooks.two_phase.stock_train_cfg = _base_.train_cfg
load_from = 'https://download.openmmlab.com/mmdetection/v3.0/rtmdet/rtmdet_s_8xb32-300e_coco/rtmdet_s_8xb32-300e_coco_20220905_161602-387a891e.pth'  # noqa: E501
model = dict(
    type='IDNet',
    stock='RTMDet',
    with_stem=True,
    backbone=dict(init_cfg=None),
    bbox_head=dict(_base_.idnet_plus_head, type='IDNetDenseHead', stock='RTMDetSepBNHead'),
    test_cfg=dict(_base_.retrofit_test_cfg, stock_nms=_base_.model.test_cfg.nms),
)
