"""Lin's similarity between classes, from WordNet through NLTK."""

import collections
import json
import re
from collections.abc import Sequence
from typing import Any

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


def _corpus_counts(wordnet: Any) -> dict[str, dict[int, int]]:
    """In NLTK's form: the uses of each noun and of all below it, by offset, and at 0 the total."""
    counts: dict[int, int] = collections.Counter()
    for sense in wordnet.all_synsets('n'):
        uses = 1 + sum(lemma.count() for lemma in sense.lemmas())
        for offset in {0, *(above.offset() for path in sense.hypernym_paths() for above in path)}:
            counts[offset] += uses
    return dict(n=counts)


def similarity_table(entries: Sequence[str]) -> str:
    """The JSON text of the table for entries such as 'car' and 'mouse=mouse.n.04'.

    Information content comes from WordNet's own corpus counts, plus one for every sense.
    """
    wordnet = _wordnet()
    names, wanted = zip(*(entry.partition('=')[::2] for entry in entries))
    repeated = sorted({name for name in names if names.count(name) > 1})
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
    counts = _corpus_counts(wordnet)

    def block(values: list) -> str:
        return '[\n  ' + ',\n  '.join(map(json.dumps, values)) + '\n ]'

    described = [f'{sense.name()}: {sense.definition()}' for sense in senses]
    # The root sense has no information, so NLTK gives -0.0 through it, and 0 / 0 for it alone.
    rows = [
        [1.0 if a == b else abs(round(a.lin_similarity(b, counts), 3)) for b in senses]
        for a in senses
    ]
    return (
        f'{{\n "source": "WordNet {wordnet.get_version()}, Princeton University",\n'
        f' "classes": {json.dumps(names)},\n "senses": {block(described)},\n'
        f' "similarity": {block(rows)}\n}}\n'
    )
