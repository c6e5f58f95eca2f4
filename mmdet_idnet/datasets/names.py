"""When two spellings are one class: `Car`, `car` and `car ` are, unless a list holds them apart."""

import unicodedata
from collections.abc import Mapping, Sequence

from ..console import notice
from ..errors import InputError


def name_key(name: str) -> str:
    """What the spellings of one name share. NFKC joins macOS's accents and full-width letters."""
    return unicodedata.normalize('NFKC', name).strip().casefold()


def find_label(name: str, classes: Sequence[str], source: object) -> int | None:
    """The place of `name` in `classes`, where its own spelling comes before any other."""
    for spelling in (name, name.strip()):
        if spelling in classes:
            return classes.index(spelling)
    labels = [label for label, other in enumerate(classes) if name_key(other) == name_key(name)]
    if len(labels) > 1:
        raise InputError(
            f'{source}: the class {name!r} could be any of {[classes[n] for n in labels]} in '
            'metainfo.classes. Spell it as one of them.'
        )
    return labels[0] if labels else None


def report_left_out(source: object, counts: Mapping[str, int]) -> None:
    """One line for the boxes, counted by name, whose class is not in `metainfo.classes`."""
    if counts:
        listed = ', '.join(f'{count:,} of {name!r}' for name, count in counts.items())
        notice(f'{source}: boxes left out, as not in metainfo.classes: {listed}')
