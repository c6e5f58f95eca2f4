"""Steps on padded batches. Masks take the place of lists of rows, which would make a GPU wait."""

import torch
from torch import Tensor


def taken(values: Tensor, rows: Tensor) -> Tensor:
    """(B, K, ...) each image's own `rows` (B, K) of `values` (B, N, ...)."""
    return values[torch.arange(len(rows), device=rows.device)[:, None], rows]


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The mean over the images of each one's weighted mean, which is 0 if it has no weight."""
    total, weight = (part.flatten(1).sum(1) for part in (values * weights, weights))
    return (total / weight.clamp(min=1e-6)).mean()


def balance(owner: Tensor, member: Tensor, objects: int) -> Tensor:
    """Weights for the members, lest the easy objects drown the hard ones, which have few."""
    owner = owner + objects * torch.arange(len(owner), device=owner.device)[:, None]
    sizes = torch.zeros(len(owner) * objects, device=owner.device)
    sizes = sizes.index_add(0, owner.flatten(), member.flatten().float())
    return member * sizes[owner].clamp(min=1).rsqrt()
