"""AP from the established evaluators: COCO's through hotcoco, and MMDetection's VOC mAP."""

from collections.abc import Sequence

import hotcoco
import numpy as np
from mmdet.evaluation.functional import eval_map

from ..matching import ANY_CLASS, COCO_THRESHOLDS
from .truth import Detections, ImageTruth


def _mean(precision: np.ndarray) -> float:
    """COCO marks what has no true box with -1, and reports -1 if nothing else is left."""
    return float(precision[precision > -1].mean()) if (precision > -1).any() else -1.0


class CocoAP:
    """Scores every detection given, however many an image has."""

    thresholds = COCO_THRESHOLDS
    recall_points = np.linspace(0, 1, 101)

    def __init__(self, truths: Sequence[ImageTruth], num_classes: int) -> None:
        records: list[dict] = []
        for image, truth in enumerate(truths, 1):
            for boxes, flag in ((truth.objects, 0), (truth.regions, 1)):
                for (x1, y1, x2, y2), own, area in zip(
                    boxes.corners.tolist(), boxes.label, boxes.area
                ):
                    shared = dict(bbox=[x1, y1, x2 - x1, y2 - y1], area=float(area), iscrowd=flag)
                    for label in range(num_classes) if own == ANY_CLASS else [int(own)]:
                        ids = dict(id=len(records) + 1, image_id=image, category_id=label + 1)
                        records.append({**ids, **shared})
        self.truth = hotcoco.COCO(
            dict(
                images=[dict(id=n + 1, width=1, height=1) for n in range(len(truths))],
                categories=[dict(id=n + 1, name=str(n)) for n in range(num_classes)],
                annotations=records,
            )
        )

    def __call__(self, detections: Sequence[Detections]) -> dict[str, float]:
        rows = [
            np.column_stack([np.full(len(scores), image), boxes, scores, labels + 1])
            for image, (boxes, scores, labels) in enumerate(detections, 1)
        ]
        table = np.concatenate(rows).astype(np.float64)
        table[:, 3:5] -= table[:, 1:3]
        evaluator = hotcoco.COCOeval(self.truth, self.truth.load_res(table), 'bbox')
        evaluator.params.max_dets = [max(100, *map(len, rows))]
        evaluator.evaluate()
        evaluator.accumulate()
        assert evaluator.eval is not None
        precision = np.asarray(evaluator.eval['precision'])[..., -1]  # IoU, recall, class, size
        return dict(
            mAP=_mean(precision[..., 0]),
            mAP_50=_mean(precision[0, ..., 0]),
            mAP_75=_mean(precision[5, ..., 0]),
            mAP_s=_mean(precision[..., 1]),
            mAP_m=_mean(precision[..., 2]),
            mAP_l=_mean(precision[..., 3]),
        )


class VocAP:
    """VOC 2007's mAP: IoU 0.5, 11 recall points, inclusive pixels."""

    thresholds = np.array([0.5])
    recall_points = np.linspace(0, 1, 11)

    def __init__(self, truths: Sequence[ImageTruth], num_classes: int) -> None:
        self.num_classes = num_classes
        self.truth = [
            dict(
                bboxes=truth.objects.corners.astype(np.float32),
                labels=truth.objects.label,
                bboxes_ignore=truth.regions.corners.astype(np.float32),
                labels_ignore=truth.regions.label,
            )
            for truth in truths
        ]

    def __call__(self, detections: Sequence[Detections]) -> dict[str, float]:
        by_class = [
            [np.column_stack([boxes, scores])[labels == label] for label in range(self.num_classes)]
            for boxes, scores, labels in detections
        ]
        settings = dict(logger='silent', nproc=1, use_legacy_coordinate=True, eval_mode='11points')
        value = float(eval_map(by_class, self.truth, **settings)[0])
        return dict(mAP=value, mAP_50=value)


PROTOCOLS: dict[str, type[CocoAP] | type[VocAP]] = dict(coco=CocoAP, voc=VocAP)
