"""Registered model parts: thin adapters over `dpp`.

stock detector -> candidates -> RIN, if any -> post-process -> results
"""

from .backbones import VGG16, ResNetWithStem, VGG16Classifier
from .detector import IDNet
from .families import IDNetDenseHead, IDNetDenseMaskHead, IDNetRoIHead
from .losses import InstanceDetectionLoss, LDDPLoss, SecondLookLoss, SparseScoreLoss
from .post_processes import IDPP, LDPP
from .rins import RIN, SecondLookRIN

__all__ = [
    'IDPP',
    'LDPP',
    'RIN',
    'VGG16',
    'IDNet',
    'IDNetDenseHead',
    'IDNetDenseMaskHead',
    'IDNetRoIHead',
    'InstanceDetectionLoss',
    'LDDPLoss',
    'ResNetWithStem',
    'SecondLookLoss',
    'SecondLookRIN',
    'SparseScoreLoss',
    'VGG16Classifier',
]
