"""What users stored with a released version opens whole. `stored/` holds each release's files.

They were made by that release, on generated scenes and with narrowed layers. Never remake them.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from mmdet.apis import DetInferencer, inference_detector, init_detector
from mmengine.config import Config
from tiny import evaluate, train

from mmdet_idnet.checkpoints import read_checkpoint


@pytest.fixture(autouse=True)
def release(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / 'stored/0.1.0', tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize('name', ['retrofit', 'paper', 'stopped'])
def test_a_stored_model_gives_its_stored_detections(name):
    models = (
        init_detector(f'{name}.py', f'{name}.pth', device='cpu'),
        DetInferencer(weights=f'{name}.pth', device='cpu').model,
    )
    for image, rows in json.loads(Path('detections.json').read_text())[name].items():
        for model in models:
            found = inference_detector(model, f'scenes/images/{image}').pred_instances
            table = torch.column_stack([found.bboxes, found.scores, found.labels])
            torch.testing.assert_close(table, torch.tensor(rows), atol=1e-4, rtol=0)


def test_a_run_stopped_in_phase_2_resumes_with_its_optimizer():
    cfg = Config.fromfile('stopped.py')
    cfg.update(resume=True, load_from='stopped.pth')
    runner = train(cfg)
    steps = {int(state['step']) for state in runner.optim_wrapper.optimizer.state.values()}
    assert runner.iter == 24 and steps == {0, 20}  # Muon counts none; phase 2 began at step 4
    before = read_checkpoint('stopped.pth')['state_dict']
    after = read_checkpoint('stopped/iter_24.pth')['state_dict']
    moved = [key for key in before if not torch.equal(before[key], after[key])]
    assert after.keys() == before.keys() and moved and all('.rin.' in key for key in moved)


def test_a_stored_crowd_set_gives_its_stored_ap():
    cfg = Config.fromfile('retrofit.py')
    cfg.work_dir, cfg.test_dataloader.dataset.ann_file = 'test', 'crowd.json'
    cfg.test_evaluator = dict(type='CrowdMetric', ann_file='scenes/crowd.json')
    metrics = evaluate(cfg, 'retrofit.pth')
    assert metrics['bbox/crowd_images'] == 2
    assert metrics['bbox/mAP'] == pytest.approx(0.70384, abs=1e-4)


def test_a_stored_checkpoint_keeps_its_scores_under_a_config_that_asks_for_a_map():
    options = {'model.test_cfg.rcnn.score_map': True}
    model = init_detector('retrofit.py', 'retrofit.pth', device='cpu', cfg_options=options)
    for image, rows in json.loads(Path('detections.json').read_text())['retrofit'].items():
        scores = inference_detector(model, f'scenes/images/{image}').pred_instances.scores
        torch.testing.assert_close(scores, torch.tensor(rows)[:, 4], atol=1e-4, rtol=0)
