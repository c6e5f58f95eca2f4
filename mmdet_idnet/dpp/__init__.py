"""Determinantal point processes over boxes: functions on tensors, with no MMDetection in sight.

Shapes, here and in the rest of the package:

    N  candidates        K  picks        G  true boxes
    D  embedding size    C  classes      R  RoIs

Boxes are (x1, y1, x2, y2) in continuous coordinates.
"""

from .determinants import conditional_variances, ensemble, log_det, log_normalizer
from .kernels import Kernel, class_kernel, product_kernel, sum_kernel
from .overlap import box_iou
from .selection import Selector, idpp

__all__ = [
    'Kernel',
    'Selector',
    'box_iou',
    'class_kernel',
    'conditional_variances',
    'ensemble',
    'idpp',
    'log_det',
    'log_normalizer',
    'product_kernel',
    'sum_kernel',
]
