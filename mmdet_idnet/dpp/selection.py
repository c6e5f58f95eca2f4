"""Greedy selection on tensors: checks, limits and the shortlist around the compiled search."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from .greedy import MANY_PICKS, all_finite, greedy
from .kernels import Kernel, product_kernel

MAX_CANDIDATES = 1_000_000  # more than any detector gives: COCO's 80 classes on 12,500 RoIs
MAX_FACTOR_SIZE = 500_000_000  # candidates * picks: at most 2 GB of Cholesky factor
_SHORTLIST_PER_PICK = 10  # about the candidates that a detector gives for one object


@dataclass(frozen=True)
class Selector:
    """Algorithm 1: keep adding the candidate with the largest gain, q * (d^2)^gamma.

    Args:
        gamma: 1 is the gain in det(L) for L = sqrt(q) S sqrt(q); more suppresses harder.
        min_gain: selection stops at a smaller gain.
        max_similarity: a candidate more similar than this to a pick is dropped.
        quality_range: q rises linearly over this range as the score goes from 0 to 1.
        report_gains: score a pick as score * (d^2)^gamma. If False, keep or drop: a pick keeps
            its own score.
    """

    kernel: Kernel = field(default_factory=product_kernel)
    gamma: float = 1.0
    min_gain: float = 0.0
    max_similarity: float = 1.0
    quality_range: tuple[float, float] = (0.0, 1.0)
    report_gains: bool = True

    def __post_init__(self) -> None:
        if not self.gamma >= 0.25:  # q^(1/gamma) must stay within float32
            raise InputError(f'gamma must be at least 0.25, not {self.gamma}')
        if not self.min_gain >= 0:
            raise InputError(f'min_gain is a gain, not its log, so not {self.min_gain}')
        if not 0 <= self.max_similarity <= 1:
            raise InputError(f'max_similarity must lie in [0, 1], not {self.max_similarity}')
        if len(self.quality_range) != 2 or not 0 <= self.quality_range[0] < self.quality_range[1]:
            raise InputError(f'quality_range must be (low >= 0, high), not {self.quality_range}')

    def __call__(
        self,
        boxes: Tensor,
        scores: Tensor,
        labels: Tensor,
        embeddings: Tensor | None = None,
        max_num: int = 100,
    ) -> tuple[Tensor, Tensor]:
        """(K,) indices and scores, best first. See `idpp` for the arguments."""
        n = _check_shapes(boxes, scores, labels, embeddings)
        max_num = _check_size(n, max_num)
        if not self.kernel.needs_embeddings:
            embeddings = torch.empty(n, 0)
        elif embeddings is None:
            raise InputError('embeddings is None, but this kernel compares embeddings')
        values = _finite_array('scores', scores)
        if n and values.min() < 0:
            raise InputError('scores has negative values: pass probabilities, not logits')
        corners = _finite_array('boxes', boxes)
        if (corners[:, 2] < corners[:, 0]).any() or (corners[:, 3] < corners[:, 1]).any():
            raise InputError('boxes must be (x1, y1, x2, y2), but one has x2 < x1 or y2 < y1')
        low, high = self.quality_range
        picks, variances = self._search(
            corners,
            np.float32(low) + np.float32(high - low) * values,
            labels.to('cpu', torch.int64).contiguous().numpy(),
            _finite_array('embeddings', embeddings),
            max_num,
        )
        reported = values[picks]
        if self.report_gains:
            reported *= variances ** np.float32(self.gamma)
        order = np.argsort(-reported, kind='stable')
        indices = torch.from_numpy(picks[order]).to(scores.device)
        return indices, torch.from_numpy(reported[order]).to(scores)

    def _search(
        self,
        boxes: np.ndarray,
        quality: np.ndarray,
        labels: np.ndarray,
        embeddings: np.ndarray,
        max_num: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        kernel, n = self.kernel, len(quality)
        if isinstance(kernel.across_classes, Tensor):
            across = np.atleast_2d(_finite_array('across_classes', kernel.across_classes))
            if len(across) > 1 and n and not 0 <= labels.min() <= labels.max() < len(across):
                raise InputError(f'labels go beyond the table of {len(across)} classes')
        else:
            across = np.full((1, 1), kernel.across_classes, np.float32)
        terms = (kernel.identity, kernel.overlap, kernel.joint, kernel.iou_floor)
        settings = (
            tuple(map(np.float32, terms)),
            across,
            float(self.gamma),
            float(self.min_gain),
            float(self.max_similarity),
            max_num,
        )

        def among(rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            if max_num > MANY_PICKS:
                rows = _by_place(boxes, labels, np.arange(n) if rows is None else rows)
            columns = (boxes, quality, labels, embeddings)
            picks, variances, finished = greedy(
                *(column if rows is None else column[rows] for column in columns), *settings
            )
            if not finished:
                raise InputError(
                    f'Up to {max_num:,} picks among {n:,} candidates that overlap this densely is '
                    'over the limit of work: lower max_num (max_per_img), or drop low scores first'
                )
            return picks if rows is None else rows[picks], variances

        # No gain exceeds its quality. So a search among the best candidates is exact if its last
        # gain is no lower than the quality of every candidate left out.
        size = _SHORTLIST_PER_PICK * max_num
        while 0 < 2 * size <= n:
            cut = np.partition(quality, n - size)[n - size]
            best = np.flatnonzero(quality >= cut)
            picks, variances = among(best)
            gains = quality[picks] * variances**self.gamma
            if (gains[-1] if len(picks) == max_num else self.min_gain) >= cut:
                return picks, variances
            size = 4 * len(best)
        return among(None)


def _by_place(boxes: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The rows by class and from left to right, so that boxes that overlap are close together."""
    return rows[np.lexsort((boxes[rows, 0] + boxes[rows, 2], labels[rows]))]


