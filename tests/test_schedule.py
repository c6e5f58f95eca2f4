import contextlib
import copy
import gc
from pathlib import Path

import pytest
import torch
from mmcv.transforms import LoadImageFromFile
from mmengine.hooks import Hook
from mmengine.optim import OptimWrapper
from mmengine.registry import OPTIM_WRAPPERS
from mmengine.runner import Runner
from tiny import as_paper, evaluate, train

from mmdet_idnet.checkpoints import read_checkpoint
from mmdet_idnet.engine.muon import MuonAdamW, orthogonalized


class Trace(Hook):
    """Each step's phase, learning rate and what it changed. It can also kill the run."""

    def __init__(self, kill_at=None):
        self.steps, self.changed, self.losses, self.images = [], [], [], []
        self.kill_at = kill_at

    def after_val_epoch(self, runner, metrics=None):
        self.metrics = metrics

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter == self.kill_at:
            raise KeyboardInterrupt
        self.steps.append((runner.model.phase.name, runner.optim_wrapper.get_lr()['lr'][0]))
        self.images.append(data_batch['data_samples'][0].img_id)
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


def test_a_resumed_run_with_workers_sees_the_images_of_an_unbroken_one(cfg, tmp_path, monkeypatch):
    # Collecting a loader from among a Runner's cycles waits so long for its worker.
    monkeypatch.setattr(torch.utils.data._utils, 'MP_STATUS_CHECK_INTERVAL', 0.1)
    cfg.train_dataloader.num_workers = 1
    cfg.train_cfg.max_iters, cfg.default_hooks.two_phase.rin_begin = 11, 7
    unbroken, parts = Trace(), [Trace(kill_at=3), Trace(kill_at=9), Trace()]
    train(cfg, unbroken)
    cfg.work_dir = str(tmp_path / 'broken')
    for part in parts:
        with contextlib.suppress(KeyboardInterrupt):
            train(cfg, part)
        cfg.resume = True
    gc.collect()
    assert [part.images for part in parts] == [
        unbroken.images[:3],
        unbroken.images[2:9],
        unbroken.images[8:],
    ]


def test_a_trained_model_can_be_fine_tuned_on_fewer_classes(cfg, trained):
    cfg.load_from, cfg.model.roi_head.bbox_head.num_classes = trained[1], 2
    for split in ('train', 'val', 'test'):
        cfg[f'{split}_dataloader'].dataset.metainfo = dict(classes=('striped', 'chequered'))
    cfg.optim_wrapper.optimizer.lr = 0.0
    model = train(cfg).model
    before = read_checkpoint(trained[1])['state_dict']['backbone.conv1.weight']
    assert torch.equal(model.backbone.conv1.weight, before) and model.head.has_trained_rin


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


def test_muon_leaves_a_scalar_parameter_to_adam():
    scale = torch.zeros((), requires_grad=True)
    scale.grad = torch.tensor(5.0)
    MuonAdamW([scale], lr=0.1).step()
    assert scale.item() == pytest.approx(-0.1)
