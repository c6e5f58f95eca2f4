"""What the parts of a model hand to one another."""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from mmengine.structures import InstanceData
from torch import Tensor

Map = TypeVar('Map')


class Shape(NamedTuple):
    channels: int
    stride: int


@dataclass(frozen=True)
class Features(Generic[Map]):
    """A batch's feature maps, or their shapes."""

    stem: Map | None  # stride 4, from a backbone that returns it
    backbone: tuple[Map, ...]
    neck: tuple[Map, ...]  # what a stock RoI head sees


def updated(instances: InstanceData, **fields: Tensor) -> InstanceData:
    """A shallow copy with these fields added or replaced."""
    return InstanceData(**{**dict(instances.items()), **fields})
