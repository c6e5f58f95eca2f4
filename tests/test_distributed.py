import json
import re
from pathlib import Path

import pytest
import torch
from small_zoo import small_config, write_stock
from tiny import as_paper, evaluate, launch, train

from mmdet_idnet.checkpoints import read_checkpoint
from mmdet_idnet.workflows.loading import read_config
from mmdet_idnet.workflows.recipe import retrofit_config


def train_on_two_ranks(cfg, path):
    """What each rank ends with."""
    cfg.custom_imports.imports.append('rank_dump')
    cfg.custom_hooks = [*cfg.get('custom_hooks', ()), dict(type='RankDump')]
    cfg.dump(path)
    launch('dist_train.sh', path, '2')
    return [torch.load(Path(cfg.work_dir) / f'rank{rank}.pth') for rank in (0, 1)]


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
    first, second = train_on_two_ranks(cfg, tmp_path / 'two.py')
    assert first['state']['roi_head.rin.trained']
    torch.testing.assert_close(first['state'], second['state'], atol=0, rtol=0)
    cfg.update(
        test_dataloader=cfg.val_dataloader, test_evaluator=cfg.val_evaluator, custom_hooks=[]
    )
    assert first['metrics']['bbox/mAP_50'] > 0
    assert first['metrics'] == pytest.approx(
        evaluate(cfg, Path(cfg.work_dir) / 'iter_8.pth'), abs=1e-4
    )
    cfg.dump(tmp_path / 'test.py')
    printed = launch('dist_test.sh', tmp_path / 'test.py', Path(cfg.work_dir) / 'iter_8.pth', '2')
    found = float(re.search(r'bbox/mAP_50: ([\d.]+)', printed)[1])
    assert found == pytest.approx(first['metrics']['bbox/mAP_50'], abs=1e-3)


def test_a_dense_head_with_checkpointed_layers_ends_with_one_model_and_one_map(scenes, tmp_path):
    stock = small_config('atss', scenes)
    stock.model.backbone.update(with_cp=True, frozen_stages=-1, norm_eval=False)
    stock.val_dataloader.dataset.indices = 3
    cfg = retrofit_config(stock, write_stock(stock, tmp_path)[2], steps=6)
    cfg.default_hooks.two_phase.rin_begin, cfg.work_dir = 3, str(tmp_path / 'run')
    cfg.custom_hooks = [dict(type='EMAHook', momentum=0.5)]
    first, second = train_on_two_ranks(cfg, tmp_path / 'two.py')
    torch.testing.assert_close(first['state'], second['state'], atol=0, rtol=0)
    saved = read_checkpoint(tmp_path / 'run/iter_6.pth')['state_dict']
    torch.testing.assert_close(saved, dict(first['state']), atol=0, rtol=0)
    assert saved['bbox_head.rin.trained'] and any('score_map' in key for key in saved)


def test_a_retrofit_on_two_ranks_writes_one_model_and_speaks_once(stock, tmp_path):
    flags = ['--work-dir', str(tmp_path), '--iters', '2']
    assert launch('launch.sh', '2', 'retrofit.py', *stock, *flags).count('Wrote') == 1
    state = read_checkpoint(tmp_path / 'idnet.pth')['state_dict']
    assert state['roi_head.rin.trained'] and 'roi_head.rin.score_map.count_threshold' in state


def test_two_ranks_learn_what_one_does_from_two_images_an_update(stock, tmp_path):
    def config(ranks, updates=2):
        cfg = retrofit_config(read_config(stock[0]), stock[1], steps=2 * updates // ranks)
        cfg.model.roi_head.rin.dropout = 0  # each rank would draw its own
        cfg.default_hooks.two_phase.param_scheduler = []
        cfg.default_hooks.two_phase.optim_wrapper.accumulative_counts = 2 // ranks
        cfg.work_dir = str(tmp_path / f'{ranks}-{updates}')
        return cfg

    key = 'roi_head.rin.from_crops.0.weight'
    two = train_on_two_ranks(config(2), tmp_path / 'two.py')[0]['state'][key]
    one, shorter = (train(config(1, updates)).model.state_dict()[key] for updates in (2, 1))
    assert (two - one).norm() < 0.05 * (shorter - one).norm()
