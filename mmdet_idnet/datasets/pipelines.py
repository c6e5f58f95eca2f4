"""Finds the pipeline that a detector is tested with, and names the image when a loader fails."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mmcv.transforms import LoadAnnotations
from mmdet.registry import TRANSFORMS
from mmengine.dataset import Compose

from ..errors import InputError, blaming
from .records import image_files, leaves


class _NamingLoader:
    def __init__(self, load: Callable) -> None:
        self.load, self.backend_args = load, getattr(load, 'backend_args', None)

    def __call__(self, record: dict) -> dict | None:
        with blaming(f'{", ".join(image_files(record))} cannot be read as an image'):
            return self.load(record)


def _name_failures(pipeline: Any) -> None:
    steps = getattr(pipeline, 'transforms', None)
    if steps and not isinstance(steps[0], _NamingLoader):
        steps[0] = _NamingLoader(steps[0])


def name_unreadable_images(dataset: Any) -> None:
    for leaf in leaves(dataset):
        _name_failures(getattr(leaf, 'pipeline', None))


def inference_dataset(cfg: Mapping) -> Mapping:
    """The config of the test set, or of the first data set inside it."""
    loader = cfg.get('test_dataloader') or cfg.get('val_dataloader')
    if not loader:
        raise InputError(
            'The config needs a test_dataloader or a val_dataloader, whose pipeline says how '
            'images are prepared at test time'
        )
    dataset = loader['dataset']
    while 'dataset' in dataset or 'datasets' in dataset:
        dataset = dataset.get('dataset') or dataset['datasets'][0]
    return dataset


def _with_annotations_by(cfg: Mapping, replacement: list) -> Compose:
    steps = []
    for step in map(TRANSFORMS.build, inference_dataset(cfg)['pipeline']):
        steps += replacement if isinstance(step, LoadAnnotations) else [step]
    pipeline = Compose(steps)
    _name_failures(pipeline)
    return pipeline


def inference_pipeline(cfg: Mapping) -> Compose:
    """The steps that make the network's input at test time. No masks are loaded."""
    return _with_annotations_by(cfg, [dict(type='mmdet.LoadAnnotations')])


def unlabelled_pipeline(cfg: Mapping) -> Compose:
    """The same, for an image that has no annotations."""
    return _with_annotations_by(cfg, [])


def nested_dicts(part: object) -> Iterator[Mapping]:
    if isinstance(part, Mapping):
        yield part
    if isinstance(part, Mapping | list | tuple):
        for value in part.values() if isinstance(part, Mapping) else part:
            yield from nested_dicts(value)


def mirrors_images(loader: Mapping) -> bool:
    """Whether a data loader's config flips left and right, so that its labels must allow it."""
    return any(
        'Flip' in str(step.get('type'))
        and 'Vertical' not in str(step['type'])
        and 'horizontal' in step.get('direction', 'horizontal')
        and bool(step.get('prob', step.get('p', 1)))
        for step in nested_dicts(loader)
    )
