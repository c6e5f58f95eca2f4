"""A data set over any annotation file that `read_annotations` takes."""

import os

import PIL.Image
from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS

from ..errors import InputError
from .annotations import Boxes, labels_by_name
from .readers import read_annotations
from .records import classes_of

_EXIF_ORIENTATION, _QUARTER_TURNS = 0x0112, (5, 6, 7, 8)


def _image_size(path: str) -> tuple[int, int]:
    """(width, height) as MMDetection's loader gives it, which turns a photo upright."""
    try:
        with PIL.Image.open(path) as header:
            turned = header.getexif().get(_EXIF_ORIENTATION) in _QUARTER_TURNS
            return (header.height, header.width) if turned else header.size
    except OSError as error:
        raise InputError(f'{path} cannot be read as an image: {error.strerror or error}') from error


@DATASETS.register_module()
class AnnotationDataset(BaseDetDataset):
    """Boxes from a local COCO, VOC or CrowdHuman file, with images under `data_prefix['img']`.

    Labels follow `metainfo.classes` by name, whatever the file's ids and order. It keeps no cache
    of image sizes, so a subset of CrowdHuman can have any name and spoils no later run.
    """

    format: str  # as in `Annotations`
    cat_ids: list  # the file's id for each label, or None

    def load_data_list(self) -> list[dict]:
        classes = classes_of(self)
        annotations = read_annotations(self.ann_file, allow_unlabelled=self.test_mode)
        self.format, self.cat_ids = annotations.format, annotations.category_ids(classes)
        present = annotations.labels(classes)
        absent = [name for label, name in enumerate(classes) if label not in present]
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
                width, height = _image_size(path)
            records.append(
                dict(
                    img_id=image.id if image.coco_id is None else image.coco_id,
                    img_path=path,
                    width=width,
                    height=height,
                    instances=self._instances(boxes),
                )
            )
        return records

    def _instances(self, boxes: Boxes) -> list[dict]:
        flags = boxes.ignored | boxes.difficult
        if not self.test_mode:  # VOC's metric counts a box with no area, but no loss can use it
            flags |= boxes.area == 0
        columns = (column.tolist() for column in (boxes.corners, boxes.label, flags, boxes.mask))
        return [
            dict(
                bbox=box,
                bbox_label=label,
                ignore_flag=int(flag),
                **(dict(mask=mask) if mask else {}),
            )
            for box, label, flag, mask in zip(*columns)
        ]

    def filter_data(self) -> list[dict]:
        if self.test_mode or not self.filter_cfg:
            return self.data_list
        unknown = set(self.filter_cfg) - {'filter_empty_gt', 'min_size'}
        if unknown:
            raise InputError(f'AnnotationDataset: filter_cfg has no setting {sorted(unknown)}')
        kept = [
            record
            for record in self.data_list
            if (record['instances'] or not self.filter_cfg.get('filter_empty_gt'))
            and min(record['width'], record['height']) >= self.filter_cfg.get('min_size', 0)
        ]
        if not kept:
            raise InputError(
                f'{self.ann_file}: filter_cfg drops every image, as too small or with no boxes'
            )
        return kept
