"""Losses on one image. Each builds its own targets.

A score loss (phase 1) is called as `loss(rois, targets)`, where `rois` has `priors` (R, 4),
`bboxes` (R, C, 4) and `scores` (R, C + 1). A RIN loss (phase 2) first chooses its candidates with
`sample(candidates, targets)`, and is called on the RIN's output: `loss(outputs, targets, max_num)`.
"""

from .instance_detection import InstanceDetectionLoss
from .lddp import LDDPLoss
from .second_look import SecondLookLoss
from .sparse_score import SparseScoreLoss

__all__ = ['InstanceDetectionLoss', 'LDDPLoss', 'SecondLookLoss', 'SparseScoreLoss']
