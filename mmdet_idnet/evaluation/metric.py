"""CrowdMetric: AP on all images and on the crowded ones, crowd recall, F1 and counting error."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric
from mmengine.fileio import get_local_path
from mmengine.logging import print_log

from ..datasets.annotations import Boxes, labels_by_name
from ..datasets.readers import id_key, read_annotations
from ..errors import InputError
from .average_precision import PROTOCOLS
from .crowding import CROWD_IOU
from .outcomes import OVERLAPS, Outcomes
from .protocols import BY_FORMAT, check_protocol, unsupported
from .stock_metric import StockMetric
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
        protocol: the kind of AP: 'coco', 'voc', 'voc12' or 'crowdhuman'. By default the data's.
        iou_thr: an image is crowded if two objects of one class overlap by more.
        classwise: adds each class's AP, of that kind.
        format_only: writes results and scores nothing, so `ann_file` need only list images.
        outfile_prefix: results go to `<outfile_prefix>.bbox.json`, with the ids of `ann_file`.
        stock_options: any other of CocoMetric's, such as `metric=['bbox', 'segm']`. It then runs
            as well, and its figures keep their own names.
    """

    default_prefix = 'bbox'

    def __init__(
        self,
        ann_file: str | None = None,
        protocol: str | None = None,
        iou_thr: float = CROWD_IOU,
        collect_device: str = 'cpu',
        prefix: str | None = None,
        classwise: bool = False,
        format_only: bool = False,
        outfile_prefix: str | None = None,
        backend_args: dict | None = None,
        **stock_options: Any,
    ) -> None:
        super().__init__(collect_device, prefix)
        if not 0 <= iou_thr < 1:
            raise InputError(f'CrowdMetric: iou_thr must lie in [0, 1), not {iou_thr}')
        if format_only and outfile_prefix is None:
            raise InputError('CrowdMetric: format_only needs an outfile_prefix to write to')
        if outfile_prefix is not None and ann_file is None:
            raise InputError('CrowdMetric: outfile_prefix needs an ann_file, to take the ids from')
        self.annotations = None
        if ann_file is not None:
            with get_local_path(ann_file, backend_args=backend_args) as path:
                self.annotations = read_annotations(path, allow_unlabelled=format_only)
            self.annotations.path = Path(ann_file)
        self.protocol = None if protocol is None else check_protocol(protocol)
        self.iou_thr, self.classwise = iou_thr, classwise
        self.format_only, self.outfile_prefix = format_only, outfile_prefix
        self.runs_stock = bool(stock_options)
        self.stock = None
        if stock_options or classwise or outfile_prefix is not None:
            self.stock = StockMetric(dict(stock_options, classwise=classwise))

    def _protocol(self) -> str:
        if self.protocol is not None:
            return self.protocol
        if self.annotations is not None:
            return BY_FORMAT[self.annotations.format]
        if str(self.dataset_meta.get('dataset_type')).startswith('oid'):
            raise unsupported('OpenImages')
        return 'voc' if 'dataset_type' in self.dataset_meta else 'coco'  # as VOCDataset sets it

    def process(self, data_batch: object, data_samples: Sequence[dict]) -> None:
        self._protocol()  # a refusal comes at the first batch
        for sample in data_samples:
            objects = sample.get('gt_instances', {})
            result = dict(
                id=id_key(sample['img_id']),
                size=sample.get('ori_shape'),
                found=Detections.of(sample['pred_instances']),
                labels=objects['labels'].tolist() if 'labels' in objects else [],
            )
            if self.annotations is None:
                result['truth'] = _sample_truth(sample)
            if self.stock is not None:
                result['stock'] = self.stock.result(sample)
            self.results.append(result)

    def _file_boxes(self, results: list[dict], classes: list[str]) -> list[Boxes]:
        """Each result's true boxes. Raises if the file is not the data set's."""
        assert self.annotations is not None
        images, path = self.annotations.images, self.annotations.path
        boxes = labels_by_name(self.annotations, classes)
        if self.annotations.format == 'voc' and 'dataset_type' in self.dataset_meta:
            # VOCDataset cuts the file's coordinates to whole pixels.
            boxes = boxes._replace(corners=np.trunc(boxes.corners + 1) - 1)
        by_id = dict(zip((image.id for image in images), boxes.by_image(len(images))))
        for result in results:
            key = result['id']
            if key not in by_id:
                raise InputError(f"{path} has no image {key}: is it the data set's ann_file?")
            if not set(result['labels']) <= set(by_id[key].label):
                raise InputError(
                    f'{path} and the data set disagree on the classes in image {key}. Use the '
                    "data set's ann_file, and list metainfo.classes in that file's order."
                )
        if len(results) < len(images):
            print_log(f'Evaluating {len(results)} of the {len(images)} images in {path}', 'current')
        return [by_id[result['id']] for result in results]

    def compute_metrics(self, results: list) -> dict[str, float]:
        classes, protocol = list(self.dataset_meta['classes']), self._protocol()
        stock_results = [result.get('stock') for result in results]
        if self.annotations is None:
            truths = [result['truth'] for result in results]
        else:
            if self.format_only:  # the file may lack the boxes that the data set has
                results = [dict(result, labels=[]) for result in results]
            boxes = self._file_boxes(results, classes)
            if self.stock is not None and self.outfile_prefix is not None:
                self.stock.write(stock_results, self.annotations, classes, self.outfile_prefix)
            if self.format_only:
                return {}
            truths = list(map(ImageTruth, boxes, (result['size'] for result in results)))
        detections = [Detections(*result['found']) for result in results]  # gathered as tuples

        evaluate, outcomes = PROTOCOLS[protocol](truths, len(classes)), Outcomes(detections, truths)
        recalls = {
            f'crowd_recall@{overlap}': outcomes.crowd_recall(overlap) for overlap in OVERLAPS
        }
        values = {
            **evaluate(detections),
            **crowd_ap(detections, truths, protocol, len(classes), self.iou_thr),
            **{key: value for key, value in recalls.items() if value is not None},
            **outcomes.at(outcomes.best_threshold()),
        }
        if self.classwise and protocol != 'coco':
            by_class = evaluate.by_class(detections)
            values |= {f'{classes[label]}_precision': ap for label, ap in by_class.items()}
        if self.stock is not None and (self.runs_stock or self.classwise and protocol == 'coco'):
            values |= self.stock.scores(stock_results, truths, classes)
        return values

    def evaluate(self, size: int) -> dict[str, float]:
        """Takes our prefix off the stock figures, which `save_best` may name."""
        values = super().evaluate(size)
        return {key.replace(f'{self.prefix}/coco/', 'coco/', 1): values[key] for key in values}


def _sample_truth(sample: dict) -> ImageTruth:
    objects, regions = sample.get('gt_instances', {}), sample.get('ignored_instances', {})
    if 'labels' not in objects:
        raise InputError('CrowdMetric needs an ann_file, or LoadAnnotations in the pipeline')
    groups = [group for group in (objects, regions) if 'labels' in group]
    boxes = torch.cat([getattr(group['bboxes'], 'tensor', group['bboxes']) for group in groups])
    labels = torch.cat([group['labels'] for group in groups]).tolist()
    ignored = [index >= len(objects['labels']) for index in range(len(labels))]
    return ImageTruth.from_arrays(boxes.tolist(), labels, ignored, sample.get('ori_shape'))
