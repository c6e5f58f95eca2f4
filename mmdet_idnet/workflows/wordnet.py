"""Lin's similarity between classes, from WordNet through NLTK."""

import collections
import json
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import InputError


def _wordnet() -> Any:
    try:
        from nltk.corpus import wordnet

        wordnet.ensure_loaded()
    except (ImportError, LookupError) as error:
        raise InputError(
            'Class similarity needs NLTK and WordNet: '
            'pip install nltk && python -m nltk.downloader wordnet'
        ) from error
    return wordnet


def _sense(wordnet: Any, name: str, sense: str) -> Any:
    """The noun sense, by default WordNet's most frequent, or None."""
    if not sense:
        return next(iter(wordnet.synsets(re.sub(r'\s+', '_', name.strip()), 'n')), None)
    parts = re.fullmatch(r'(.+)\.n\.(\d+)', sense)
    senses = wordnet.synsets(parts[1], 'n') if parts else []
    return senses[int(parts[2]) - 1] if parts and 0 < int(parts[2]) <= len(senses) else None


def _lineage(sense: Any) -> set[int]:
    """The offsets of a sense and of all those above it."""
    return {above.offset() for path in sense.hypernym_paths() for above in path}


def _information(wordnet: Any) -> dict[int, float]:
    """Of each noun, by offset: the surprise of meeting it, or any noun below it."""
    counts: dict[int, int] = collections.Counter()
    total = 0
    for sense in wordnet.all_synsets('n'):
        uses = 1 + sum(lemma.count() for lemma in sense.lemmas())
        total += uses
        for offset in _lineage(sense):
            counts[offset] += uses
    return {offset: math.log(total / count) for offset, count in counts.items()}


def _lin_similarities(senses: Sequence[Any], information: dict[int, float]) -> np.ndarray:
    """NLTK's `lin_similarity` of every pair, which one at a time takes minutes for 1,000."""
    below = collections.defaultdict(list)
    for row, sense in enumerate(senses):
        for offset in _lineage(sense):
            below[offset].append(row)
    shared = np.zeros((len(senses), len(senses)))
    for offset in sorted(below, key=information.__getitem__):  # the most specific comes last
        shared[np.ix_(below[offset], below[offset])] = information[offset]
    both = shared.diagonal() + shared.diagonal()[:, None]
    return np.divide(2 * shared, both, np.ones_like(both), where=both > 0)  # the root has none


def similarity_table(entries: Sequence[str]) -> str:
    """The JSON text of the table for entries such as 'car' and 'mouse=mouse.n.04'.

    Information content comes from WordNet's own corpus counts, plus one for every sense.
    """
    wordnet = _wordnet()
    names, wanted = zip(*(entry.partition('=')[::2] for entry in entries))
    uses: dict[str, int] = collections.Counter(names)
    repeated = sorted(name for name, count in uses.items() if count > 1)
    if repeated:
        raise InputError(
            f'{repeated} is given more than once: list each class once, in label order'
        )
    senses = [_sense(wordnet, *pair) for pair in zip(names, wanted)]
    unknown = [entry for entry, sense in zip(entries, senses) if sense is None]
    if unknown:
        raise InputError(
            f'WordNet has no noun for {", ".join(map(repr, unknown))}. '
            "Give each a sense, as in 'tvmonitor=television.n.03'."
        )
    rows = _lin_similarities(senses, _information(wordnet)).round(3).tolist()

    def block(values: list) -> str:
        return '[\n  ' + ',\n  '.join(map(json.dumps, values)) + '\n ]'

    described = [f'{sense.name()}: {sense.definition()}' for sense in senses]
    return (
        f'{{\n "source": "WordNet {wordnet.get_version()}, Princeton University",\n'
        f' "classes": {json.dumps(names)},\n "senses": {block(described)},\n'
        f' "similarity": {block(rows)}\n}}\n'
    )
