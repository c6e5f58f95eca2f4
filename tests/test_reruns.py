"""No command replaces a file that it cannot make again, and running it again recovers."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.runner import IterBasedTrainLoop
from tiny import refusal, start_afresh

from mmdet_idnet.checkpoints import read_checkpoint
from mmdet_idnet.cli import run
from mmdet_idnet.datasets.scenes import write_scenes
from mmdet_idnet.files import replacing
from mmdet_idnet.workflows import retrofit as workflow


@pytest.fixture(autouse=True)
def project(stock, scenes, tmp_path, monkeypatch):
    """A folder with stock.py, stock.pth and data/, in which a retrofit saves every two steps."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(scenes, 'data')
    shutil.copy(stock[1], 'stock.pth')
    cfg, inner = Config.fromfile(stock[0]), workflow.retrofit_config
    for split in ('train', 'val', 'test'):
        cfg[f'{split}_dataloader'].dataset.update(data_root='data', indices=2)
    cfg.dump('stock.py')

    def saving_often(*arguments):
        written = inner(*arguments)
        written.default_hooks.checkpoint.interval = 2
        return written

    monkeypatch.setattr(workflow, 'retrofit_config', saving_often)


def arguments(folder='out', steps=5):
    return ['stock.py', 'stock.pth', '--work-dir', folder, '--iters', str(steps)]


@pytest.fixture
def retrofit(monkeypatch):
    """Runs the command, as if in a new process, and returns the steps that it made."""
    inner = IterBasedTrainLoop.run_iter

    def steps_of(*options, folder='out', steps=5, kill_at=None):
        made = []

        def run_iter(loop, batch):
            if loop.iter == kill_at:
                raise KeyboardInterrupt
            made.append(loop.iter)
            inner(loop, batch)

        start_afresh()
        monkeypatch.setattr(IterBasedTrainLoop, 'run_iter', run_iter)
        try:
            run('retrofit', [*arguments(folder, steps), *options])
        except KeyboardInterrupt:
            assert kill_at is not None
        return made

    return steps_of


def weights(folder):
    return read_checkpoint(f'{folder}/idnet.pth')['state_dict']


def test_a_stopped_moved_and_cut_run_carries_on_from_its_last_whole_checkpoint(retrofit):
    assert retrofit(folder='first', steps=7, kill_at=5) == [0, 1, 2, 3, 4]
    os.rename('first', 'out')
    os.truncate('out/training/iter_4.pth', 1000)
    assert retrofit(steps=7) == [2, 3, 4, 5, 6]
    assert read_checkpoint('out/idnet.pth')['meta']['iter'] == 7
    retrofit(folder='unbroken', steps=7)
    torch.testing.assert_close(weights('out'), weights('unbroken'), atol=0, rtol=0)


def test_a_finished_run_is_said_to_be_so_and_can_be_made_longer(retrofit, capsys):
    retrofit(steps=2)
    assert 'Wrote out/idnet.py' in capsys.readouterr().out
    assert retrofit(steps=2) == [] and 'Wrote' not in capsys.readouterr().out
    assert retrofit(steps=4) == [2, 3]
    assert 'has made 4 steps already' in refusal('retrofit', *arguments(steps=3))
    expected = weights('out')
    os.truncate('out/idnet.pth', 1000)
    assert retrofit(steps=4) == []
    torch.testing.assert_close(weights('out'), expected, atol=0, rtol=0)


def test_other_data_settings_or_edits_need_overwrite(retrofit):
    Path('out').mkdir()
    Path('out/idnet.py').write_text('mine = 1')
    assert 'an idnet.py that was edited' in refusal('retrofit', *arguments(steps=2))
    assert retrofit('--overwrite', steps=4) == [0, 1, 2, 3]
    before = Path('out/idnet.pth').read_bytes()
    assert 'other settings' in refusal('retrofit', *arguments(steps=2), '--seed', 1)
    write_scenes(Path('data'), 'train', 8, seed=9)
    assert 'other data' in refusal('retrofit', *arguments(steps=2))
    assert Path('out/idnet.pth').read_bytes() == before
    assert retrofit('--overwrite', steps=4) == [0, 1, 2, 3]
    assert Path('out/idnet.pth').read_bytes() != before


def test_the_stock_tools_leave_a_retrofits_files_alone(retrofit):
    retrofit(folder='work_dirs/idnet', steps=2)
    files = ['work_dirs/idnet/idnet.py', 'work_dirs/idnet/idnet.pth']
    before = [Path(path).read_bytes() for path in files]
    options = ['--cfg-options', 'model.test_cfg.rcnn.max_per_img=7']
    run('test', [*files, *options])
    run('test', [*files, '--work-dir', 'work_dirs/idnet', *options])
    run('train', [files[0], '--work-dir', 'work_dirs/idnet', '--overwrite', *options])
    assert [Path(path).read_bytes() for path in files] == before


def test_train_keeps_an_earlier_run_and_resumes_from_its_last_whole_checkpoint(cfg):
    cfg.dump('two.py')
    run('train', ['two.py', '--work-dir', 'first'])
    assert 'earlier run, such as iter_8.pth' in refusal('train', 'two.py', '--work-dir', 'first')
    os.rename('first', 'out')
    earlier = Path('out/iter_6.pth').stat().st_mtime_ns
    os.truncate('out/iter_8.pth', 1000)
    start_afresh()
    run('train', ['two.py', '--work-dir', 'out', '--resume'])
    assert read_checkpoint('out/iter_8.pth')['meta']['iter'] == 8
    assert Path('out/iter_6.pth').stat().st_mtime_ns == earlier


def test_compare_replaces_only_the_results_of_the_same_inputs():
    files, other = ['stock.py', 'stock.pth'], ['--cfg-options', 'model.test_cfg.rcnn.score_thr=0.3']
    run('compare', files)
    run('compare', files)
    results = Path('work_dirs/compare/results.json')
    before = results.read_bytes()
    assert 'results.json is from another comparison' in refusal('compare', *files, *other)
    assert results.read_bytes() == before


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else():
    path = Path('folder/kept.txt')
    path.parent.mkdir()
    path.write_text('old')
    with pytest.raises(OSError, match='full'), replacing(path) as partial:
        partial.write_text('ne')
        raise OSError('The disk is full')
    assert list(path.parent.iterdir()) == [path] and path.read_text() == 'old'
