"""An optimizer that gets the most out of a short schedule."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from mmengine.registry import OPTIMIZERS
from torch import Tensor

from ..errors import InputError

_MIN_SIDE = 32  # thinner matrices are input and output layers, which AdamW suits better
_MOMENTUM = 0.95  # this and the coefficients below are Jordan et al.'s
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


def orthogonalized(matrix: Tensor, steps: int = 5) -> Tensor:
    """`matrix` with its singular values brought near 1.

    The Newton-Schulz steps run on the small Gram matrix, so the long side is touched only twice.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalized(matrix.T, steps).T
    a, b, c = _NEWTON_SCHULZ
    dtype = matrix.dtype
    # Squaring the matrix squares its rounding errors, and CUDA may multiply float32 as TF32.
    matrix = matrix.double() if matrix.is_cuda else matrix
    matrix = matrix / (matrix.norm() + 1e-7)
    gram, product = matrix @ matrix.T, None
    for remaining in reversed(range(steps)):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        product = factor if product is None else factor @ product
        if remaining:
            gram = factor @ gram @ factor
    return (product @ matrix).to(dtype)


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.AdamW):
    """Muon (Jordan et al., 2024) for hidden weight matrices, and AdamW for everything else.

    Args:
        matrix_lr_mult: Muon's learning rate as a multiple of `lr`.
    """

    def __init__(self, params: Iterable, matrix_lr_mult: float = 12.0, **adamw: Any) -> None:
        super().__init__(params, **adamw)
        self.matrix_lr_mult = matrix_lr_mult

    @torch.no_grad()
    def step(self, closure: Callable | None = None) -> None:
        if closure is not None:
            raise InputError('MuonAdamW takes no closure')
        for group in self.param_groups:
            rate = group['lr'] * self.matrix_lr_mult
            for weight in group['params']:
                if weight.grad is None or weight.ndim < 2:
                    continue
                if min(len(weight), weight[0].numel()) < _MIN_SIDE:
                    continue
                state = self.state[weight]
                if not state:  # AdamW expects a `step` in every state that it loads
                    state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
                state['momentum'].lerp_(weight.grad, 1 - _MOMENTUM)
                ahead = weight.grad.lerp(state['momentum'], _MOMENTUM)
                update = orthogonalized(ahead.flatten(1)).reshape(weight.shape)
                weight.mul_(1 - rate * group['weight_decay']).add_(update, alpha=-rate)
                weight.grad = None  # done: AdamW passes over it
        super().step()
