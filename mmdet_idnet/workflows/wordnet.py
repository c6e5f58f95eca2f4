"""Lin's similarity between classes, from WordNet through NLTK."""

import collections
import json
import math
import re
from collections.abc import Sequence
from typing import Any

from ..errors import InputError


def _wordnet() -> Any:
    how = (
        'Class similarity needs NLTK and WordNet: pip install nltk && python -m nltk.downloader '
        'wordnet'
    )
    try:
        from nltk.corpus import wordnet

        wordnet.ensure_loaded()
    except (ImportError, LookupError) as error:
        raise InputError(f'{how}\n{error}') from error
    return wordnet


def _sense(wordnet: Any, name: str, sense: str) -> Any:
    """The noun sense, by default WordNet's most frequent, or None."""
    if not sense:
        return next(iter(wordnet.synsets(re.sub(r'\s+', '_', name), 'n')), None)
    parts = re.fullmatch(r'(.+)\.n\.(\d+)', sense)
    senses = wordnet.synsets(parts[1], 'n') if parts else []
    return senses[int(parts[2]) - 1] if parts and 0 < int(parts[2]) <= len(senses) else None


def _ancestors(sense: Any) -> set:
    return {ancestor for path in sense.hypernym_paths() for ancestor in path}


def lin_similarity(senses: Sequence, counts: dict, total: float) -> list[list[float]]:
    """2 IC(lcs) / (IC(a) + IC(b)), where IC(s) = -log(counts[s] / total)."""
    lineages = [_ancestors(sense) for sense in senses]
    content = {s: math.log(total / counts[s]) for lineage in lineages for s in lineage}
    return [
        [
            1.0
            if a == b
            else 2 * max(map(content.__getitem__, up_a & up_b)) / (content[a] + content[b])
            for b, up_b in zip(senses, lineages)
        ]
        for a, up_a in zip(senses, lineages)
    ]


def similarity_table(entries: Sequence[str]) -> str:
    """The JSON text of the table for entries such as 'car' and 'mouse=mouse.n.04'.

    Information content comes from WordNet's own corpus counts, plus one for every sense.
    """
    wordnet = _wordnet()
    names, wanted = zip(*(entry.partition('=')[::2] for entry in entries))
    senses = [_sense(wordnet, *pair) for pair in zip(names, wanted)]
    unknown = [entry for entry, sense in zip(entries, senses) if sense is None]
    if unknown:
        raise InputError(
            f'WordNet has no noun for {", ".join(map(repr, unknown))}. '
            "Give each a sense, as in 'tvmonitor=television.n.03'."
        )
    counts: dict = collections.Counter()
    total = 0
    for sense in wordnet.all_synsets('n'):
        uses = 1 + sum(lemma.count() for lemma in sense.lemmas())
        total += uses
        for ancestor in _ancestors(sense):
            counts[ancestor] += uses

    def block(values: list) -> str:
        return '[\n  ' + ',\n  '.join(map(json.dumps, values)) + '\n ]'

    described = [f'{sense.name()}: {sense.definition()}' for sense in senses]
    rows = [[round(value, 3) for value in row] for row in lin_similarity(senses, counts, total)]
    return (
        f'{{\n "source": "WordNet {wordnet.get_version()}, Princeton University",\n'
        f' "classes": {json.dumps(names)},\n "senses": {block(described)},\n'
        f' "similarity": {block(rows)}\n}}\n'
    )
