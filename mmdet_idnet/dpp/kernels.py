"""Similarity kernels."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError
from .overlap import box_iou


@dataclass(frozen=True)
class Kernel:
    """S_ij = c_ij * (identity * cos_ij + overlap * IoU_ij + joint * IoU_ij * cos_ij), S_ii = 1.

    One formula covers every kernel, so one compiled selector serves them all.

    Args:
        across_classes: c_ij for two different labels: a number or a (C, C) table. Equal labels
            have c_ij = 1.
        iou_floor: a smaller IoU counts as 0. S may then have negative eigenvalues.
    """

    identity: float = 0.0
    overlap: float = 0.0
    joint: float = 0.0
    across_classes: float | Tensor = 0.0
    iou_floor: float = 0.0

    def __post_init__(self) -> None:
        for name in ('identity', 'overlap', 'joint', 'across_classes', 'iou_floor'):
            value = torch.as_tensor(getattr(self, name))
            if not ((value >= 0) & (value <= 1)).all():
                raise InputError(f'{name} must lie in [0, 1], not {getattr(self, name)}')

    @property
    def needs_embeddings(self) -> bool:
        return bool(self.identity or self.joint)

    def matrix(
        self,
        boxes: Tensor,
        labels: Tensor,
        embeddings: Tensor | None = None,
        dtype: torch.dtype = torch.float64,
    ) -> Tensor:
        """The whole (N, N) matrix, or a batch of them. Only losses and export build it."""
        iou = box_iou(boxes.to(dtype), boxes.to(dtype))
        iou = iou * (iou >= self.iou_floor)
        similarity = self.overlap * iou
        if self.needs_embeddings:
            assert embeddings is not None
            unit = F.normalize(embeddings.to(dtype), dim=-1)
            cosine = unit @ unit.transpose(-1, -2)
            similarity = similarity + (self.identity + self.joint * iou) * cosine
        across = torch.as_tensor(self.across_classes).to(iou)
        rows, columns = labels.unsqueeze(-1), labels.unsqueeze(-2)
        if across.ndim:
            across = across[rows, columns]
        similarity = torch.where(rows == columns, similarity, similarity * across)
        places = torch.arange(boxes.shape[-2], device=boxes.device)
        return similarity.masked_fill(places[:, None] == places, 1.0)


def sum_kernel(
    identity_weight: float = 0.6, across_classes: float = 0.0, iou_floor: float = 0.0
) -> Kernel:
    """IDNet's kernel: lambda * V V^T + (1 - lambda) * IoU."""
    return Kernel(identity_weight, 1 - identity_weight, 0.0, across_classes, iou_floor)


def product_kernel(across_classes: float = 0.0, iou_floor: float = 0.0) -> Kernel:
    """IoU * V V^T: two boxes are alike only if they overlap and show the same object."""
    return Kernel(joint=1.0, across_classes=across_classes, iou_floor=iou_floor)


def class_kernel(class_similarity: float | Tensor = 0.0, iou_floor: float = 0.0) -> Kernel:
    """LDDP's kernel: IoU * sim(class_i, class_j). It needs no embeddings."""
    return Kernel(overlap=1.0, across_classes=class_similarity, iou_floor=iou_floor)
