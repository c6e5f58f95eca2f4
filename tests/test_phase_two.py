"""Phase 2 sees the detector that will ship, on images like those that it is tested on."""

import contextlib
import copy
from pathlib import Path

import mmcv
import numpy as np
import pytest
import torch
from mmdet.datasets.transforms import Mosaic
from mmdet.models import BatchSyncRandomResize
from mmengine.config import Config
from mmengine.hooks import EMAHook, Hook
from small_zoo import WITH_MASKS, small_config, write_stock
from tiny import evaluate, train

from mmdet_idnet import InputError
from mmdet_idnet.checkpoints import read_checkpoint
from mmdet_idnet.cli import run
from mmdet_idnet.datasets.augmentation import Augmentation
from mmdet_idnet.datasets.dataset import AnnotationDataset
from mmdet_idnet.datasets.pipelines import inference_pipeline
from mmdet_idnet.datasets.rin_images import RinImages
from mmdet_idnet.workflows.recipe import retrofit_config


class Watch(Hook):
    """Each step's optimizer, and the averaged weights for as long as there are any."""

    priority = 'LOWEST'

    def __init__(self, kill_at=None):
        self.optimizers, self.kill_at = [], kill_at

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter == self.kill_at:
            raise KeyboardInterrupt
        wrapper = runner.optim_wrapper
        self.optimizers.append((type(wrapper.optimizer).__name__, wrapper.get_lr()['lr'][0]))

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        for hook in runner.hooks:
            if isinstance(hook, EMAHook):
                self.averaged = copy.deepcopy(hook.ema_model.module.state_dict())
                self.plain = copy.deepcopy(runner.model.state_dict())


@pytest.fixture(params=['iterations', 'epochs'])
def yolox(request, scenes, tmp_path):
    """Four steps with YOLOX's own Mosaic, random sizes and hooks, and four of the RIN."""
    stock = small_config('yolox', scenes)
    plain = stock.train_dataloader.dataset
    load, labels, *_, pack = plain.pipeline
    stock.train_dataloader.dataset = dict(
        type='MultiImageMixDataset',
        dataset=dict(plain, pipeline=[load, labels]),
        pipeline=[dict(type='Mosaic', img_scale=(64, 64)), pack],
    )
    stock.model.data_preprocessor.batch_augments[0].update(random_size_range=(64, 96), interval=1)
    stock.param_scheduler = []
    cfg = retrofit_config(stock, None, steps=8)
    cfg.work_dir, cfg.custom_hooks = str(tmp_path / 'run'), stock.custom_hooks
    cfg.custom_hooks[0].num_last_epochs = 0
    cfg.custom_hooks[2].update(momentum=0.3, ema_type='ExponentialMovingAverage')
    cfg.default_hooks.two_phase.rin_begin, cfg.default_hooks.checkpoint.interval = 4, 2
    if request.param == 'epochs':
        cfg.train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=4, val_begin=4)
        cfg.train_dataloader.sampler.type = 'DefaultSampler'
        cfg.default_hooks.two_phase.rin_begin = 2
        cfg.default_hooks.checkpoint.update(by_epoch=True, interval=1)
    else:
        del cfg.custom_hooks[0]  # it counts epochs
    return cfg


def last_state(cfg):
    return read_checkpoint((Path(cfg.work_dir) / 'last_checkpoint').read_text())['state_dict']


def assert_ships_the_averaged_detector(cfg, watch):
    state = last_state(cfg)
    detector = {key: value for key, value in watch.averaged.items() if '.rin.' not in key}
    torch.testing.assert_close({key: state[key] for key in detector}, detector, atol=0, rtol=0)
    assert not all(torch.equal(watch.plain[key], value) for key, value in detector.items())
    assert state['bbox_head.rin.trained']


def test_phase_2_adopts_the_average_and_stops_mosaic_and_batch_augments(yolox, monkeypatch):
    calls, watch = [], Watch()

    def count(kind, method):
        inner = getattr(kind, method)
        monkeypatch.setattr(kind, method, lambda *given: calls.append(kind) or inner(*given))

    count(Mosaic, 'transform')
    count(BatchSyncRandomResize, 'forward')
    runner = train(yolox, watch)
    assert calls == [Mosaic, BatchSyncRandomResize] * 4
    assert_ships_the_averaged_detector(yolox, watch)
    torch.testing.assert_close(last_state(yolox), dict(runner.model.state_dict()), atol=0, rtol=0)
    evaluate(yolox, (Path(yolox.work_dir) / 'last_checkpoint').read_text())


