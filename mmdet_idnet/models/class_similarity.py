"""The table of similarities between classes that LDDP and LDPP use."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from ..datasets.names import name_key
from ..errors import InputError

_SHIPPED = Path(__file__).parent / 'class_tables'


class ClassSimilarity:
    """A checked (C, C) table.

    Args:
        source: 'voc' or 'coco'; a JSON file with `classes` and `similarity`, as
            tools/class_similarity.py writes; a nested list in the order of the labels; or None,
            for classes that are unrelated.
    """

    def __init__(self, source: str | Sequence | None) -> None:
        self.name = (
            f'class_similarity {source!r}' if isinstance(source, str) else 'class_similarity'
        )
        self.classes: list[str] | None = None
        self.table: Tensor | None = None
        if source is None:
            return
        try:
            if isinstance(source, str):
                path = _SHIPPED / f'{source}.json' if source in ('voc', 'coco') else Path(source)
                content = json.loads(path.read_bytes())
                self.classes, source = list(content['classes']), content['similarity']
            table = torch.tensor(source, dtype=torch.float32)
        except KeyError as error:
            raise InputError(f'{self.name} has no key {error}') from error
        except (TypeError, ValueError) as error:
            raise InputError(f'{self.name} is not a table of numbers: {error}') from error
        size = len(self.classes or table)
        if table.shape != (size, size):
            raise InputError(f'{self.name} must be {size} x {size}, not {tuple(table.shape)}')
        in_range = ((table >= 0) & (table <= 1)).all() and (table.diagonal() == 1).all()
        if not in_range or not torch.allclose(table, table.T):
            raise InputError(f'{self.name} must be symmetric, within [0, 1] and 1 on the diagonal')
        self.table = table

    def raised_to(self, power: float) -> float | Tensor:
        return 0.0 if self.table is None else self.table**power

    def check_count(self, num_classes: int) -> None:
        if self.table is not None and len(self.table) != num_classes:
            raise InputError(
                f'{self.name} has {len(self.table)} classes, but the head has {num_classes}. '
                'Make a table for your classes with `mmdet-idnet class-similarity`.'
            )

    def check_names(self, classes: Sequence[str]) -> None:
        for label, (listed, given) in enumerate(zip(self.classes or (), classes)):
            if name_key(listed) != name_key(given):
                raise InputError(
                    f'{self.name} does not match the data set: class {label} is {listed!r} in the '
                    f'table and {given!r} in the data set'
                )