def _check_shapes(boxes: Tensor, scores: Tensor, labels: Tensor, embeddings: Tensor | None) -> int:
    arguments = dict(boxes=boxes, scores=scores, labels=labels, embeddings=embeddings)
    for name, value in arguments.items():
        if not isinstance(value, Tensor) and not (name == 'embeddings' and value is None):
            raise TypeError(f'{name} must be a tensor, not {type(value).__name__}')
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise InputError(f'boxes must have shape (N, 4), not {tuple(boxes.shape)}')
    n = boxes.shape[0]
    for name, value in (('scores', scores), ('labels', labels)):
        if value.shape != (n,):
            raise InputError(f'{name} must have shape ({n},), one a box, not {tuple(value.shape)}')
    if embeddings is not None and (embeddings.ndim != 2 or embeddings.shape[0] != n):
        raise InputError(f'embeddings must have shape ({n}, D), not {tuple(embeddings.shape)}')
    if labels.is_floating_point() and not torch.equal(labels, labels.round()):
        raise InputError('labels must be whole numbers, with no NaN')
    if not scores.is_floating_point():
        raise TypeError(f'scores must be floating point, not {scores.dtype}')
    return n


def _check_size(n: int, max_num: int) -> int:
    if not isinstance(max_num, int | np.integer) or max_num < -1:
        raise InputError(f'max_num must be a count, or -1 for no limit, not {max_num!r}')
    max_num = n if max_num == -1 else min(int(max_num), n)
    if n > MAX_CANDIDATES:
        raise InputError(f'boxes has {n:,} rows, over the limit of {MAX_CANDIDATES:,}')
    if n * max_num > MAX_FACTOR_SIZE:
        raise InputError(
            f'{n:,} candidates times {max_num:,} picks is over the limit of {MAX_FACTOR_SIZE:,}: '
            'lower max_num or drop low scores first'
        )
    return max_num


def _finite_array(name: str, tensor: Tensor) -> np.ndarray:
    array = tensor.detach().to('cpu', torch.float32).contiguous().numpy()
    if not all_finite(array.reshape(-1)):
        raise InputError(f'{name} contains NaN or infinity')
    return array


_DEFAULT = Selector()


def idpp(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor,
    embeddings: Tensor,
    max_num: int = 100,
    **settings: object,
) -> tuple[Tensor, Tensor]:
    """Select detections with a DPP in place of NMS.

    By default, boxes with one label that overlap and have like embeddings suppress each other,
    and a pick's score is its gain.

    Args:
        boxes: (N, 4).
        scores: (N,), not negative.
        labels: (N,).
        embeddings: (N, D), of any length: only their directions count.
        max_num: the most picks, or -1 for no limit.
        settings: any of `Selector`'s, such as `gamma=2` or `kernel=sum_kernel()`.

    Returns:
        (K,) indices and (K,) scores, best first, on the device of `scores`.
    """
    selector = Selector(**settings) if settings else _DEFAULT  # type: ignore[arg-type]
    return selector(boxes, scores, labels, embeddings, max_num)
