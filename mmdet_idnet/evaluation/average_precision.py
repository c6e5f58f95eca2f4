"""The kinds of AP, each with the figure of MMDetection's evaluator for that kind of data."""

import copy
from collections.abc import Iterator, Sequence

import numpy as np
from mmdet.evaluation.functional.mean_ap import average_precision, tpfp_default

from ..errors import InputError
from ..matching import ANY_CLASS, COCO_THRESHOLDS
from .cocoeval import CocoTruth, mean_precision
from .outcomes import judge
from .truth import Detections, ImageTruth


class AveragePrecision:
    """Built on a split's truth, and called with its detections. It scores every one of them."""

    recall_points: np.ndarray | None = None  # where precision is read; None for the whole curve
    envelope = True  # precision counts as the best at this recall or a higher one

    def __init__(self, truths: Sequence[ImageTruth], num_classes: int) -> None:
        self.truths, self.num_classes = truths, num_classes

    @staticmethod
    def verdicts(found: Detections, truth: ImageTruth) -> tuple[np.ndarray, np.ndarray]:
        """(T, K) whether each detection is a hit at each IoU threshold, and whether it counts."""
        raise NotImplementedError

    @classmethod
    def ranked(
        cls, detections: Sequence[Detections], truths: Sequence[ImageTruth]
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each class with objects, at each threshold: the image of each detection that counts,
        best first, whether it is a hit, and each image's number of objects."""
        order = np.argsort(-np.concatenate([found.scores for found in detections]), kind='stable')
        judged = zip(*map(cls.verdicts, detections, truths))
        hits, counts = (np.hstack(column)[:, order] for column in judged)
        labels = np.concatenate([found.labels for found in detections])[order]
        image = np.repeat(np.arange(len(truths)), [len(found.scores) for found in detections])
        image = image[order]
        for label in _labels(truths):
            objects = np.array([(truth.objects.label == label).sum() for truth in truths], float)
            for hit, count in zip(hits, counts):
                rows = count & (labels == label)
                yield image[rows], hit[rows], objects

    def area(self, recall: np.ndarray, precision: np.ndarray) -> float:
        raise NotImplementedError

    def by_class(self, detections: Sequence[Detections]) -> dict[int, float]:
        """AP by label. This serves the kinds that have one IoU threshold."""
        values = []
        for _, hit, objects in self.ranked(detections, self.truths):
            hits = np.cumsum(hit)
            values.append(self.area(hits / objects.sum(), hits / np.arange(1, len(hit) + 1)))
        return dict(zip(_labels(self.truths), values, strict=True))

    def __call__(self, detections: Sequence[Detections]) -> dict[str, float]:
        value = float(np.mean([*self.by_class(detections).values()] or 0))
        return dict(mAP=value, mAP_50=value)


def _labels(truths: Sequence[ImageTruth]) -> list[int]:
    return np.unique(np.concatenate([truth.objects.label for truth in truths])).tolist()


def coco_truth(truths: Sequence[ImageTruth], num_classes: int, masks: bool = False) -> CocoTruth:
    """Regions become `iscrowd`; one with no class is repeated for every class."""
    records = []
    for image, truth in enumerate(truths, 1):
        for boxes, flag in ((truth.objects, 0), (truth.regions, 1)):
            columns = (boxes.corners, boxes.label, boxes.area, boxes.mask)
            for (x1, y1, x2, y2), label, area, mask in zip(*(c.tolist() for c in columns)):
                record = dict(image_id=image, bbox=[x1, y1, x2 - x1, y2 - y1], area=area)
                record.update(dict(segmentation=mask) if masks else {}, iscrowd=flag)
                labels = range(num_classes) if label == ANY_CLASS else [label]
                records += [dict(record, category_id=n + 1) for n in labels]
    return CocoTruth([truth.size or (1, 1) for truth in truths], num_classes, records)


class CocoAP(AveragePrecision):
    """CocoMetric's."""

    recall_points = np.linspace(0, 1, 101)

    def __init__(self, truths: Sequence[ImageTruth], num_classes: int) -> None:
        super().__init__(truths, num_classes)
        self.truth = coco_truth(truths, num_classes)

    @staticmethod
    def verdicts(found: Detections, truth: ImageTruth) -> tuple[np.ndarray, np.ndarray]:
        matches, counts = judge(found, truth, COCO_THRESHOLDS)
        return matches >= 0, counts

    def _precision(self, detections: Sequence[Detections]) -> np.ndarray:
        rows = [
            np.column_stack([np.full(len(scores), image), boxes, scores, labels + 1])
            for image, (boxes, scores, labels) in enumerate(detections, 1)
        ]
        table = np.concatenate(rows).astype(np.float64)
        table[:, 3:5] = np.maximum(table[:, 3:5] - table[:, 1:3], 0)
        return self.truth.precision(table, 'bbox', max(map(len, rows)))

    def by_class(self, detections: Sequence[Detections]) -> dict[int, float]:
        precision = self._precision(detections)
        return {label: mean_precision(precision[..., label, 0]) for label in _labels(self.truths)}

    def __call__(self, detections: Sequence[Detections]) -> dict[str, float]:
        precision = self._precision(detections)
        return dict(
            mAP=mean_precision(precision[..., 0]),
            mAP_50=mean_precision(precision[0, ..., 0]),
            mAP_75=mean_precision(precision[5, ..., 0]),
            mAP_s=mean_precision(precision[..., 1]),
            mAP_m=mean_precision(precision[..., 2]),
            mAP_l=mean_precision(precision[..., 3]),
        )


class VocAP(AveragePrecision):
    """VOCMetric's: IoU 0.5 in inclusive pixels, and 11 recall points.

    It calls the two steps of `eval_map`, which itself would start a pool of processes each time.
    """

    recall_points: np.ndarray | None = np.linspace(0, 1, 11)

    @staticmethod
    def verdicts(found: Detections, truth: ImageTruth) -> tuple[np.ndarray, np.ndarray]:
        hit, false = np.zeros((2, 1, len(found.scores)), bool)
        table = np.column_stack([found.boxes, found.scores])
        for label in np.unique(found.labels):
            rows = found.labels == label
            boxes = (part.corners[part.label == label] for part in (truth.objects, truth.regions))
            hit[:, rows], false[:, rows] = tpfp_default(
                table[rows], *boxes, use_legacy_coordinate=True
            )
        # VOC has no regions without a class. They keep the rule of CrowdHuman, where they are from.
        if (truth.regions.label == ANY_CLASS).any():
            false &= truth.ignored_share(found.boxes, np.full_like(found.labels, ANY_CLASS)) <= 0.5
        return hit, hit | false

    def area(self, recall: np.ndarray, precision: np.ndarray) -> float:
        mode = 'area' if self.recall_points is None else '11points'
        return float(average_precision(recall, precision, mode))


class Voc12AP(VocAP):
    """VOCMetric's with eval_mode='area', as VOC has it from 2010 on."""

    recall_points = None


class CrowdHumanAP(AveragePrecision):
    """CrowdHumanMetric's: boxes clipped to the image, IoU above 0.5, and trapezoids.

    Its own matching is a double loop in Python, too slow for a sweep over many settings.
    """

    envelope = False

    @staticmethod
    def verdicts(found: Detections, truth: ImageTruth) -> tuple[np.ndarray, np.ndarray]:
        if truth.size is None:
            raise InputError("CrowdHuman's AP clips boxes, so it needs 'ori_shape' in meta_keys")
        height, width = truth.size
        limits = [width - 1, height - 1, width, height]
        clipped = copy.copy(truth)
        clipped.objects, clipped.regions = (
            boxes._replace(corners=boxes.corners.clip(0, limits))
            for boxes in (truth.objects, truth.regions)
        )
        found = found._replace(boxes=found.boxes.clip(0, limits))
        matches, counts = judge(found, clipped, np.nextafter([0.5], 1))
        return matches >= 0, counts

    def area(self, recall: np.ndarray, precision: np.ndarray) -> float:
        return float(np.diff(recall) @ (precision[:-1] + precision[1:]) / 2)


PROTOCOLS: dict[str, type[AveragePrecision]] = dict(
    coco=CocoAP, voc=VocAP, voc12=Voc12AP, crowdhuman=CrowdHumanAP
)
