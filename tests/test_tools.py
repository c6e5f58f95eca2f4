import subprocess
import sys
from pathlib import Path

import cv2
import mmdet
import pytest
from mmengine.config import Config
from tiny import evaluate

from mmdet_idnet.benchmark import robustness
from mmdet_idnet.cli import main, run
from mmdet_idnet.workflows import demo
from mmdet_idnet.workflows.compare import run_comparison
from mmdet_idnet.workflows.loading import read_config


def test_mmdetections_own_tool_finds_our_types_in_a_fresh_process(trained, tmp_path):
    script = Path(mmdet.__file__).parent / '.mim/tools/test.py'
    command = [sys.executable, script, *trained, '--work-dir', tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert 'bbox/crowd_mAP' in done.stdout, done.stderr


def test_a_commands_usage_line_names_it(monkeypatch, capsys):
    monkeypatch.setattr(sys, 'argv', ['bin/mmdet-idnet', 'crowd-set', '--help'])
    with pytest.raises(SystemExit):
        main()
    assert capsys.readouterr().out.startswith('usage: mmdet-idnet crowd-set [-h]')


def test_tta_is_refused_because_it_would_undo_the_selection(trained, tmp_path):
    with pytest.raises(SystemExit, match='--tta merges its views with NMS'):
        run('test', [*trained, '--tta', '--work-dir', str(tmp_path)])


def test_testing_a_checkpoint_that_does_not_fit_is_an_error(cfg, trained):
    cfg.model.roi_head.bbox_head.fc_out_channels = 16
    with pytest.raises(ValueError, match='iter_150.pth does not fit the config'):
        evaluate(cfg, trained[1])


@pytest.mark.parametrize('module', ['mmcv', 'mmcv._ext'])
def test_without_mmcv_or_its_ops_the_error_says_how_to_get_them(module):
    code = f'import sys; sys.modules[{module!r}] = None; import mmdet_idnet'
    done = subprocess.run([sys.executable, '-c', code], capture_output=True, text=True)
    assert f'cannot import {module}' in done.stderr and 'conda install' in done.stderr


def test_a_command_starts_with_its_own_words():
    command = [sys.executable, '-c', 'from mmdet_idnet.cli import main; main()', 'predict', '-h']
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.startswith('usage: mmdet-idnet predict') and 'coco_eval' not in done.stderr


def test_the_demo_ends_with_a_table_and_a_picture(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(demo, 'SPLITS', dict(train=8, val=4, test=5))
    short = ['--iters', '2', '--cfg-options', 'train_cfg.max_iters=4']
    run('demo', ['--work-dir', str(tmp_path), *short])
    assert (
        '\nIDNet+ ' in capsys.readouterr().out and (tmp_path / 'demo.png').stat().st_size > 10_000
    )
    stock = Config.fromfile(tmp_path / 'faster-rcnn_tiny_demo.py')
    assert stock.train_cfg.max_iters == 4 and stock.model.type == 'FasterRCNN'
    with pytest.raises(SystemExit, match="not the demo's"):
        run('demo', ['--work-dir', str(tmp_path / 'scenes')])


def test_the_benchmark_prints_a_ratio_for_each_interface(trained, capsys):
    run('benchmark', [*trained, '--images', '1', '--rounds', '1'])
    rows = capsys.readouterr().out.split('Ratio\n')[1].splitlines()[1:]
    assert len(rows) == 9 and all(float(row.split()[-1]) > 0 for row in rows)
    assert [row.split()[0] for row in rows[3:5]] == ['inference_detector', 'DetInferencer']


def test_the_robustness_table_keeps_boxes_in_place_and_sees_what_a_change_costs(
    trained, tmp_path, capsys, monkeypatch
):
    changes = dict(same=lambda x, _: x, blank=lambda x, _: 0 * x)
    changes['larger'] = lambda x, _: cv2.resize(x, None, fx=1.1, fy=1.1)
    monkeypatch.setattr(robustness, 'CHANGES', changes)
    run('robustness', trained)
    rows = {row.split()[0]: row.split() for row in capsys.readouterr().out.splitlines()}
    ours = run_comparison(read_config(trained[0]), trained[1], tmp_path).results['methods'][
        'IDNet+'
    ]
    assert [rows['same'][2], rows['same'][5]] == [f'{100 * ours[key]:.1f}' for key in ('mAP', 'F1')]
    assert float(rows['blank'][2]) < 1 and float(rows['larger'][2]) > 50 * ours['mAP'] > 1


def test_the_tradeoff_starts_from_both_models_own_ap(trained, stock, tmp_path, capsys):
    run('tradeoff', [*trained, '--plot', str(tmp_path / 'plot.png')])
    rows = {row[:13]: row.split()[2:] for row in capsys.readouterr().out.splitlines()}
    before, after = (
        100 * evaluate(read_config(config, dict(work_dir=str(tmp_path))), checkpoint)[key]
        for (config, checkpoint), key in ((stock, 'coco/bbox_mAP'), (trained, 'bbox/mAP'))
    )
    first, cut = (list(map(float, rows[key][::2])) for key in ('As configured', 'score_thr 0.2'))
    assert first == pytest.approx([before, after], abs=0.11) and cut[0] < first[0]
    assert (tmp_path / 'plot.png').stat().st_size > 10_000
