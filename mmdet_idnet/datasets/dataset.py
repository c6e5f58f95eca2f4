"""A data set over any annotation file that `read_annotations` takes."""

import os

import PIL.Image
from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS

from ..errors import InputError
from .annotations import labels_by_name
from .readers import read_annotations


@DATASETS.register_module()
class AnnotationDataset(BaseDetDataset):
    """Boxes from a local COCO, VOC or CrowdHuman file, with images under `data_prefix['img']`.

    Labels follow `metainfo.classes` by name, whatever the file's ids and order. It keeps no cache
    of image sizes, so a subset of CrowdHuman can have any name and spoils no later run.
    """

    def load_data_list(self) -> list[dict]:
        if not self.metainfo.get('classes'):
            raise InputError('AnnotationDataset needs metainfo=dict(classes=(...))')
        annotations = read_annotations(self.ann_file)
        classes = list(self.metainfo['classes'])
        absent = [name for name in classes if name not in annotations.classes]
        if absent and not self.test_mode:
            raise InputError(
                f'{self.ann_file} has no class {absent}, which metainfo.classes names; '
                f'it has {annotations.classes}'
            )
        per_image = labels_by_name(annotations, classes).by_image(len(annotations.images))
        records = []
        for image, boxes in zip(annotations.images, per_image):
            path = os.path.join(self.data_prefix.get('img', self.data_root or ''), image.file_name)
            width, height = image.width, image.height
            if width is None or height is None:
                with PIL.Image.open(path) as header:
                    width, height = header.size
            flags = boxes.ignored | boxes.difficult | (boxes.area == 0)
            instances = [
                dict(bbox=box, bbox_label=label, ignore_flag=int(flag))
                for box, label, flag in zip(boxes.corners.tolist(), boxes.label.tolist(), flags)
            ]
            numeric = annotations.format == 'coco' and image.has_number  # as CocoMetric needs
            records.append(
                dict(
                    img_id=int(image.id) if numeric else image.id,
                    img_path=path,
                    width=width,
                    height=height,
                    instances=instances,
                )
            )
        return records

    def filter_data(self) -> list[dict]:
        if self.test_mode or not self.filter_cfg:
            return self.data_list
        unknown = set(self.filter_cfg) - {'filter_empty_gt', 'min_size'}
        if unknown:
            raise InputError(f'AnnotationDataset: filter_cfg has no setting {sorted(unknown)}')
        return [
            record
            for record in self.data_list
            if (record['instances'] or not self.filter_cfg.get('filter_empty_gt'))
            and min(record['width'], record['height']) >= self.filter_cfg.get('min_size', 0)
        ]
