"""The greedy search of `dpp.greedy`, as a loop of standard ONNX operators.

The compiled search cannot be exported. This one reads the kernel's whole matrix, which
`Kernel.matrix` defines for both, and a property test holds their picks equal.
"""

import torch
from torch import Tensor

from ..dpp import Selector
from ..dpp.greedy import MIN_VARIANCE


@torch.jit.script
def _search(
    similarity: Tensor, weight: Tensor, steps: int, least_rank: float, min_variance: float
) -> tuple[Tensor, Tensor]:
    """Picks by the largest weight * d^2. Returns them and their d^2, with one to spare first."""
    variance = torch.ones_like(weight)
    factor = torch.zeros_like(weight).unsqueeze(0)
    picks, pivots = torch.zeros(1, dtype=torch.long), torch.zeros(1)
    rank, pick = weight.topk(1)
    while bool((rank > least_rank) & (picks.size(0) <= steps)):
        pivot = variance.index_select(0, pick)
        row = similarity.index_select(0, pick) - factor.index_select(1, pick).t() @ factor
        row = row / pivot.sqrt()
        factor = torch.cat([factor, row])
        picks, pivots = torch.cat([picks, pick]), torch.cat([pivots, pivot])
        variance = variance - (row * row).reshape(-1)
        rank, pick = (weight * variance * (variance > min_variance)).topk(1)
    return picks, pivots


def is_exportable(selector: Selector) -> bool:
    """Only a selector that reports gains, with no cap on similarity: IDNet+'s."""
    is_plain = selector.max_similarity == 1 and tuple(selector.quality_range) == (0, 1)
    return is_plain and selector.report_gains


def select(
    selector: Selector,
    columns: tuple[Tensor, Tensor, Tensor, Tensor],
    max_num: int,
    min_gain: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """As `selector(*columns, max_num)`, but it also stops at `min_gain`."""
    boxes, scores, labels, embeddings = columns
    similarity = selector.kernel.matrix(boxes, labels, embeddings, torch.float32)
    power = 1 / selector.gamma
    least = max(min_gain, selector.min_gain) ** power
    picks, pivots = _search(similarity, scores**power, max_num, least, float(MIN_VARIANCE))
    return picks[1:], scores[picks[1:]] * pivots[1:] ** selector.gamma
