"""The losses that this package adds. Each builds its own targets.

A score loss (phase 1) is called on one image as `loss(rois, targets)`, where `rois` has `priors`
(R, 4), `bboxes` (R, C, 4) and `scores` (R, C + 1). A RIN loss (phase 2) first chooses each image's
candidates with `sample(candidates, targets)`. It is then called on what the RIN's `for_loss` gives
for the batch, and on each image's targets: `loss(outputs, targets, max_num)`.
"""

from .instance_detection import InstanceDetectionLoss
from .lddp import LDDPLoss
from .second_look import SecondLookLoss
from .sparse_score import SparseScoreLoss

__all__ = ['InstanceDetectionLoss', 'LDDPLoss', 'SecondLookLoss', 'SparseScoreLoss']
