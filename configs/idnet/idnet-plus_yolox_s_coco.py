# Never trained. IDNet+ on the zoo's YOLOX-s, as `mmdet-idnet retrofit` would set it up.
_base_ = ['mmdet::yolox/yolox_s_8xb8-300e_coco.py', './_base_/retrofit.py']

globals().update(_base_.retrofit_run)
_base_.retrofit_run.default_hooks.two_phase.stock_train_cfg = _base_.train_cfg
load_from = 'https://download.openmmlab.com/mmdetection/v2.0/yolox/yolox_s_8x8_300e_coco/yolox_s_8x8_300e_coco_20211121_095711-4592a793.pth'  # noqa: E501
model = dict(
    type='IDNet',
    stock='YOLOX',
    with_stem=True,
    bbox_head=dict(_base_.idnet_plus_head, type='IDNetDenseHead', stock='YOLOXHead'),
    test_cfg=dict(_base_.retrofit_test_cfg, stock_nms=_base_.model.test_cfg.nms),
)
