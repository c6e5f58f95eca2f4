import html.parser
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.structures.mask import encode_mask_results
from mmengine.config import Config
from small_zoo import first_images, small_config, write_stock
from tiny import evaluate

from mmdet_idnet.checkpoints import read_checkpoint
from mmdet_idnet.cli import run
from mmdet_idnet.datasets.scenes import CLASSES
from mmdet_idnet.evaluation import report
from mmdet_idnet.evaluation.average_precision import CocoAP
from mmdet_idnet.evaluation.methods import Setting, baseline_settings
from mmdet_idnet.evaluation.outcomes import Outcomes
from mmdet_idnet.evaluation.splits import Split, tuning_and_report_splits
from mmdet_idnet.evaluation.sweep import sweep
from mmdet_idnet.workflows.compare import run_comparison
from mmdet_idnet.workflows.loading import load_model, read_config
from mmdet_idnet.workflows.pasting import line_for


def compare(config, checkpoint, out, *options):
    run('compare', [config, checkpoint, '--out', str(out), *options])
    return json.loads((out / 'results.json').read_text())


def test_each_pasted_line_reproduces_its_row_in_the_test_loop(trained, scenes, tmp_path):
    results = compare(*trained, tmp_path)
    assert {'IDPP', 'LDPP', 'Second look + Soft-NMS', 'NMS', 'Soft-NMS'} <= set(results['methods'])
    objects = len(json.loads((scenes / 'test.json').read_text())['annotations'])
    for method, row in results['methods'].items():
        tried = [trial['tuning_mAP'] for trial in results['sweep'] if trial['method'] == method]
        assert row['tuning_mAP'] == max(tried)
        assert row['class_AP'].keys() == {'striped', 'chequered', 'dotted'}
        assert sum(row['class_AP'].values()) / 3 == pytest.approx(row['mAP'])
        assert sum(row['fates'].values()) == objects
        assert row['fates']['found'] == round(row['recall'] * objects)
        (tmp_path / 'pasted.py').write_text(f'_base_ = {trained[0]!r}\n{row["test_cfg"]}')
        cfg = Config.fromfile(tmp_path / 'pasted.py')
        cfg.work_dir = str(tmp_path / 'test')
        assert evaluate(cfg, trained[1])['bbox/mAP'] == pytest.approx(row['mAP'], abs=1e-6)


def test_a_stock_model_is_compared_and_losses_are_blamed_on_the_right_stage(stock, tmp_path):
    def fates(option):
        options = ('--overwrite', '--cfg-options', f'model.test_cfg.rcnn.{option}')
        results = compare(*stock, tmp_path, *options)
        assert 'IDPP' not in results['methods']
        return results['methods']['NMS']['fates']

    capped, nothing = fates('max_per_img=1'), fates('score_thr=1.0')
    assert capped['max_per_img'] > 0 and capped['found'] <= 6
    assert nothing['score_thr'] == sum(capped.values()) - capped['no proposal']


def test_the_report_names_the_cap_on_candidates(trained, tmp_path):
    options = ['model.test_cfg.rcnn.max_candidates=1', 'model.test_cfg.rcnn.keep_stock_above=None']
    options += [f'{split}_dataloader.dataset.indices=2' for split in ('val', 'test')]
    methods = compare(*trained, tmp_path, '--cfg-options', *options)['methods']
    ours, stock = methods['IDPP']['fates'], methods['NMS']['fates']
    assert ours['max_candidates'] > 0 == stock['max_candidates'] and ours['found'] <= 2


def label_by_its_detections(model, cfg, split, path):
    """Every other detection becomes a true object, so that random weights have an AP."""
    content = json.loads(Path(cfg[f'{split}_evaluator'].ann_file).read_text())
    content.update(images=content['images'][:2], annotations=[])
    with torch.no_grad():
        samples = model.test_step(first_images(cfg, split))
    for sample in samples:
        found = sample.pred_instances[::2]
        for row, (left, top, right, bottom) in enumerate(found.bboxes.tolist()):
            box = dict(bbox=[left, top, right - left, bottom - top], area=99, iscrowd=0)
            if 'masks' in found:
                (mask,) = encode_mask_results(found.masks[row : row + 1].numpy())
                box['segmentation'] = dict(mask, counts=mask['counts'].decode())
            box.update(image_id=sample.img_id, category_id=int(found.labels[row]) + 1)
            if min(box['bbox'][2:]) >= 1 and max(left, top) < 128:  # or the data set drops it
                content['annotations'].append(dict(box, id=len(content['annotations']) + 1))
    path.write_text(json.dumps(content))
    cfg[f'{split}_evaluator'].ann_file = cfg[f'{split}_dataloader'].dataset.ann_file = str(path)


