"""Checks a built data set against the model that will see it."""

import os
from collections.abc import Iterator
from typing import Any

from mmdet.datasets import CocoDataset
from mmengine.fileio import load

from ..errors import InputError


def leaves(dataset: Any) -> Iterator[Any]:
    """The data sets inside wrappers such as ConcatDataset and RepeatDataset."""
    if hasattr(dataset, 'datasets'):
        for part in dataset.datasets:
            yield from leaves(part)
    elif hasattr(dataset, 'dataset'):
        yield from leaves(dataset.dataset)
    else:
        yield dataset


def check_dataset(dataset: Any, roi_head: Any) -> None:
    for leaf in leaves(dataset):
        classes = leaf.metainfo['classes']
        if isinstance(classes, str):
            raise InputError(f'metainfo.classes must be a tuple: write ({classes!r},)')
        if len(classes) != roi_head.bbox_head.num_classes:
            raise InputError(
                f'model.roi_head.bbox_head.num_classes is {roi_head.bbox_head.num_classes}, but '
                f'the data set of {leaf.ann_file} has {len(classes)} in metainfo.classes'
            )
        for table in roi_head.class_tables():
            table.check_names(classes)
        if type(leaf).load_data_list is CocoDataset.load_data_list:
            _check_category_order(leaf)
        _check_images(leaf)


def _check_category_order(dataset: Any) -> None:
    """CocoDataset numbers labels by the file's order of categories, and ignores the config's."""
    classes = list(dataset.metainfo['classes'])
    content = load(dataset.ann_file, 'json', backend_args=dataset.backend_args)
    in_file = [c['name'] for c in content['categories'] if c['name'] in classes]
    if not in_file or in_file != classes[: len(in_file)]:
        raise InputError(
            f'{dataset.ann_file} lists the classes as {in_file}, but metainfo.classes is '
            f'{classes}, so CocoDataset would give boxes the wrong names. Use the order of the '
            "file, or type='AnnotationDataset', which goes by name."
        )


def _check_images(dataset: Any) -> None:
    if getattr(dataset, 'backend_args', None):
        return  # remote storage: one request an image is too slow
    paths = (dataset.get_data_info(index)['img_path'] for index in range(len(dataset)))
    missing = [path for path in paths if '://' not in path and not os.path.isfile(path)]
    if missing:
        raise InputError(
            f'{len(missing)} of the {len(dataset)} images in {dataset.ann_file} are missing, '
            f'such as {missing[0]}. Check data_root and data_prefix.'
        )
