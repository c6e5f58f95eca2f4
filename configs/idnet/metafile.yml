Collections:
  - Name: IDNet
    Metadata:
      Architecture:
        - Faster R-CNN
        - Mask R-CNN
        - Cascade R-CNN
        - RTMDet
        - YOLOX
        - Determinantal Point Process
    Paper:
      Title: Learning Instance-Aware Object Detection Using Determinantal Point Processes
    README: configs/idnet/README.md

# No config here has published weights or results of its own.
Models:
  - Name: faster-rcnn_r101_coco14
    In Collection: IDNet
    Config: configs/idnet/faster-rcnn_r101_coco14.py
    Metadata:
      Training Data: COCO 2014
    Results: []
  - Name: faster-rcnn_r50_fpn_1x_coco
    In Collection: IDNet
    Config: configs/idnet/faster-rcnn_r50_fpn_1x_coco.py
    Metadata:
      Training Data: COCO 2017
    Results: []
  - Name: faster-rcnn_vgg16_coco14
    In Collection: IDNet
    Config: configs/idnet/faster-rcnn_vgg16_coco14.py
    Metadata:
      Training Data: COCO 2014
    Results: []
  - Name: faster-rcnn_vgg16_voc07
    In Collection: IDNet
    Config: configs/idnet/faster-rcnn_vgg16_voc07.py
    Metadata:
      Training Data: VOC 2007
    Results: []
  - Name: faster-rcnn_vgg16_voc0712
    In Collection: IDNet
    Config: configs/idnet/faster-rcnn_vgg16_voc0712.py
    Metadata:
      Training Data: VOC 2007 and 2012
    Results: []
  - Name: idnet-plus_r50_fpn_1x_coco
    In Collection: IDNet
    Config: configs/idnet/idnet-plus_r50_fpn_1x_coco.py
    Metadata:
      Training Data: COCO 2017
    Results: []
  - Name: idnet-plus_r50_fpn_1x_crowdhuman
    In Collection: IDNet
    Config: configs/idnet/idnet-plus_r50_fpn_1x_crowdhuman.py
    Metadata:
      Training Data: CrowdHuman
    Results: []
  - Name: idnet-plus_r50_fpn_1x_custom
    In Collection: IDNet
    Config: configs/idnet/idnet-plus_r50_fpn_1x_custom.py
    Metadata:
      Training Data: Your own
    Results: []
  - Name: idnet-plus_tiny_demo
    In Collection: IDNet
    Config: configs/idnet/idnet-plus_tiny_demo.py
    Metadata:
      Training Data: Generated scenes
    Results: []
  - Name: idnet_r101_coco14
    In Collection: IDNet
    Config: configs/idnet/idnet_r101_coco14.py
    Metadata:
      Training Data: COCO 2014
    Results: []
  - Name: idnet_r50_fpn_1x_coco
    In Collection: IDNet
    Config: configs/idnet/idnet_r50_fpn_1x_coco.py
    Metadata:
      Training Data: COCO 2017
    Results: []
  - Name: idnet_vgg16_coco14
    In Collection: IDNet
    Config: configs/idnet/idnet_vgg16_coco14.py
    Metadata:
      Training Data: COCO 2014
    Results: []
  - Name: idnet_vgg16_coco14_crowd
    In Collection: IDNet
    Config: configs/idnet/idnet_vgg16_coco14_crowd.py
    Metadata:
      Training Data: COCO 2014
    Results: []
  - Name: idnet_vgg16_voc07
    In Collection: IDNet
    Config: configs/idnet/idnet_vgg16_voc07.py
    Metadata:
      Training Data: VOC 2007
    Results: []
  - Name: idnet_vgg16_voc0712
    In Collection: IDNet
    Config: configs/idnet/idnet_vgg16_voc0712.py
    Metadata:
      Training Data: VOC 2007 and 2012
    Results: []
  - Name: idnet_vgg16_voc07_crowd
    In Collection: IDNet
    Config: configs/idnet/idnet_vgg16_voc07_crowd.py
    Metadata:
      Training Data: VOC 2007
    Results: []
  - Name: lddp_r101_coco14
    In Collection: IDNet
    Config: configs/idnet/lddp_r101_coco14.py
    Metadata:
      Training Data: COCO 2014
    Results: []
  - Name: lddp_r50_fpn_1x_coco
    In Collection: IDNet
    Config: configs/idnet/lddp_r50_fpn_1x_coco.py
    Metadata:
      Training Data: COCO 2017
    Results: []
  - Name: lddp_vgg16_coco14
    In Collection: IDNet
    Config: configs/idnet/lddp_vgg16_coco14.py
    Metadata:
      Training Data: COCO 2014
    Results: []
  - Name: lddp_vgg16_voc07
    In Collection: IDNet
    Config: configs/idnet/lddp_vgg16_voc07.py
    Metadata:
      Training Data: VOC 2007
    Results: []
  - Name: lddp_vgg16_voc0712
    In Collection: IDNet
    Config: configs/idnet/lddp_vgg16_voc0712.py
    Metadata:
      Training Data: VOC 2007 and 2012
    Results: []
  - Name: idnet-plus_cascade-rcnn_r50_fpn_coco
    In Collection: IDNet
    Config: configs/idnet/idnet-plus_cascade-rcnn_r50_fpn_coco.py
    Metadata:
      Training Data: COCO 2017
    Results: []
  - Name: idnet-plus_mask-rcnn_r50_fpn_coco
    In Collection: IDNet
    Config: configs/idnet/idnet-plus_mask-rcnn_r50_fpn_coco.py
    Metadata:
      Training Data: COCO 2017
    Results: []
  - Name: idnet-plus_mask-rcnn_tiny_demo
    In Collection: IDNet
    Config: configs/idnet/idnet-plus_mask-rcnn_tiny_demo.py
    Metadata:
      Training Data: Generated scenes
    Results: []
  - Name: faster-rcnn_tiny_demo
    In Collection: IDNet
    Config: configs/idnet/faster-rcnn_tiny_demo.py
    Metadata:
      Training Data: Generated scenes
    Results: []
  - Name: idnet-plus_rtmdet_s_coco
    In Collection: IDNet
    Config: configs/idnet/idnet-plus_rtmdet_s_coco.py
    Metadata:
      Training Data: COCO 2017
    Results: []
  - Name: idnet-plus_yolox_s_coco
    In Collection: IDNet
    Config: configs/idnet/idnet-plus_yolox_s_coco.py
    Metadata:
      Training Data: COCO 2017
    Results: []
