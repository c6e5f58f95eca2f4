"""Differentiable log-determinants. All work in float64, which autocast leaves alone."""

import torch
from torch import Tensor


def ensemble(similarity: Tensor, quality: Tensor) -> Tensor:
    """L = sqrt(q) S sqrt(q), from (N, N) similarities and (N,) positive qualities."""
    root = quality.double().sqrt()
    return similarity.double() * torch.outer(root, root)


def conditional_variances(matrix: Tensor) -> Tensor:
    """(..., N) d^2 of each item given the items before it: the factors of det(matrix).

    `matrix` is positive definite. With NaN in it, as after an overflow in half precision, the
    result is NaN and not an exception, so that a gradient scaler can skip the step.
    """
    factor, failed_at = torch.linalg.cholesky_ex(matrix.double())
    return factor.diagonal(0, -2, -1).square() * torch.where(failed_at[..., None] > 0, torch.nan, 1)


def log_det(matrix: Tensor, jitter: float = 0.0) -> Tensor:
    """log det(matrix + jitter * I) of a positive semi-definite matrix; 0 for an empty one."""
    identity = torch.eye(len(matrix), dtype=torch.float64, device=matrix.device)
    return conditional_variances(matrix + jitter * identity).log().sum()


def log_normalizer(matrix: Tensor) -> Tensor:
    """log det(L + I), the denominator of Eq. (1)."""
    return log_det(matrix, jitter=1.0)
