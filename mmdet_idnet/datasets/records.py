"""The records of a built data set, through any wrappers."""

import hashlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..errors import InputError


def leaves(dataset: Any) -> Iterator[Any]:
    """The data sets inside wrappers such as ConcatDataset and RepeatDataset."""
    if hasattr(dataset, 'datasets'):
        for child in dataset.datasets:
            yield from leaves(child)
    elif hasattr(dataset, 'dataset'):
        yield from leaves(dataset.dataset)
    else:
        yield dataset


def leaf_of(dataset: Any, index: int) -> Any:
    """The leaf that holds the record at `index`."""
    if hasattr(dataset, 'datasets'):
        child, index = dataset._get_ori_dataset_idx(index)
        return leaf_of(dataset.datasets[child], index)
    if hasattr(dataset, '_get_ori_dataset_idx'):
        index = dataset._get_ori_dataset_idx(index)
    return leaf_of(dataset.dataset, index) if hasattr(dataset, 'dataset') else dataset


def classes_of(leaf: Any) -> list[str]:
    classes = leaf.metainfo.get('classes')
    if isinstance(classes, str):
        raise InputError(f'metainfo.classes must be a tuple: write ({classes!r},)')
    if classes is None or not len(classes):
        raise InputError(f'The data set of {leaf.ann_file} needs metainfo=dict(classes=(...))')
    return list(classes)


def records(leaf: Any) -> Iterator[dict]:
    return map(leaf.get_data_info, range(len(leaf)))


def image_files(record: dict) -> list[str]:
    """One file, or one for each band."""
    paths = record['img_path']
    return [os.fspath(path) for path in (paths if isinstance(paths, list | tuple) else [paths])]


def byte_size(path: str) -> int | None:
    """None if there is no such local file."""
    return os.path.getsize(path) if os.path.isfile(path) else None


def fingerprint(dataset: Any) -> str:
    """A digest of the images and their boxes that stays the same when the folder is moved."""
    digest = hashlib.sha256()
    for leaf in leaves(dataset):
        for record in records(leaf):
            files = [(os.path.basename(path), byte_size(path)) for path in image_files(record)]
            size = [int(record.get(key) or 0) for key in ('width', 'height')]
            rows = [
                [*instance['bbox'], instance['bbox_label'], instance.get('ignore_flag', 0)]
                for instance in record.get('instances', ())
            ]
            digest.update(ascii((files, size, len(rows))).encode())
            digest.update(np.array(rows, '<f8').tobytes())
    return digest.hexdigest()
