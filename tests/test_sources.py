"""Configs and checkpoints, under every name and in every style that the stock tools take."""

import functools
import http.server
import json
import shutil
import threading
from pathlib import Path

import pytest
import torch
from mmdet.apis import DetInferencer, inference_detector, init_detector
from mmengine.config import Config
from tiny import assert_same_detections, refusal

from mmdet_idnet import InputError, devices
from mmdet_idnet.checkpoints import read_checkpoint
from mmdet_idnet.cli import run
from mmdet_idnet.workflows import sources
from mmdet_idnet.workflows.loading import read_config
from mmdet_idnet.workflows.retrofit import Options, retrofit

RTMDET = 'rtmdet_tiny_8xb32-300e_coco'
SHORT = ['--iters', '2', '--cfg-options', 'val_dataloader.dataset.indices=2']


@pytest.mark.parametrize('name', [RTMDET, f'mmdet::rtmdet/{RTMDET}.py'])
def test_a_zoo_name_gives_its_config_and_its_weights(name):
    assert read_config(name).model.backbone.widen_factor == 0.375
    weights = sources.checkpoint_source(None, name)
    assert weights.endswith(f'/{RTMDET}_20220902_112414-78e30dcc.pth')
    assert sources.checkpoint_source(RTMDET, 'mine.py') == weights


def test_a_distilled_zoo_model_finds_its_teacher_from_any_folder():
    teacher = read_config('ld_r18-gflv1-r101_fpn_1x_coco').model.teacher_config
    assert Config.fromfile(teacher).model.backbone.depth == 101


