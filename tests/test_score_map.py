"""The user's score thresholds keep their meaning."""

import copy
from pathlib import Path

import pytest
import torch
from mmdet.apis import init_detector
from mmengine.config import Config
from small_zoo import first_images
from tiny import as_paper, start_afresh, train

from mmdet_idnet import config_path
from mmdet_idnet.checkpoints import read_checkpoint
from mmdet_idnet.datasets.scenes import write_scenes
from mmdet_idnet.models import IDNet
from mmdet_idnet.models.score_map import Scores, apply_table, fit_table, least_kept
from mmdet_idnet.workflows.loading import read_config
from mmdet_idnet.workflows.retrofit import Options, retrofit

USERS_NMS = dict(type='nms', iou_threshold=0.35)


def counts(scores, labels, threshold, classes=3):
    return torch.bincount(labels[scores > threshold], minlength=classes)


def test_each_class_keeps_its_count_and_its_order_on_other_images():
    """Stock scores are uniform. Ours are their squares in one class and their roots in another."""
    labels = torch.arange(6000) % 2

    def ours():
        return torch.rand(6000) ** torch.where(labels == 0, 2, 0.5)

    table = fit_table(Scores(ours(), labels), Scores(torch.rand(6000), labels), 3, floor=0.0)
    mapped = apply_table(table, ours(), labels)
    for threshold in (0.3, 0.5, 0.7):
        expected = [3000 * (1 - threshold)] * 2
        assert counts(mapped, labels, threshold, 2).tolist() == pytest.approx(expected, rel=0.1)
    scores = torch.linspace(0.001, 0.999, 500)
    for label in range(3):  # the third was never seen
        mapped = apply_table(table, scores, torch.full((500,), label))
        assert (mapped.diff() > 0).all() and 0 <= mapped[0] and mapped[-1] <= 1
    pooled = (scores.sqrt() + scores.square()) / 2  # the share of our scores below each
    torch.testing.assert_close(mapped, pooled, atol=0.03, rtol=0)


@pytest.fixture(scope='module')
def retrofitted(stock, tmp_path_factory):
    """Our model, the stock one's detections on the validation images, and those images."""
    start_afresh()
    folder = tmp_path_factory.mktemp('mapped')
    write_scenes(folder, 'val', 30, seed=5)
    cfg = read_config(stock[0], {'val_dataloader.dataset.data_root': str(folder)})
    cfg.model.test_cfg.rcnn.nms = USERS_NMS
    retrofit(cfg, stock[1], folder, Options(iters=10))
    ours = init_detector(str(folder / 'idnet.py'), str(folder / 'idnet.pth'), 'random', 'cpu')
    return ours, detect(init_detector(cfg, stock[1], 'random', 'cpu'), cfg), cfg


@torch.no_grad()
def detect(model, cfg):
    found = [sample.pred_instances for sample in model.test_step(first_images(cfg))]
    return found[0].cat(found)


def test_the_users_nms_is_kept_in_the_config(retrofitted):
    assert retrofitted[0].cfg.model.test_cfg.rcnn.stock_nms == USERS_NMS


@pytest.mark.parametrize(
    'selection',
    [
        {},
        dict(nms=dict(type='IDPP', gamma=1.0)),
        dict(nms=dict(type='LDPP', report_gains=True, max_similarity=1.0)),
        dict(nms=dict(type='soft_nms', iou_threshold=0.5), with_rin=True),
    ],
)
def test_any_selection_keeps_as_many_detections_as_the_users_config(retrofitted, selection):
    model, before, cfg = retrofitted
    with model.head.edited(**selection):
        after = detect(model, cfg)
    assert after.scores.min() > 0.05  # the config's score_thr
    for threshold in (0.1, 0.3, 0.5, 0.7):
        new, old = (counts(found.scores, found.labels, threshold) for found in (after, before))
        assert int(new.sum()) == pytest.approx(int(old.sum()), rel=0.1, abs=3)
        assert new.tolist() == pytest.approx(old.tolist(), rel=0.2, abs=4)


def test_a_score_thr_that_the_user_works_at_keeps_its_count(retrofitted, stock, tmp_path):
    cfg = copy.deepcopy(retrofitted[2])
    cfg.model.test_cfg.rcnn.score_thr = 0.4
    retrofit(cfg, stock[1], tmp_path, Options(iters=10))
    ours = init_detector(str(tmp_path / 'idnet.py'), str(tmp_path / 'idnet.pth'), 'random', 'cpu')
    before = int((retrofitted[1].scores > 0.4).sum())
    assert before > 20 and len(detect(ours, cfg)) == pytest.approx(before, rel=0.1)


@pytest.mark.parametrize('flip', [True, False])
def test_the_map_also_sees_mirrored_images_unless_they_are_ruled_out(cfg, flip, monkeypatch):
    seen, find = [], IDNet.candidates_of

    def spy(model, batch):
        if model.head.has_trained_rin:  # and so not the check of parity
            seen.extend(batch['inputs'])
        return find(model, batch)

    monkeypatch.setattr(IDNet, 'candidates_of', spy)
    cfg.default_hooks.two_phase.data.flip = flip
    train(cfg)
    pairs = sum(torch.equal(first.flip(2), second) for first, second in zip(seen, seen[6:]))
    assert (len(seen), pairs) == ((12, 6) if flip else (6, 0))


def test_without_the_setting_the_scores_are_the_selectors_own(retrofitted):
    model, before, cfg = retrofitted
    with model.head.edited(score_map=False):
        after = detect(model, cfg)
    assert after.scores.min() < 0.05 and len(after) > len(before)


def has_map(path):
    return any('score_map' in key for key in read_checkpoint(path)['state_dict'])


def test_the_last_and_the_best_checkpoint_carry_a_map(cfg, trained):
    cfg.load_from, cfg.optim_wrapper.optimizer.lr = trained[1], 0.0
    cfg.train_cfg.update(val_begin=1, val_interval=3)
    cfg.default_hooks.checkpoint.update(save_best='bbox/crowd_images', rule='greater')
    train(cfg)
    folder = Path(cfg.work_dir)
    (best,) = folder.glob('best*')  # the first of phase 2, since that figure never changes
    assert best.stem.endswith('iter_6') and has_map(best) and has_map(folder / 'iter_8.pth')
    assert not has_map(folder / 'iter_2.pth')  # the one that was loaded is out of date


def test_a_run_with_no_validation_fits_its_map_on_training_images(cfg):
    cfg.val_dataloader = cfg.val_evaluator = cfg.val_cfg = None
    train(cfg)
    assert has_map(Path(cfg.work_dir) / 'iter_8.pth')


def test_the_papers_method_gets_no_map(cfg):
    train(as_paper(cfg))
    assert not has_map(Path(cfg.work_dir) / 'iter_8.pth')
    for name in ('idnet_vgg16_voc07.py', 'idnet_r101_coco14.py', 'lddp_vgg16_coco14.py'):
        assert 'score_map' not in Config.fromfile(config_path(name)).model.test_cfg.rcnn


@pytest.mark.parametrize('seed', range(5))
def test_no_score_under_the_least_kept_one_maps_over_the_threshold(seed):
    torch.manual_seed(seed)
    ours, stock = (Scores(torch.rand(n) ** 3, torch.randint(2, (n,))) for n in (2000, 100))
    table = fit_table(ours, stock, 2, 0.05)
    kept = ours.scores[apply_table(table, *ours) > 0.05]
    assert 0.8 * kept.min() < least_kept(table, 0.05) <= kept.min()
