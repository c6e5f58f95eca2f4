"""Runs COCO's evaluation, for boxes and for masks."""

import contextlib
import io
import os
from collections.abc import Sequence
from typing import Any

import hotcoco
import numpy as np
from mmdet.datasets.api_wrappers import COCO, COCOeval

# hotcoco's threads do not survive a fork, and a child would wait on them for ever. So a forked
# process uses pycocotools, which is slower and gives the same figures.
_UNFORKED_PID = os.getpid()


def mean_precision(precision: np.ndarray) -> float:
    """COCO marks what has no true box with -1, and reports -1 if nothing else is left."""
    return float(precision[precision > -1].mean()) if (precision > -1).any() else -1.0


class CocoTruth:
    """Images of `sizes` (height, width) and classes, both numbered from 1, and their objects."""

    def __init__(
        self, sizes: Sequence[tuple[int, int]], num_classes: int, annotations: list[dict]
    ) -> None:
        self.content: dict = dict(
            info={},
            images=[dict(id=n, height=h, width=w) for n, (h, w) in enumerate(sizes, 1)],
            categories=[dict(id=n + 1, name=str(n)) for n in range(num_classes)],
            annotations=[dict(record, id=n) for n, record in enumerate(annotations, 1)],
        )
        self.indexed: Any = None

    def precision(self, results: np.ndarray | list[dict], kind: str, most: int) -> np.ndarray:
        """(IoU, recall, class, size) from the `most` best results an image, of `kind` bbox or segm.

        An array's rows are (image, x, y, width, height, score, class).
        """
        evaluate = self._hotcoco if os.getpid() == _UNFORKED_PID else self._pycocotools
        return np.asarray(evaluate(results, kind, max(most, 1)).eval['precision'])[..., -1]

    def _hotcoco(self, results: Any, kind: str, most: int) -> Any:
        if self.indexed is None:
            self.indexed = hotcoco.COCO(self.content)
        evaluator = hotcoco.COCOeval(self.indexed, self.indexed.load_res(results), kind)
        evaluator.params.max_dets = [most]
        evaluator.evaluate()
        evaluator.accumulate()
        return evaluator

    def _pycocotools(self, results: Any, kind: str, most: int) -> Any:
        with contextlib.redirect_stdout(io.StringIO()):
            truth = COCO()
            truth.dataset = self.content
            truth.createIndex()
            evaluator = COCOeval(truth, truth.loadRes(results) if len(results) else COCO(), kind)
            evaluator.params.maxDets = [most]
            evaluator.evaluate()
            evaluator.accumulate()
        return evaluator
