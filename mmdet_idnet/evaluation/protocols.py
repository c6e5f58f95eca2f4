"""Which kind of AP a data set is scored by."""

from typing import Any

from mmdet.datasets import (
    CrowdHumanDataset,
    LVISV05Dataset,
    OpenImagesDataset,
    XMLDataset,
)

from ..datasets import AnnotationDataset
from ..datasets.records import leaves
from ..errors import InputError
from .average_precision import PROTOCOLS

BY_FORMAT = dict(coco='coco', voc='voc', odgt='crowdhuman')


def check_protocol(protocol: str) -> str:
    if protocol not in PROTOCOLS:
        raise InputError(f'CrowdMetric: protocol must be one of {[*PROTOCOLS]}, not {protocol!r}')
    return protocol


def unsupported(data: str) -> InputError:
    return InputError(
        f'{data} is not labelled exhaustively and has an AP of its own, which cannot be computed '
        "here. To score it by COCO's rules instead, set its evaluator to "
        "dict(_delete_=True, type='CrowdMetric', protocol='coco')."
    )


def protocol_of(dataset: Any, evaluator: Any = None) -> str:
    """That of the first metric in the `evaluator` config that names one, or else the data's."""
    if isinstance(evaluator, dict):
        evaluator = evaluator.get('metrics', evaluator)
    metrics = evaluator if isinstance(evaluator, list | tuple) else [evaluator]
    for protocol in filter(None, map(_of_metric, filter(None, metrics))):
        return protocol
    protocols = set(map(_of_leaf, leaves(dataset)))
    if len(protocols) > 1:
        raise InputError(
            f'The joined data sets have different kinds of AP, {sorted(protocols)}. '
            "Choose one as the evaluator's: dict(type='CrowdMetric', protocol=...)."
        )
    return protocols.pop()


def _of_metric(metric: dict) -> str | None:
    kind = metric.get('type', '')
    name = getattr(kind, '__name__', None) or str(kind).rpartition('.')[2]
    if name == 'CrowdMetric' and metric.get('protocol'):
        return check_protocol(metric['protocol'])
    voc = 'voc12' if metric.get('eval_mode') == 'area' else 'voc'
    return dict(CocoMetric='coco', VOCMetric=voc, CrowdHumanMetric='crowdhuman').get(name)


def _of_leaf(leaf: Any) -> str:
    if isinstance(leaf, OpenImagesDataset | LVISV05Dataset):  # each the base of its later versions
        raise unsupported(f'{type(leaf).__name__} ({leaf.ann_file})')
    if isinstance(leaf, AnnotationDataset):
        return BY_FORMAT[leaf.format]
    if isinstance(leaf, CrowdHumanDataset):
        return 'crowdhuman'
    return 'voc' if isinstance(leaf, XMLDataset) else 'coco'