@pytest.mark.parametrize(
    'arguments, message',
    [
        (['rtmdet_huge'], 'rtmdet_huge: no such config file, and no such model'),
        (['mmdet::rtmdet/huge.py'], 'mmdet::rtmdet/huge.py'),
        ([RTMDET, 'gone.pth'], 'gone.pth: no such file'),
    ],
)
def test_an_unknown_name_is_said(arguments, message):
    assert message in refusal('retrofit', *arguments)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The address at which `tmp_path` is served, and the paths that were asked for."""
    monkeypatch.setenv('TORCH_HOME', str(tmp_path / 'cache'))
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.HTTPServer(('127.0.0.1', 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f'http://127.0.0.1:{running.server_port}', asked
        running.shutdown()


def test_a_zoo_name_alone_is_retrofitted_from_one_download(stock, server, tmp_path, monkeypatch):
    address, asked = server
    shutil.copy(stock[0], tmp_path / 'mine.py')
    shutil.copy(stock[1], tmp_path / 'mine-0123abcd.pth')
    entry = dict(Name='mine', Config='mine.py', Weights=f'{address}/mine-0123abcd.pth')
    (tmp_path / 'metafile.yml').write_text(json.dumps(dict(Models=[entry])))
    (tmp_path / 'model-index.yml').write_text('Import: [metafile.yml]')
    monkeypatch.setattr(sources, 'zoo_folder', lambda: tmp_path)
    monkeypatch.chdir(tmp_path)
    run('retrofit', ['mine', *SHORT])
    old, new = (
        read_checkpoint(p)['state_dict'] for p in (stock[1], 'work_dirs/mine_idnet/idnet.pth')
    )
    assert all(torch.equal(new[key], value) for key, value in old.items())
    assert Config.fromfile('work_dirs/mine_idnet/idnet.py').load_from == entry['Weights']
    sources.local_checkpoint(entry['Weights'])
    assert asked == ['/mine-0123abcd.pth']


def test_a_download_is_fresh_and_is_read_with_the_safe_loader(stock, server, tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.mkdir, (tmp_path / 'ran',)

    url, options = f'{server[0]}/latest.pth', ('--work-dir', tmp_path / 'out')
    assert f'{url} cannot be downloaded: HTTPError' in refusal('retrofit', stock[0], url, *options)
    shutil.copy(stock[1], tmp_path / 'latest.pth')
    assert Path(sources.local_checkpoint(url)).read_bytes() == Path(stock[1]).read_bytes()
    torch.save(dict(state_dict={}, meta=Payload()), tmp_path / 'latest.pth')
    assert 'read safely' in refusal('retrofit', stock[0], url, *options)
    assert not (tmp_path / 'ran').exists()


def test_a_pure_python_config_gives_the_model_that_the_plain_one_does(stock, scenes, tmp_path):
    text = Path(stock[0]).read_text()
    modules = {
        'nms': 'mmcv.ops',
        'RoIAlign': 'mmcv.ops',
        'FasterRCNN': 'mmdet.models.detectors',
        'ResNet': 'mmdet.models.backbones.resnet',
        'L1Loss': 'mmdet.models.losses.smooth_l1_loss',
        'Resize': 'mmdet.datasets.transforms',
        'CocoMetric': 'mmdet.evaluation',
    }
    for name, module in modules.items():
        assert f"type='{name}'" in text
        text = f'from {module} import {name}\n' + text.replace(f"type='{name}'", f'type={name}')
    (tmp_path / 'lazy.py').write_text(text.replace("default_scope='mmdet'", 'default_scope=None'))
    found = []
    for config in (stock[0], str(tmp_path / 'lazy.py')):
        folder = tmp_path / Path(config).stem
        run('retrofit', [config, stock[1], '--work-dir', str(folder), *SHORT])
        model = init_detector(str(folder / 'idnet.py'), str(folder / 'idnet.pth'), 'random', 'cpu')
        found.append(inference_detector(model, str(scenes / 'images/val_00001.png')).pred_instances)
    assert_same_detections(*found, atol=0)


def test_a_pure_python_config_may_name_our_classes(trained, tmp_path):
    shutil.copy(trained[0], tmp_path / 'plain.py')
    (tmp_path / 'lazy.py').write_text(
        'from mmengine.config import read_base\n'
        'from mmdet_idnet.models import IDPP, IDNet, IDNetRoIHead\n'
        'with read_base():\n'
        '    from .plain import *\n'
        'model.update(type=IDNet, roi_head=dict(type=IDNetRoIHead))\n'
        'model.test_cfg.rcnn.nms.type = IDPP\n'
    )
    figures = []
    for name in ('plain', 'lazy'):
        options = ['--work-dir', str(tmp_path / name)]
        run('test', [str(tmp_path / f'{name}.py'), trained[1], *options])
        figures.append(json.loads(next((tmp_path / name).glob('*/*.json')).read_text()))
    assert figures[0]['bbox/mAP'] == figures[1]['bbox/mAP'] > 0


def test_a_class_name_comes_back_as_it_was(stock, scenes, tmp_path):
    names = ('{{ fileDirname }}', '{{_base_.x}} "\\', "{{$HOME:猪}}'")
    cfg = read_config(stock[0], {'val_dataloader.dataset.indices': 2})
    for split in ('train', 'val'):
        content = json.loads((scenes / f'{split}.json').read_text())
        content['categories'] = [dict(id=n, name=name) for n, name in enumerate(names, 1)]
        (tmp_path / f'{split}.json').write_text(json.dumps(content))
        dataset = cfg[f'{split}_dataloader'].dataset
        dataset.update(ann_file=str(tmp_path / f'{split}.json'), metainfo=dict(classes=names))
    torch.save(read_checkpoint(stock[1])['state_dict'], tmp_path / 'nameless.pth')
    retrofit(cfg, str(tmp_path / 'nameless.pth'), tmp_path, Options(iters=1))
    inferencer = DetInferencer(weights=str(tmp_path / 'idnet.pth'), device='cpu')
    for written in (Config.fromfile(tmp_path / 'idnet.py'), inferencer.cfg):
        assert written.val_dataloader.dataset.metainfo.classes == names
    assert inferencer.model.dataset_meta['classes'] == names


def test_a_mac_runs_on_its_cpu_and_a_wrong_device_is_said(monkeypatch):
    monkeypatch.setattr(devices, 'get_device', lambda: 'mps')
    assert devices.choose_device() == 'cpu'
    with pytest.raises(InputError, match='--device cuda:99 cannot be used'):
        devices.choose_device('cuda:99')
