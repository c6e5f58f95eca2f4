import copy
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from mmcv.transforms import LoadImageFromFile
from mmengine.hooks import Hook
from mmengine.optim import OptimWrapper
from mmengine.registry import OPTIM_WRAPPERS
from mmengine.runner import Runner
from tiny import ROOT, as_paper, evaluate, train

from mmdet_idnet.checkpoints import read_checkpoint
from mmdet_idnet.engine.muon import MuonAdamW, orthogonalized


class Trace(Hook):
    """Each step's phase, learning rate and what it changed. It can also kill the run."""

    def __init__(self, kill_at=None):
        self.steps, self.changed, self.losses, self.kill_at = [], [], [], kill_at

    def after_val_epoch(self, runner, metrics=None):
        self.metrics = metrics

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter == self.kill_at:
            raise KeyboardInterrupt
        self.steps.append((runner.model.phase.name, runner.optim_wrapper.get_lr()['lr'][0]))
        self.before = copy.deepcopy(runner.model.state_dict())

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        state = runner.model.state_dict()
        moved = [key for key, before in self.before.items() if not torch.equal(state[key], before)]
        self.changed.append({'rin' if '.rin.' in key else key.split('.')[0] for key in moved})
        self.losses.append({key for key in runner.message_hub.log_scalars if '/loss_' in key})


DETECTOR = {'backbone', 'neck', 'rpn_head', 'roi_head'}


@pytest.fixture(params=['iterations', 'epochs'])
def schedule(request, cfg):
    """Two steps alone, two with the SS loss and four of the RIN, with momentum and decay."""
    as_paper(cfg)
    sgd = dict(type='SGD', lr=0.01, momentum=0.9, weight_decay=0.1)
    cfg.optim_wrapper = dict(type='OptimWrapper', optimizer=sgd, paramwise_cfg=dict(bias_lr_mult=1))
    cfg.param_scheduler = dict(type='MultiStepLR', by_epoch=False, milestones=[3, 5])
    hook = cfg.default_hooks.two_phase
    hook.optim_wrapper = dict(optimizer=dict(sgd, lr=0.02))
    hook.param_scheduler = dict(type='MultiStepLR', milestones=[3], gamma=0.5)
    if request.param == 'epochs':
        cfg.train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=4, val_begin=9)
        cfg.train_dataloader.sampler.type, cfg.train_dataloader.dataset.indices = (
            'DefaultSampler',
            2,
        )
        cfg.default_hooks.two_phase.update(score_loss_begin=1, rin_begin=2)
        cfg.default_hooks.checkpoint.update(by_epoch=True, interval=1)
    return cfg


PHASES = ['DETECTOR'] * 2 + ['SCORE_LOSS'] * 2 + ['RIN'] * 4
RATES = [0.01, 0.01, 0.01, 0.001, 0.02, 0.02, 0.02, 0.01]


def assert_follows_the_schedule(trace, start=0, scale=1):
    assert [phase for phase, _ in trace.steps] == PHASES[start:]
    assert [rate / scale for _, rate in trace.steps] == pytest.approx(RATES[start:])


def test_each_phase_steps_its_own_part_at_its_own_rate(schedule):
    trace = Trace()
    runner = train(schedule, trace)
    assert_follows_the_schedule(trace)
    assert trace.changed == [DETECTOR] * 4 + [{'rin'}] * 4  # BatchNorm's statistics included
    assert ['train/loss_ss' in names for names in trace.losses[:4]] == [False, False, True, True]
    assert trace.losses[4] == {'train/loss_id_all', 'train/loss_id_class'}
    log = next(Path(runner.log_dir).glob('*.log')).read_text()
    assert log.count('Entering phase 1') == 2 and log.count('Entering phase 2') == 1


