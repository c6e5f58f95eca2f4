"""Registered model parts: thin adapters over `dpp`.

backbone -> RPN -> box head -> candidates -> RIN, if any -> post-process -> results
"""

from .backbones import VGG16, ResNetWithStem, VGG16Classifier
from .detector import IDNet
from .losses import InstanceDetectionLoss, LDDPLoss, SecondLookLoss, SparseScoreLoss
from .post_processes import IDPP, LDPP
from .rins import RIN, SecondLookRIN
from .roi_head import IDNetRoIHead

__all__ = [
    'IDPP',
    'LDPP',
    'RIN',
    'VGG16',
    'IDNet',
    'IDNetRoIHead',
    'InstanceDetectionLoss',
    'LDDPLoss',
    'ResNetWithStem',
    'SecondLookLoss',
    'SecondLookRIN',
    'SparseScoreLoss',
    'VGG16Classifier',
]
