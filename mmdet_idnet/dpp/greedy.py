"""The compiled greedy search, with incremental Cholesky updates (Chen, Zhang and Zhou, 2018).

Adding j to the picks multiplies det(S) by d_j^2, its variance given the picks. Each pick adds one
row of the Cholesky factor, which lowers every d^2. Time and memory grow with N * K.
"""

import numba
import numpy as np

from .overlap import iou_row

# Below this a variance is rounding error: the candidate repeats the picks.
MIN_VARIANCE = np.float32(1e-4)
# Smaller entries of the factor count as 0. That keeps it sparse, and free of slow denormals.
_NEGLIGIBLE = np.float32(1e-6)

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
) -> tuple[np.ndarray, np.ndarray]:
    """Pick by largest gain q * (d^2)^gamma. Returns the (K,) picks and their d^2.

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
    near = np.empty(n, np.int64)
    picks, pivots = np.empty(max_num, np.int64), np.empty(max_num, np.float32)

    for k in range(max_num):
        i = _argmax(rank)
        if weight[i] == 0 or quality[i] * variance[i] ** gamma < min_gain:
            return picks[:k], pivots[:k]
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
            shared, earlier = factor[m, i], factor[m]
            if shared != 0:
                for j in range(n):
                    row[j] -= shared * earlier[j]
        inverse_pivot = np.float32(1) / np.sqrt(pivots[k])
        for j in range(n):
            entry = row[j] * inverse_pivot
            entry = entry if (abs(entry) > _NEGLIGIBLE) & (weight[j] > 0) else zero
            row[j] = entry
            variance[j] -= entry * entry
            # A kernel that is not positive semi-definite can take a variance below 0.
            weight[j] = weight[j] if variance[j] > MIN_VARIANCE else zero
            rank[j] = weight[j] * abs(variance[j])
    return picks, pivots