@pytest.mark.parametrize('name, retrofitted', [('atss', False), ('rtmdet', True), ('mask', True)])
def test_the_printed_lines_give_their_box_and_mask_ap_in_any_family(
    name, retrofitted, scenes, tmp_path, capsys
):
    cfg = small_config(name, scenes)
    model, *files = write_stock(cfg, tmp_path)
    for split in ('val', 'test'):
        label_by_its_detections(model, cfg, split, tmp_path / f'{split}.json')
    cfg.dump(files[0])
    if retrofitted:
        run('retrofit', [*files, '--work-dir', str(tmp_path), '--iters', '2'])
        assert ('Mask AP' in capsys.readouterr().out) == (name == 'mask')
        files = [str(tmp_path / 'idnet.py'), str(tmp_path / 'idnet.pth')]
    results, printed = compare(*files, tmp_path / 'out'), capsys.readouterr().out
    assert ('IDPP' in results['methods']) == retrofitted
    for method in ('Soft-NMS', 'LDPP', 'IDPP')[: 2 + retrofitted]:
        line, row = printed.split(f'# {method}\n')[1].splitlines()[0], results['methods'][method]
        (tmp_path / 'pasted.py').write_text(f'_base_ = {results["base"]!r}\n{line}')
        pasted = Config.fromfile(tmp_path / 'pasted.py')
        pasted.work_dir = str(tmp_path / 'test')
        stock_figures = evaluate(pasted, files[1])
        assert row['mAP'] == pytest.approx(stock_figures['coco/bbox_mAP'], abs=1e-3)
        assert row.get('mask_mAP') == pytest.approx(stock_figures.get('coco/segm_mAP'), abs=1e-3)
        assert row['mAP'] > 0.05 and row.get('mask_mAP', 1) > 0.05


def test_one_split_is_divided_and_said_so(cfg):
    cfg.test_dataloader = cfg.val_dataloader
    tuning, reported, note = tuning_and_report_splits(cfg)
    assert sorted(tuning.indices + reported.indices) == list(range(6)) and len(tuning.indices) == 3
    assert 'divided' in note


def test_names_stay_text_in_a_self_contained_page(trained, scenes, tmp_path, monkeypatch):
    cfg, hostile = Config.fromfile(trained[0]), '<b id=x>"&'
    shutil.copytree(scenes, tmp_path / 'data')
    for split in ('val', 'test'):
        path = tmp_path / f'data/{split}.json'
        path.write_text(
            path.read_text()
            .replace('"striped"', json.dumps(hostile))
            .replace(f'{split}_0', f'<i {split}>0')
        )
        for image in (tmp_path / 'data/images').glob(f'{split}_*'):
            image.rename(image.with_name(image.name.replace(f'{split}_0', f'<i {split}>0')))
        dataset = cfg[f'{split}_dataloader'].dataset
        dataset.update(
            data_root=str(tmp_path / 'data'),
            metainfo=dict(classes=(hostile, 'chequered', 'dotted')),
        )
    monkeypatch.setattr(report, 'only_found_by', lambda *_: [(0, 1), (0, 2), (2, 0)])
    torch.save(read_checkpoint(trained[1])['state_dict'], tmp_path / 'nameless.pth')
    run_comparison(cfg, str(tmp_path / 'nameless.pth'), tmp_path / 'out')

    tags, texts, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / 'out/report.html').read_text('utf-8'))
    assert hostile in texts and '<i test>00001.png' in texts and '<i test>00003.png' in texts
    assert not any(
        tag in ('i', 'script', 'link') or fields.get('id') == 'x' for tag, fields in tags
    )
    links = [fields['href'] for _, fields in tags if 'href' in fields]
    assert len(links) == 8 and all(link.startswith(('data:', '#')) for link in links)


def test_a_rival_with_fewer_proposals_is_what_its_line_gives(stock, tmp_path):
    cfg = read_config(stock[0], dict(work_dir=str(tmp_path)))
    model, split = load_model(cfg.model, stock[1], list(CLASSES)), Split.of(cfg, 'test')
    assert {setting.proposals for setting in baseline_settings(model)} == {None, 75}
    settings = [Setting('NMS', model.head.settings.stock, count) for count in (4, None)]
    few, every = (
        CocoAP(split.truths, 3)(r.detections)['mAP'] for r in sweep(model, split, settings)
    )
    (tmp_path / 'pasted.py').write_text(f'_base_ = {stock[0]!r}\n{line_for(cfg, settings[0])}')
    pasted = read_config(tmp_path / 'pasted.py', dict(work_dir=str(tmp_path)))
    assert evaluate(pasted, stock[1])['coco/bbox_mAP'] == pytest.approx(few, abs=1e-3)
    assert 0 < few < every - 0.01


def test_overlapped_objects_and_counts_are_measured_fairly(trained, tmp_path):
    results, split, runs = run_comparison(read_config(trained[0]), trained[1], tmp_path)
    tuning = Split.of(read_config(trained[0]), 'val')
    model = load_model(read_config(trained[0]).model, trained[1], list(CLASSES))
    tuned = sweep(model, tuning, [run.setting for run in runs.values()])

    def miscounts(run, split, threshold):
        pairs = zip(run.detections, split.truths)
        return np.array([(found.scores >= threshold).sum() - len(t) for found, t in pairs])

    def cost(run, threshold):
        return sum(miscounts(run, tuning, threshold) ** 2 / [len(t) + 1 for t in tuning.truths])

    for (method, row), on_val in zip(results['methods'].items(), tuned):
        scores = np.concatenate([found.scores for found in on_val.detections])
        least = min(cost(on_val, threshold) for threshold in scores)
        assert cost(on_val, row['count_threshold']) == pytest.approx(least)
        errors = miscounts(runs[method], split, row['count_threshold'])
        assert (row['count_error'], row['count_bias']) == (abs(errors).mean(), errors.mean())
        outcomes = Outcomes(runs[method].detections, split.truths)
        allowed = [
            threshold
            for threshold in outcomes.scores
            if outcomes.at(threshold)['precision'] >= results['equal_precision']
        ]
        found = (outcomes.found_at >= min(allowed, default=2)) & (outcomes.overlap > 0.5)
        assert row['heavily_overlapped']['found'] == found.sum()
    assert results['methods']['Soft-NMS']['heavily_overlapped']['found'] > 0
