"""CrowdMetric: AP on all images and on the crowded ones, crowd recall, F1 and counting error."""

from collections.abc import Sequence

import torch
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from ..datasets.annotations import labels_by_name
from ..datasets.readers import id_key, read_annotations
from ..errors import InputError
from .average_precision import PROTOCOLS
from .crowding import CROWD_IOU
from .outcomes import OVERLAPS, Outcomes
from .truth import Detections, ImageTruth


def crowd_ap(
    detections: Sequence[Detections],
    truths: Sequence[ImageTruth],
    protocol: str,
    num_classes: int,
    iou_thr: float = CROWD_IOU,
) -> dict[str, float]:
    """AP on the crowd set, and its size. An empty crowd set has no AP."""
    crowded = [index for index, truth in enumerate(truths) if (truth.overlap > iou_thr).any()]
    results: dict[str, float] = dict(crowd_images=len(crowded))
    if crowded:
        evaluate = PROTOCOLS[protocol]([truths[index] for index in crowded], num_classes)
        values = evaluate([detections[index] for index in crowded])
        results |= {f'crowd_{key}': values[key] for key in list(values)[:3]}
    return results


@METRICS.register_module()
class CrowdMetric(BaseMetric):
    """Evaluates boxes on all images and on the crowd set in one pass.

    Args:
        ann_file: the data set's COCO, VOC or CrowdHuman annotations. With None the truth comes
            from the samples, so the pipeline must have LoadAnnotations after Resize.
        protocol: 'coco' or 'voc', the kind of AP. By default 'voc' for VOC data, else 'coco'.
        iou_thr: an image is crowded if two objects of one class overlap by more.
    """

    default_prefix = 'bbox'

    def __init__(
        self,
        ann_file: str | None = None,
        protocol: str | None = None,
        iou_thr: float = CROWD_IOU,
        collect_device: str = 'cpu',
        prefix: str | None = None,
    ) -> None:
        super().__init__(collect_device, prefix)
        if protocol not in (None, *PROTOCOLS):
            raise InputError(f"CrowdMetric: protocol must be 'coco' or 'voc', not {protocol!r}")
        if not 0 <= iou_thr < 1:
            raise InputError(f'CrowdMetric: iou_thr must lie in [0, 1), not {iou_thr}')
        self.annotations = None if ann_file is None else read_annotations(ann_file)
        self.protocol, self.iou_thr = protocol, iou_thr

    def process(self, data_batch: object, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            found = Detections.of(sample['pred_instances'])
            self.results.append((id_key(sample['img_id']), found, self._own_truth(sample)))

    def _own_truth(self, sample: dict) -> ImageTruth | None:
        objects, regions = sample.get('gt_instances', {}), sample.get('ignored_instances', {})
        if 'labels' not in objects:
            if self.annotations is None:
                raise InputError(
                    'CrowdMetric needs an ann_file, or LoadAnnotations in the pipeline'
                )
            return None
        parts = [part for part in (objects, regions) if 'labels' in part]
        boxes = torch.cat([getattr(part['bboxes'], 'tensor', part['bboxes']) for part in parts])
        labels = torch.cat([part['labels'] for part in parts]).tolist()
        ignored = [index >= len(objects['labels']) for index in range(len(labels))]
        return ImageTruth.from_arrays(boxes.tolist(), labels, ignored)

    def _file_truths(self, results: list) -> list[ImageTruth]:
        assert self.annotations is not None
        images, path = self.annotations.images, self.annotations.path
        boxes = labels_by_name(self.annotations, list(self.dataset_meta['classes']))
        by_id = dict(zip((image.id for image in images), boxes.by_image(len(images))))
        for key, _, own in results:
            if key not in by_id:
                raise InputError(f"{path} has no image {key}: is it the data set's ann_file?")
            if own and not set(own.objects.label) <= set(by_id[key].label):
                raise InputError(
                    f'{path} and the data set disagree on the classes in image {key}. Use the '
                    "data set's ann_file, and list metainfo.classes in that file's order."
                )
        if len(results) < len(images):
            print_log(f'Evaluating {len(results)} of the {len(images)} images in {path}', 'current')
        return [ImageTruth(by_id[key]) for key, _, _ in results]

    def compute_metrics(self, results: list) -> dict[str, float]:
        detections = [Detections(*found) for _, found, _ in results]  # gathered as plain tuples
        if self.annotations is None:
            truths, is_voc = [own for _, _, own in results], 'dataset_type' in self.dataset_meta
        else:
            truths, is_voc = self._file_truths(results), self.annotations.format == 'voc'
        protocol = self.protocol or ('voc' if is_voc else 'coco')
        num_classes = len(self.dataset_meta['classes'])

        outcomes = Outcomes(detections, truths)
        recalls = {
            f'crowd_recall@{overlap}': outcomes.crowd_recall(overlap) for overlap in OVERLAPS
        }
        return {
            **PROTOCOLS[protocol](truths, num_classes)(detections),
            **crowd_ap(detections, truths, protocol, num_classes, self.iou_thr),
            **{key: value for key, value in recalls.items() if value is not None},
            **outcomes.at(outcomes.best_threshold()),
        }
