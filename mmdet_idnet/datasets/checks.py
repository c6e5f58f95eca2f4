"""Builds and checks a data set, so that what would fail hours into a run fails at once."""

from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from mmdet.registry import DATASETS

from ..errors import InputError
from .pipelines import name_unreadable_images
from .records import byte_size, classes_of, fingerprint, image_files, leaves, records
from .stock_labels import check_stock_labels

__all__ = ['build_dataset', 'check_dataset', 'class_names', 'fingerprint', 'leaves']


def build_dataset(config: dict) -> Any:
    """As `DATASETS.build`, but an annotation file or an image that cannot be used is named."""
    try:
        dataset = DATASETS.build(config)
    except InputError:
        raise
    except (ValueError, KeyError, AssertionError, ElementTree.ParseError) as error:
        files = ', '.join(_annotation_files(config)) or 'The data set'
        if 'need at least one array' in str(error):  # how MMEngine fails on a set with no records
            raise InputError(
                f'{files}: no image is left. Either it lists none, or filter_cfg drops them all '
                'for their size or for having no box of metainfo.classes.'
            ) from error
        raise InputError(f'{files} cannot be loaded: {type(error).__name__}: {error}') from error
    name_unreadable_images(dataset)
    return dataset


def _annotation_files(config: dict) -> Iterator[str]:
    if config.get('ann_file'):
        yield str(config['ann_file'])
    for child in filter(None, [config.get('dataset'), *config.get('datasets', ())]):
        yield from _annotation_files(child)


def class_names(dataset: Any) -> list[str]:
    """The classes, which every data set inside a wrapper must share."""
    first, *others = leaves(dataset)
    classes = classes_of(first)
    for other in others:
        if classes_of(other) != classes:
            raise InputError(
                f'metainfo.classes is {classes} for {first.ann_file}, but {classes_of(other)} for '
                f'{other.ann_file}. Data sets that are joined need the same classes, in one order.'
            )
    return classes


def check_dataset(dataset: Any, training: bool = False) -> list[str]:
    """Returns the class names. Ranks do not communicate here, so any of them may call it alone."""
    classes = class_names(dataset)
    has_objects = False
    for leaf in leaves(dataset):
        check_stock_labels(leaf)
        paths = []
        for record in records(leaf):
            paths += image_files(record)
            instances = record.get('instances', ())
            has_objects = has_objects or any(not box.get('ignore_flag') for box in instances)
        if not _is_remote(leaf):  # there, one request an image is too slow
            _check_images(leaf.ann_file, [path for path in paths if '://' not in path])
    if training and not has_objects:
        files = ', '.join(str(leaf.ann_file) for leaf in leaves(dataset))
        lacking = f'boxes of the classes {classes}' if len(dataset) else 'images'
        raise InputError(f'{files}: there are no {lacking} to train on')
    return classes


def _is_remote(leaf: Any) -> bool:
    readers = [leaf, *getattr(getattr(leaf, 'pipeline', None), 'transforms', ())]
    settings = filter(None, (getattr(reader, 'backend_args', None) for reader in readers))
    return any(backend_args.get('backend') != 'local' for backend_args in settings)


def _check_images(ann_file: str, paths: list[str]) -> None:
    sizes = list(map(byte_size, paths))
    for size, fault, advice in (
        (None, 'missing', 'Check data_root and data_prefix.'),
        (0, 'empty (0 bytes)', 'Copy them again, or take them out of the annotations.'),
    ):
        if size in sizes:
            raise InputError(
                f'{sizes.count(size)} of the {len(paths)} images in {ann_file} are {fault}, '
                f'such as {paths[sizes.index(size)]}. {advice}'
            )
