"""The greedy search of `dpp.greedy`, as a loop of standard ONNX operators.

The compiled search cannot be exported. This one reads the kernel's whole matrix, which
`Kernel.matrix` defines, and a property test holds the picks of the two equal.
"""

from typing import Any

import torch
from torch import Tensor

from ..dpp import Selector
from ..dpp.greedy import MIN_VARIANCE

PLACEHOLDER = 'Search'  # a traced graph has one such node, and SEARCH takes its place

# Each step picks the largest weight * d^2, and adds a row to the Cholesky factor.
SEARCH = f"""
search (float[N, N] similarity, float[N] weight, int64 steps, float least)
    => (int64[K] picks, float[K] pivots) {{
    one = Constant <value_ints = [1]> ()
    flat = Constant <value_ints = [-1]> ()
    start = Constant <value = bool {{1}}> ()
    count = Shape (weight)
    wide = Concat <axis = 0> (one, count)
    ones = ConstantOfShape <value = float[1] {{1}}> (count)
    zeros = ConstantOfShape (wide)
    top, first = TopK (weight, one)
    last_variance, last_factor, last_pick, all_picks, all_pivots = Loop (
        steps, start, ones, zeros, first
    ) <body = step (int64 number, bool going, float[N] variance, float[M, N] factor, int64[1] pick)
        => (bool more, float[N] lowered, float[L, N] longer, int64[1] following,
            int64[1] picked, float[1] pivot) {{
        picked = Identity (pick)
        pivot = Gather (variance, pick)
        alike = Gather (similarity, pick)
        column = Gather <axis = 1> (factor, pick)
        unexplained = Gemm <transA = 1, alpha = -1.0> (column, factor, alike)
        root = Sqrt (pivot)
        row = Div (unexplained, root)
        longer = Concat <axis = 0> (factor, row)
        explained = ReduceSumSquare <axes = [0], keepdims = 0> (row)
        lowered = Sub (variance, explained)
        live = ThresholdedRelu <alpha = {MIN_VARIANCE:f}> (lowered)
        rank = Mul (weight, live)
        best, following = TopK (rank, one)
        highest = Squeeze (best)
        more = Greater (highest, least)
    }}>
    picks = Reshape (all_picks, flat)
    pivots = Reshape (all_pivots, flat)
}}
"""


class _Search(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, similarity: Tensor, weight: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
        """Only to be traced: any picks will do."""
        return weight.argsort(), torch.ones_like(weight)

    @staticmethod
    def symbolic(graph: Any, *inputs: Any) -> tuple:
        picks, pivots = graph.op(f'idnet::{PLACEHOLDER}', *inputs, outputs=2)
        listed = inputs[1].type().with_sizes([None])
        return picks.setType(listed.with_dtype(torch.int64)), pivots.setType(listed)


def is_exportable(selector: Selector) -> bool:
    """Only a selector that reports gains, with no cap on similarity: IDNet+'s."""
    is_plain = selector.max_similarity == 1 and tuple(selector.quality_range) == (0, 1)
    return is_plain and selector.report_gains


def select(
    selector: Selector, columns: tuple[Tensor, Tensor, Tensor, Tensor], max_num: int
) -> tuple[Tensor, Tensor]:
    """Traces as `selector(*columns, max_num)`. There is always one pick, which may score 0."""
    boxes, scores, labels, embeddings = columns
    similarity = selector.kernel.matrix(boxes, labels, embeddings, torch.float32)
    power = 1 / selector.gamma
    limits = torch.tensor(max_num), torch.tensor(selector.min_gain**power)
    picks, pivots = _Search.apply(similarity, scores**power, *limits)
    gains = scores[picks] * pivots**selector.gamma
    return picks, gains * (gains >= selector.min_gain)
