"""The compiled greedy search, with incremental Cholesky updates (Chen, Zhang and Zhou, 2018).

Adding j to the picks multiplies det(S) by d_j^2, its variance given the picks. Each pick adds one
row of the Cholesky factor, which lowers every d^2. Memory grows with N * K. So does time where
each pick bears on few others, but it grows with N * K^2 where all of them bear on one another.
"""

import numba
import numpy as np

from .overlap import iou_row

# Below this a variance is rounding error: the candidate repeats the picks.
MIN_VARIANCE = np.float32(1e-4)
# Smaller entries of the factor count as 0. That keeps it sparse, and free of slow denormals.
_NEGLIGIBLE = np.float32(1e-6)
# Work is counted in multiply-adds on the factor, of which a core does about 5e9 a second.
# A search whose worst case is within this always finishes: any 4,000 candidates with no limit on
# picks, or 1,500 picks of any 28,000.
_SURE_WORK = 32e9
# A larger one may spend about a second, and beyond that only what grows with N * K. The second
# figure is for each candidate at each pick, and about doubles what a pick costs in any case.
_SPARE_WORK, _WORK_PER_ENTRY = 4e9, 30
# With fewer picks, sorting candidates and finding the zeros of the factor cost more than they save.
MANY_PICKS = 300

_compiled = numba.njit(cache=True, fastmath=True, error_model='numpy', nogil=True)


@numba.njit(cache=True, fastmath={'reassoc'}, nogil=True)
def all_finite(values: np.ndarray) -> bool:
    total = np.float32(0)
    for i in range(len(values)):
        total += values[i] * np.float32(0)
    return total == 0


@_compiled
def _dot(vectors: np.ndarray, i: int, j: int) -> float:
    total = np.float32(0)
    for d in range(vectors.shape[1]):
        total += vectors[i, d] * vectors[j, d]
    return total


@_compiled
def _argmax(values: np.ndarray) -> int:
    # Floats that are not negative sort as their bits do, and the integer loop vectorises.
    bits = values.view(np.int32)
    top = np.int32(0)
    for j in range(len(bits)):
        top = max(top, bits[j])
    for j in range(len(bits)):
        if bits[j] == top:
            return j
    return 0


@_compiled
def _span(row: np.ndarray) -> tuple[int, int]:
    start, stop = 0, len(row)
    while start < stop and row[start] == 0:
        start += 1
    while start < stop and row[stop - 1] == 0:
        stop -= 1
    return start, stop


@_compiled
def greedy(
    boxes: np.ndarray,
    quality: np.ndarray,
    labels: np.ndarray,
    embeddings: np.ndarray,
    terms: tuple,
    across_classes: np.ndarray,
    gamma: float,
    min_gain: float,
    max_similarity: float,
    max_num: int,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Pick by largest gain q * (d^2)^gamma. Returns the (K,) picks, their d^2, and whether it
    finished: a large search gives up if its time grows with N * K^2.

    It is fastest if candidates that resemble each other are close in the arrays.

    Args:
        terms: the kernel's identity, overlap, joint and iou_floor, as float32.
        across_classes: (C, C), or (1, 1) for one value between all classes.
    """
    identity, overlap, joint, iou_floor = terms
    n, zero = len(quality), np.float32(0)
    corners = np.ascontiguousarray(boxes.T)
    inverse_norm = np.empty(n, np.float32)
    for j in range(n):
        inverse_norm[j] = 1 / max(np.sqrt(_dot(embeddings, j, j)), 1e-12)
    one_value = len(across_classes) == 1

    # q^(1/gamma) * d^2 ranks as the gain does. A weight of 0 marks a candidate that is out.
    weight = np.maximum(quality ** np.float32(1 / gamma), np.float32(1e-30))
    rank, variance = weight.copy(), np.ones(n, np.float32)
    factor = np.empty((max_num, n), np.float32)
    spans = np.empty((max_num, 2), np.int64)  # outside its span, a row of the factor is 0
    work, is_large = 0, n * max_num**2 / 2 > _SURE_WORK
    near = np.empty(n, np.int64)
    picks, pivots = np.empty(max_num, np.int64), np.empty(max_num, np.float32)

    for k in range(max_num):
        i = _argmax(rank)
        if weight[i] == 0 or quality[i] * variance[i] ** gamma < min_gain:
            return picks[:k], pivots[:k], True
        if is_large and work > _SPARE_WORK + _WORK_PER_ENTRY * n * k:
            return picks[:k], pivots[:k], False
        picks[k], pivots[k], weight[i] = i, variance[i], zero

        row = factor[k]
        iou_row(corners, i, row)
        count = 0
        for j in range(n):  # the live candidates that can resemble the pick, without a branch
            near[count] = j
            count += (weight[j] > 0) & ((row[j] > 0) | (identity > 0))
        for j in near[:count]:
            scale = np.float32(1)
            if labels[j] != labels[i]:
                scale = across_classes[0, 0] if one_value else across_classes[labels[i], labels[j]]
            iou = row[j] if row[j] >= iou_floor else zero
            similarity = scale * overlap * iou
            by_cosine = scale * (identity + joint * iou)
            if by_cosine > 0:
                similarity += by_cosine * _dot(embeddings, i, j) * inverse_norm[i] * inverse_norm[j]
            row[j] = similarity
            if similarity > max_similarity:
                weight[j] = zero

        for m in range(k):
            start, stop = spans[m, 0], spans[m, 1]
            if start <= i < stop and factor[m, i] != 0:
                shared = factor[m, i]
                for j in range(np.uint64(start), np.uint64(stop)):  # unsigned, to vectorise
                    row[j] -= shared * factor[m, j]
                work += stop - start
        inverse_pivot = np.float32(1) / np.sqrt(pivots[k])
        for j in range(n):
            entry = row[j] * inverse_pivot
            entry = entry if (abs(entry) > _NEGLIGIBLE) & (weight[j] > 0) else zero
            row[j] = entry
            variance[j] -= entry * entry
            # A kernel that is not positive semi-definite can take a variance below 0.
            weight[j] = weight[j] if variance[j] > MIN_VARIANCE else zero
            rank[j] = weight[j] * abs(variance[j])
        spans[k, 0], spans[k, 1] = _span(row) if max_num > MANY_PICKS else (0, n)
    return picks, pivots, True
