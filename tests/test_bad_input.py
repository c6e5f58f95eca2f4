"""Every command stops on bad input with one line, which names the file and the cause."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from tiny import refusal

from mmdet_idnet import checkpoints
from mmdet_idnet.cli import run

COMMANDS = ['retrofit', 'compare', 'test', 'train', 'benchmark']


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def arguments(stock, trained):
    """For a command, on this checkpoint and with these settings. `train` has only phase 2."""

    def make(command, checkpoint, *settings):
        config, options = stock[0] if command == 'retrofit' else trained[0], list(settings)
        if command == 'train':
            options += [f'load_from={checkpoint}', 'default_hooks.two_phase.rin_begin=0']
            return [config, '--work-dir', 'out', '--cfg-options', 'train_cfg.max_iters=2', *options]
        extra = dict(retrofit=['--iters', '2'], test=['--work-dir', 'out']).get(command, [])
        return [config, checkpoint, *extra, '--cfg-options', 'log_level=INFO', *options]

    return make


def renamed(source, classes):
    meta = dict(dataset_meta=dict(classes=classes)) if classes else {}
    torch.save(dict(checkpoints.read_checkpoint(source), meta=meta), 'renamed.pth')
    return 'renamed.pth'


@pytest.mark.parametrize('command', COMMANDS)
@pytest.mark.parametrize(
    'classes, advice',
    [
        (
            ('dotted', 'striped', 'chequered'),
            "metainfo.classes: ('dotted', 'striped', 'chequered')",
        ),
        (('a', 'b', 'c'), 'Use the data and the class names that the detector was trained on'),
    ],
)
def test_a_checkpoint_whose_labels_mean_other_classes(command, classes, advice, stock, arguments):
    line = refusal(command, *arguments(command, renamed(stock[1], classes)))
    assert 'renamed.pth was trained on the classes' in line and advice in line


def test_phase_1_may_start_from_other_classes(stock, arguments):
    phase_1 = 'default_hooks.two_phase.rin_begin=1'
    run('train', [*arguments('train', renamed(stock[1], ('a', 'b', 'c'))), phase_1])
    assert Path('out/iter_2.pth').exists()


@pytest.mark.parametrize('command', ['retrofit', 'test'])
def test_a_checkpoint_without_names_is_accepted_with_one_line(
    command, stock, arguments, monkeypatch
):
    lines = []
    monkeypatch.setattr(checkpoints, 'notice', lines.append)
    run(command, arguments(command, renamed(stock[1], None), 'val_dataloader.dataset.indices=2'))
    assert lines == ['renamed.pth stores no class names, so their order cannot be checked']


@pytest.mark.parametrize('command', COMMANDS)
def test_a_checkpoint_that_is_cut_short(command, stock, arguments):
    Path('cut.pth').write_bytes(Path(stock[1]).read_bytes()[:20_000])
    assert 'cut.pth is cut short' in refusal(command, *arguments(command, 'cut.pth'))


def moved_data(scenes):
    shutil.copytree(scenes, 'data')
    return [f'{split}_dataloader.dataset.data_root=data' for split in ('train', 'val', 'test')]


@pytest.mark.parametrize('command', COMMANDS)
@pytest.mark.parametrize('size', [0, 100])
def test_an_image_that_is_empty_or_cut_short(command, size, stock, scenes, arguments):
    settings = moved_data(scenes)
    for path in Path('data/images').glob('*00001.png'):
        os.truncate(path, size)
    assert '00001.png' in refusal(command, *arguments(command, stock[1], *settings))


@pytest.mark.parametrize('command', ['retrofit', 'train'])
def test_training_data_without_boxes(command, stock, scenes, arguments):
    settings, path = moved_data(scenes), Path('data/train.json')
    path.write_text(json.dumps(dict(json.loads(path.read_text()), annotations=[])))
    assert 'train.json' in refusal(command, *arguments(command, stock[1], *settings))


@pytest.mark.parametrize('command', COMMANDS)
def test_a_config_that_is_not_python(command, stock, arguments):
    Path('broken.py').write_text('model = dict(')
    line = refusal(command, 'broken.py', *arguments(command, stock[1])[1:])
    assert 'broken.py: SyntaxError' in line