def test_a_run_killed_anywhere_resumes_in_its_phase_at_its_rate(schedule):
    for kill_at, resumes_at in [(3, 2), (4, 4), (5, 4), (7, 6), (None, None)]:
        trace = Trace(kill_at)
        try:
            train(schedule, trace)
        except KeyboardInterrupt:
            pass
        start = schedule.get('resumes_at', 0)
        assert [phase for phase, _ in trace.steps] == PHASES[start:kill_at]
        assert [rate for _, rate in trace.steps] == pytest.approx(RATES[start:kill_at])
        schedule.update(resume=True, resumes_at=resumes_at)


def test_resuming_loads_no_earlier_batch_and_restores_muon(cfg, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        train(cfg, Trace(kill_at=6))
    cfg.resume, loaded, inner = True, [], LoadImageFromFile.transform

    def load(transform, record):
        loaded.append(Path(record['img_path']).name)
        return inner(transform, record)

    monkeypatch.setattr(LoadImageFromFile, 'transform', load)
    runner = train(cfg)
    assert sum(name.startswith('train') for name in loaded) == 2
    assert {int(state['step']) for state in runner.optim_wrapper.optimizer.state.values()} == {0, 4}


def test_accumulation_across_the_boundary_and_lr_scaling_hold_in_both_phases(schedule):
    schedule.optim_wrapper.accumulative_counts = 3
    schedule.auto_scale_lr = dict(enable=True, base_batch_size=4)
    trace = Trace()
    runner = Runner.from_cfg(schedule)
    for module in runner.model.modules():
        module.momentum = 0  # BatchNorm's statistics move on every step, stepped or not
        module.num_batches_tracked = None
    runner.register_hook(trace)
    runner.train()
    assert_follows_the_schedule(trace, scale=1 / 4)
    assert trace.changed == [set(), set(), DETECTOR, set(), set(), set(), {'rin'}, {'rin'}]


@OPTIM_WRAPPERS.register_module()
class StandInAmpWrapper(OptimWrapper):
    """AmpOptimWrapper needs an accelerator."""

    def __init__(self, loss_scale, **settings):
        super().__init__(**settings)
        self.loss_scale = loss_scale


def test_phase_2_takes_over_mixed_precision(cfg):
    cfg.optim_wrapper.update(type='StandInAmpWrapper', loss_scale='dynamic')
    wrapper = train(cfg).optim_wrapper
    assert type(wrapper) is StandInAmpWrapper and wrapper.loss_scale == 'dynamic'


def test_phase_2_can_start_from_a_stock_checkpoint(cfg, stock):
    cfg.default_hooks.two_phase.rin_begin = 0
    with pytest.raises(ValueError, match='no checkpoint was loaded'):
        train(cfg)
    cfg.load_from = stock[1]
    state = train(cfg).model.state_dict()
    assert all(torch.equal(state[k], v) for k, v in read_checkpoint(stock[1])['state_dict'].items())
    cfg.model.roi_head.bbox_head.fc_out_channels = 16
    with pytest.raises(ValueError, match='does not fit the config'):
        train(cfg)


def test_phase_1_validates_with_nms_and_is_never_the_best(cfg, trained, stock):
    cfg.load_from, cfg.train_cfg.val_begin, cfg.train_cfg.val_interval = trained[1], 1, 2
    cfg.default_hooks.checkpoint.save_best = 'bbox/mAP'
    trace = Trace(kill_at=4)
    with pytest.raises(KeyboardInterrupt):
        train(cfg, trace)
    folder = Path(cfg.work_dir)
    assert not list(folder.glob('best*'))
    nms = copy.deepcopy(cfg)
    nms.model.test_cfg.rcnn.nms = dict(type='nms', iou_threshold=0.5)
    nms.update(test_dataloader=cfg.val_dataloader, test_evaluator=cfg.val_evaluator)
    assert trace.metrics == evaluate(nms, folder / 'iter_4.pth')

    cfg.update(resume=True, load_from=None)
    train(cfg)
    (best,) = folder.glob('best*')
    assert read_checkpoint(best)['state_dict']['roi_head.rin.trained']


@pytest.mark.parametrize(
    'change, message',
    [
        ({'default_hooks.two_phase.rin_begin': 8}, 'never reaches phase 2'),
        ({'default_hooks.two_phase.score_loss_begin': 4}, 'score loss would never be used'),
        ({'model.roi_head.bbox_head.num_classes': 80}, 'num_classes is 80.* has 3'),
        ({'val_dataloader.dataset.data_prefix.img': 'gone/'}, '6 of the 6 images .* are missing'),
        ({'val_evaluator.ann_file': 'gone.json'}, 'gone.json'),
        ({'train_dataloader.dataset.ann_file': 'gone.json'}, 'gone.json'),
        (
            {'train_dataloader.dataset.metainfo.classes': ('dotted', 'striped', 'chequered')},
            'wrong names',
        ),
    ],
)
def test_a_run_that_cannot_work_stops_before_its_first_step(cfg, change, message):
    as_paper(cfg).merge_from_dict(change)
    trace = Trace()
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        train(cfg, trace)
    assert not trace.steps


def test_two_processes_stay_equal_through_both_phase_changes(cfg, trained, scenes, tmp_path):
    content = json.loads((scenes / 'train.json').read_text())
    content['images'] = content['images'][:2]  # one for each rank, and the second is empty
    content['annotations'] = [box for box in content['annotations'] if box['image_id'] == 1]
    (tmp_path / 'two.json').write_text(json.dumps(content))
    as_paper(cfg).train_dataloader.sampler.shuffle = False
    cfg.train_dataloader.dataset.update(ann_file=str(tmp_path / 'two.json'), filter_cfg=None)
    cfg.val_dataloader.dataset.indices = 5  # an odd number, so that the sampler pads
    cfg.train_cfg.update(val_begin=8, val_interval=8)
    cfg.optim_wrapper.accumulative_counts = 2
    state = read_checkpoint(trained[1])['state_dict']
    torch.save({k: v for k, v in state.items() if '.rin.' not in k}, tmp_path / 'start.pth')
    cfg.load_from = str(tmp_path / 'start.pth')
    cfg.custom_imports.imports.append('rank_dump')
    cfg.custom_hooks = [dict(type='RankDump')]
    cfg.dump(tmp_path / 'two.py')
    with socket.socket() as free:
        free.bind(('127.0.0.1', 0))
        port = str(free.getsockname()[1])
    environment = dict(os.environ, PYTHON=sys.executable, PORT=port, PYTHONPATH=str(ROOT / 'tests'))
    environment['CUDA_VISIBLE_DEVICES'] = ''
    command = ['bash', ROOT / 'tools/dist_train.sh', tmp_path / 'two.py', '2']
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr

    first, second = (torch.load(Path(cfg.work_dir) / f'rank{rank}.pth') for rank in (0, 1))
    assert first['state']['roi_head.rin.trained']
    torch.testing.assert_close(first['state'], second['state'], atol=0, rtol=0)
    cfg.update(
        test_dataloader=cfg.val_dataloader, test_evaluator=cfg.val_evaluator, custom_hooks=[]
    )
    assert first['metrics']['bbox/mAP_50'] > 0
    assert first['metrics'] == pytest.approx(
        evaluate(cfg, Path(cfg.work_dir) / 'iter_8.pth'), abs=1e-4
    )


@pytest.mark.parametrize('shape', [(40, 90), (90, 40)])
def test_muon_moves_a_matrix_along_its_gradients_singular_vectors(shape):
    gradient = torch.randn(shape)
    u, _, vh = torch.linalg.svd(gradient, full_matrices=False)
    inner = u.T @ orthogonalized(gradient) @ vh.T
    torch.testing.assert_close(inner, torch.eye(40), atol=0.35, rtol=0)
    matrix, bias = torch.zeros(shape, requires_grad=True), torch.zeros(3, requires_grad=True)
    matrix.grad, bias.grad = gradient, torch.ones(3)
    MuonAdamW([matrix, bias], matrix_lr_mult=2, lr=0.1).step()
    torch.testing.assert_close(matrix, -0.2 * orthogonalized(gradient), atol=1e-3, rtol=0)
    torch.testing.assert_close(bias, torch.full((3,), -0.1))  # Adam's first step
