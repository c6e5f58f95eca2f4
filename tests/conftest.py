import functools
import gc

import mmengine.config.config
import mmengine.config.utils
import pytest
from mmdet.apis import init_detector
from tiny import save_checkpoint, start_afresh, tiny_config, train
from yapf.yapflib import yapf_api

from mmdet_idnet.benchmark.whole_model import stock_config
from mmdet_idnet.datasets.scenes import write_scenes


@pytest.fixture(autouse=True)
def seeded():
    start_afresh()


@pytest.fixture(scope='session', autouse=True)
def quick_configs():
    """Most of a tiny run's time would go to yapf's layout of its config, and to finding and
    reading the zoo's index again. The tests that start a process run with both."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (mmengine.config.config, yapf_api):  # the fork imports it at each call
            patch.setattr(module, 'FormatCode', lambda x, **_: (x + '\n', False), raising=False)
        for module, name in (
            (mmengine.config.utils, 'load'),
            (mmengine.config.config, 'is_installed'),
            (mmengine.config.config, 'get_installed_path'),
        ):
            if hasattr(module, name):
                patch.setattr(module, name, functools.cache(getattr(module, name)))
        yield


@pytest.fixture(scope='module', autouse=True)
def quick_collections():
    """Each data set collects garbage as it is built. That need not walk all that came before."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope='session')
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp('scenes')
    for seed, (split, count) in enumerate(dict(train=8, val=6, test=6).items()):
        write_scenes(root, split, count, seed, masks=True)
    return root


@pytest.fixture
def cfg(scenes, tmp_path):
    return tiny_config(scenes, tmp_path / 'run')


@pytest.fixture(scope='session')
def trained(scenes, tmp_path_factory):
    """The paths of an IDNet+ config and checkpoint, trained until it finds some objects."""
    start_afresh()
    folder = tmp_path_factory.mktemp('trained')
    cfg = tiny_config(scenes, folder, rin_begin=120, length=150)
    cfg.default_hooks.checkpoint.interval = 120
    cfg.train_dataloader.batch_size = 2
    cfg.dump(folder / 'idnet.py')
    train(cfg)
    return str(folder / 'idnet.py'), str(folder / 'iter_150.pth')


@pytest.fixture(scope='session')
def stock(scenes, trained, tmp_path_factory):
    """The same detector as a plain Faster R-CNN config and checkpoint."""
    folder = tmp_path_factory.mktemp('stock')
    cfg = stock_config(tiny_config(scenes, folder))
    for key in ('custom_imports', 'model_wrapper_cfg'):
        cfg.pop(key)
    del cfg.default_hooks['fast_resume']
    cfg.val_evaluator.type = cfg.test_evaluator.type = 'CocoMetric'
    cfg.dump(folder / 'stock.py')
    model = init_detector(cfg, trained[1], device='cpu')
    return str(folder / 'stock.py'), save_checkpoint(model, folder / 'stock.pth')