def test_the_average_survives_a_stop_at_the_change_of_phase_and_after_it(yolox):
    watches = [Watch(kill_at=4), Watch(kill_at=7), Watch()]
    for watch in watches:
        with contextlib.suppress(KeyboardInterrupt):
            train(yolox, watch)
        yolox.resume = True
    assert [len(watch.optimizers) for watch in watches] == [4, 3, 2]
    assert_ships_the_averaged_detector(yolox, watches[0])


@pytest.mark.parametrize('name', ['cascade-mask', 'rtmdet', 'rtmdet-ins', 'gfl', 'subclass'])
def test_other_families_go_through_both_phases_from_scratch(name, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stock = small_config(name, scenes)
    stock.param_scheduler, stock.train_dataloader.batch_size = [], 2
    stock.train_dataloader.dataset.pipeline[1].with_mask = name in WITH_MASKS
    cfg = retrofit_config(stock, None, steps=4)
    cfg.default_hooks.two_phase.rin_begin = cfg.default_hooks.checkpoint.interval = 2
    cfg.dump('two.py')
    run('train', ['two.py', '--work-dir', '.'])
    before, after = (read_checkpoint(f'iter_{step}.pth')['state_dict'] for step in (2, 4))
    moved = [key for key, value in before.items() if not torch.equal(after[key], value)]
    assert any(key.endswith('.rin.trained') for key in moved)
    assert all('.rin.' in key for key in moved)


class Decay(Hook):
    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        runner.model.backbone.conv1.weight.data *= 0.99


def test_a_hook_that_changes_the_detector_is_refused(cfg):
    with pytest.raises(InputError, match=r'\(Decay\) changed .*conv1.weight.*mmdet-idnet retrofit'):
        train(cfg, Decay())
    assert not (Path(cfg.work_dir) / 'iter_6.pth').exists()


def test_a_phase_1_added_to_a_retrofit_has_the_users_optimizer_and_schedule(scenes, tmp_path):
    stock = small_config('retinanet', scenes)
    stock.optim_wrapper.optimizer.lr = 1e-4
    stock.param_scheduler = [dict(type='MultiStepLR', by_epoch=True, milestones=[1])]
    cfg, watch = retrofit_config(stock, write_stock(stock, tmp_path)[2], steps=5), Watch()
    cfg.work_dir, cfg.default_hooks.two_phase.rin_begin = str(tmp_path / 'run'), 4
    train(cfg, watch)
    names, rates = zip(*watch.optimizers)
    assert names == ('SGD',) * 4 + (cfg.default_hooks.two_phase.optim_wrapper.optimizer.type,)
    assert rates[:4] == pytest.approx([1e-4, 1e-4, 1e-5, 1e-5])  # an epoch is two steps


LOAD, LABELS, PACK = (
    dict(type=name) for name in ('LoadImageFromFile', 'LoadAnnotations', 'PackDetInputs')
)
RESIZE = dict(type='Resize', scale=(96, 96), keep_ratio=True)


@pytest.mark.parametrize(
    'pipeline',
    [
        [LOAD, PACK],
        [LOAD, RESIZE, LABELS, PACK],
        [LOAD, LABELS, dict(type='Resize', scale=(96, 128)), PACK],
        [LOAD, RESIZE, dict(type='Pad', size=(96, 96)), LABELS, PACK],
    ],
)
def test_true_boxes_stay_on_their_objects_whatever_the_test_pipeline(pipeline, tmp_path):
    pixels = np.zeros((120, 200, 3), np.uint8)
    pixels[30:90, 20:80] = 255
    mmcv.imwrite(pixels, str(tmp_path / 'a.png'))
    (tmp_path / 'a.odgt').write_text(
        '{"ID": "a", "gtboxes": [{"tag": "a", "fbox": [20,30,60,60]}]}'
    )
    (tmp_path / 'a.png').rename(tmp_path / 'a.jpg')
    dataset = AnnotationDataset(
        ann_file='a.odgt',
        data_root=str(tmp_path),
        data_prefix=dict(img=''),
        metainfo=dict(classes=('a',)),
    )
    steps = inference_pipeline(Config(dict(test_dataloader=dict(dataset=dict(pipeline=pipeline)))))
    images, boxes = RinImages(dataset, steps, Augmentation(colour=False), 32), set()
    for seed in range(8):
        packed = images[0, (0, seed)]
        rows, columns = (packed['inputs'][0] > 127).nonzero().T
        white = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        (box,) = packed['data_samples'].gt_instances.bboxes
        torch.testing.assert_close(box, white.float(), atol=1.5, rtol=0)
        assert len(pipeline) < 5 or not any(side % 32 for side in packed['inputs'].shape[1:])
        boxes.add(tuple(white.tolist()))
    assert len(boxes) > 4
