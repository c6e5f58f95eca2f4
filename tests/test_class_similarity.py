import json
import math
import sys

import pytest
from tiny import build, train

from mmdet_idnet.cli import run
from mmdet_idnet.models.class_similarity import ClassSimilarity
from mmdet_idnet.workflows import wordnet


class Sense:
    """In place of an NLTK synset, with no corpus behind it."""

    def __init__(self, word, parent=None, uses=0):
        self.word, self.uses = word, uses
        self.path = [*(parent.path if parent else []), self]

    def offset(self):
        return int(self.word, 36)

    def hypernym_paths(self):
        return [self.path]

    def lemmas(self):
        return [self]

    def count(self):
        return self.uses

    def name(self):
        return f'{self.word}.n.01'

    def definition(self):
        return f'a {self.word}'


class SmallWordNet:
    def __init__(self):
        entity = Sense('entity', uses=3)
        animal = Sense('animal', entity)
        self.senses = [
            entity,
            animal,
            Sense('cat', animal),
            Sense('dog', animal, 1),
            Sense('car', entity, 7),
        ]

    def synsets(self, word, kind):
        return [sense for sense in self.senses if sense.word == word]

    def all_synsets(self, kind):
        return self.senses

    def get_version(self):
        return 'small'


def test_the_tool_computes_lins_similarity_and_names_what_it_cannot_find(tmp_path, monkeypatch):
    monkeypatch.setattr(wordnet, '_wordnet', SmallWordNet)
    out = str(tmp_path / 'table.json')
    with pytest.raises(SystemExit, match="no noun for 'suv', 'pup=dog.n.02'"):
        run('class-similarity', ['cat', 'suv', 'pup=dog.n.02', '--out', out])
    run('class-similarity', ['cat', 'pup=dog.n.01', 'car', '--out', out])
    table = ClassSimilarity(out)
    # Of 16 uses, cat has 1, dog 2 and animal 4.
    expected = 2 * math.log(4) / (math.log(16) + math.log(8))
    assert table.classes == ['cat', 'pup', 'car']
    assert table.table[0].tolist() == pytest.approx([1, expected, 0], abs=1e-3)


def test_a_table_replaces_other_content_only_when_told_to(tmp_path, monkeypatch):
    monkeypatch.setattr(wordnet, '_wordnet', SmallWordNet)
    out = ['--out', str(tmp_path / 'table.json')]
    for _ in range(2):
        run('class-similarity', ['cat ', 'entity', *out])
    with pytest.raises(SystemExit, match='--overwrite'):
        run('class-similarity', ['dog', *out])
    assert ClassSimilarity(out[1]).table.tolist() == [[1, 0], [0, 1]]
    run('class-similarity', ['dog', *out, '--overwrite'])
    assert ClassSimilarity(out[1]).classes == ['dog']


def test_without_nltk_the_error_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, 'nltk.corpus', None)
    with pytest.raises(SystemExit, match='pip install nltk'):
        run('class-similarity', ['cat', '--out', str(tmp_path / 'table.json')])


@pytest.mark.parametrize('name', ['voc', 'coco'])
def test_in_the_shipped_tables_like_classes_are_closer(name):
    table = ClassSimilarity(name)
    cow, sheep, chair = map(table.classes.index, ('cow', 'sheep', 'chair'))
    assert table.table[cow, sheep] > 0.7 > 0.4 > table.table[cow, chair]


@pytest.mark.parametrize(
    'table, cause',
    [
        ([[1, 0.5], [0.2, 1]], 'symmetric'),
        ([[1, 2], [2, 1]], 'within'),
        ([[1, 0]], 'must be 1 x 1'),
        ([[1], [1, 0]], 'not a table'),
    ],
)
def test_a_bad_matrix_is_refused(table, cause):
    with pytest.raises(ValueError, match=cause):
        ClassSimilarity(table)


def test_a_table_of_other_classes_is_an_error(cfg, tmp_path):
    cfg.model.roi_head.loss_score = dict(type='LDDPLoss', class_similarity='voc')
    with pytest.raises(ValueError, match='has 20 classes, but the head has 3'):
        build(cfg)
    content = dict(classes=['striped', 'dotted', 'chequered'], similarity=[[1] * 3] * 3)
    (tmp_path / 'table.json').write_text(json.dumps(content))
    cfg.model.roi_head.loss_score.class_similarity = str(tmp_path / 'table.json')
    with pytest.raises(ValueError, match="class 1 is 'dotted' in the table and 'chequered'"):
        train(cfg)
