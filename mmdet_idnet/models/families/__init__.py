"""Detector families: each knows how to get candidates out of its kind of stock head.

To add one, subclass `IDNetHead` and list it here, before any more general family.
"""

from .base import IDNetHead
from .dense import IDNetDenseHead
from .dense_masks import IDNetDenseMaskHead
from .roi import IDNetRoIHead

FAMILIES: tuple[type[IDNetHead], ...] = (IDNetRoIHead, IDNetDenseMaskHead, IDNetDenseHead)

__all__ = ['FAMILIES', 'IDNetDenseHead', 'IDNetDenseMaskHead', 'IDNetHead', 'IDNetRoIHead']
