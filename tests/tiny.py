"""Small configs, runs and samples for the tests."""

import copy
import os
import random
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.visualization import DetLocalVisualizer
from mmengine.config import Config
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import init_default_scope
from mmengine.runner import Runner
from mmengine.structures import InstanceData

from mmdet_idnet import config_path
from mmdet_idnet.cli import run
from mmdet_idnet.datasets.scenes import CLASSES

ROOT = Path(__file__).parent.parent


def start_afresh():
    """As in a new process, with seeds."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    init_default_scope('mmdet')
    for kind in (DetLocalVisualizer, MessageHub, MMLogger):
        kind._instance_dict.clear()  # or a Runner would write to an earlier one's


def tiny_config(scenes, work_dir, rin_begin=4, length=8):
    cfg = Config.fromfile(config_path('idnet-plus_tiny_demo.py'))
    for split in ('train', 'val', 'test'):
        cfg[f'{split}_dataloader'].dataset.data_root = str(scenes)
    cfg.val_evaluator.ann_file = str(scenes / 'val.json')
    cfg.test_evaluator.ann_file = str(scenes / 'test.json')
    cfg.train_dataloader.batch_size = 1
    cfg.train_cfg.update(max_iters=length, val_interval=1000, val_begin=1000)
    cfg.default_hooks.two_phase.rin_begin = rin_begin
    cfg.default_hooks.checkpoint.interval = 2
    cfg.work_dir = str(work_dir)
    return cfg


def as_paper(cfg):
    """The paper's method in place of IDNet+, with a narrow RIN."""
    paper = Config.fromfile(config_path('idnet_r50_fpn_1x_coco.py'))
    for key in ('rin', 'loss_rin', 'loss_score'):
        cfg.model.roi_head[key] = paper.model.roi_head[key]
    cfg.model.roi_head.rin.update(channels=(8, 8, 8), fc_channels=32, embed_channels=16)
    cfg.model.test_cfg.rcnn = paper.model.test_cfg.rcnn
    del cfg.default_hooks.two_phase['data']
    cfg.default_hooks.two_phase.score_loss_begin = 2
    return cfg


def train(cfg, *hooks):
    runner = Runner.from_cfg(copy.deepcopy(cfg))
    for hook in hooks:
        runner.register_hook(hook)
    runner.train()
    return runner


def evaluate(cfg, checkpoint):
    cfg = copy.deepcopy(cfg)
    cfg.load_from = str(checkpoint)
    return Runner.from_cfg(cfg).test()


def build(cfg):
    return MODELS.build(copy.deepcopy(cfg.model))


def save_checkpoint(model, path, classes=CLASSES):
    torch.save(
        dict(state_dict=model.state_dict(), meta=dict(dataset_meta=dict(classes=classes))), path
    )
    return str(path)


def tool(name, *arguments):
    """Run a script of tools/ as a user does."""
    command = [sys.executable, str(ROOT / 'tools' / f'{name}.py'), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def launch(script, *arguments, on_gpu=False):
    """Run a shell script of tools/, which starts several processes."""
    with socket.socket() as free:
        free.bind(('127.0.0.1', 0))
        port = str(free.getsockname()[1])
    search = os.pathsep.join([str(ROOT), str(ROOT / 'tests'), os.environ.get('PYTHONPATH', '.')])
    environment = dict(os.environ, PYTHON=sys.executable, PORT=port, PYTHONPATH=search)
    if not on_gpu:
        environment['CUDA_VISIBLE_DEVICES'] = ''
    command = ['bash', ROOT / 'tools' / script, *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refusal(command, *arguments):
    """The one line with which a command stops."""
    with pytest.raises(SystemExit) as stop:
        run(command, list(map(str, arguments)))
    assert stop.value.code.startswith('error: ') and '\n' not in stop.value.code
    return stop.value.code


def assert_same_detections(found, expected, atol=1e-4):
    assert len(found) == len(expected) > 0
    for key in ('bboxes', 'scores', 'labels', *{'masks'}.intersection(expected.keys())):
        torch.testing.assert_close(found[key], expected[key], atol=atol, rtol=0)


def random_boxes(count, extent=100.0):
    corner = torch.rand(count, 2) * extent
    return torch.cat([corner, corner + 10 + 30 * torch.rand(count, 2)], 1)


def sample(boxes, labels=None, ignored=None, side=128):
    labels = torch.zeros(len(boxes), dtype=torch.long) if labels is None else labels
    ignored = torch.zeros(0, 4) if ignored is None else ignored
    shape = (side, side)
    meta = dict(img_shape=shape, ori_shape=shape, pad_shape=shape, scale_factor=(1.0, 1.0))
    result = DetDataSample(metainfo=meta)
    result.gt_instances = InstanceData(bboxes=boxes, labels=labels)
    result.ignored_instances = InstanceData(bboxes=ignored, labels=torch.zeros(len(ignored)).long())
    return result
