"""Losses on one image. Each builds its own targets.

A score loss (phase 1) is called as `loss(rois, truth)`, where `rois` has `priors` (R, 4), `bboxes`
(R, C, 4), `scores` and `logits` (R, C + 1). A RIN loss (phase 2) first chooses its candidates with
`sample(candidates, truth)`, and is called on the RIN's output as `loss(outputs, truth, max_num)`.
"""

from .instance_detection import InstanceDetectionLoss
from .lddp import LDDPLoss
from .second_look import SecondLookLoss
from .sparse_score import SparseScoreLoss

__all__ = ['InstanceDetectionLoss', 'LDDPLoss', 'SecondLookLoss', 'SparseScoreLoss']
