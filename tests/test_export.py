import json
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from mmdet.apis import inference_detector, init_detector
from mmengine.structures import InstanceData
from small_zoo import first_images, small_config, write_stock
from tiny import ROOT, random_boxes, save_checkpoint

from mmdet_idnet.cli import run
from mmdet_idnet.dpp import Selector, product_kernel
from mmdet_idnet.export.selector import select
from mmdet_idnet.models.parity import agreement
from mmdet_idnet.workflows.export import run_onnx

pytest.importorskip('mmdeploy', reason='needs the export extra and MMDeploy')
import onnx  # noqa: E402
import onnxruntime  # noqa: E402

from mmdet_idnet.export.onnx_file import trace  # noqa: E402


def export(model, out, *flags):
    run('export', [*model, '--out', str(out), *flags])
    return onnxruntime.InferenceSession(str(out))


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


@pytest.fixture(scope='module')
def exported(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp('export') / 'model.onnx'
    return path, export(trained, path)


def test_the_file_has_standard_operators_and_says_how_to_use_it(exported, trained):
    model = onnx.load(exported[0])
    assert {node.domain for node in nodes(model.graph)} == {''} and not model.functions
    meta = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    head = init_detector(*trained, device='cpu', palette='random').head
    assert meta['classes'] == ['striped', 'chequered', 'dotted']
    assert meta['count_threshold'] == head.count_threshold
    assert meta['preprocessing']['to_rgb'] and meta['preprocessing']['multiple'] == 32


def test_a_batch_of_another_size_gives_each_images_detections(exported, trained, scenes):
    model = init_detector(*trained, device='cpu', palette='random')
    images = [torch.cat([one, one.flip(1)], 2)[:, :96] for one in first_images(model.cfg)['inputs']]
    batch = model.data_preprocessor(dict(inputs=images[:3]))['inputs']
    dets, labels = map(torch.from_numpy, exported[1].run(None, dict(input=batch.numpy())))
    assert (
        dets.shape == (3, 100, 5) and labels.shape == (3, 100) and (dets[..., 4].diff() <= 0).all()
    )
    for image, rows, classes in zip(images, dets, labels):
        expected = inference_detector(model, image.permute(1, 2, 0).numpy()).pred_instances
        found = InstanceData(bboxes=rows[:, :4], scores=rows[:, 4], labels=classes)
        assert len(expected) > 3 and agreement(found[: len(expected)], expected) > 0.95
        assert not rows[len(expected) + 1 :].any()


def test_the_lines_in_the_docs_run_it_with_no_torch(exported, trained, scenes, tmp_path):
    code = re.search(r'```python\n(.*?)```', (ROOT / 'docs/deployment.md').read_text(), re.S)[1]
    image = scenes / 'images/val_00001.png'
    (tmp_path / 'model.onnx').symlink_to(exported[0])
    (tmp_path / 'crowd.jpg').symlink_to(image)
    barred = "import sys; sys.modules['torch'] = sys.modules['mmdet_idnet'] = None\n"
    script = f'{barred}{code}\nprint(boxes.tolist())'
    done = subprocess.run(
        [sys.executable, '-c', script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    model = init_detector(*trained, device='cpu', palette='random')
    expected = inference_detector(model, str(image)).pred_instances
    expected = expected.bboxes[expected.scores >= model.head.count_threshold]
    assert len(expected) and json.loads(done.stdout.splitlines()[-1]) == pytest.approx(
        expected.numpy(), abs=0.05
    )


@pytest.mark.parametrize('name', ['faster', 'rtmdet', 'yolox'])
def test_each_family_with_no_candidates_and_with_thousands(name, scenes, tmp_path, capsys):
    cfg = small_config(name, scenes)
    settings = cfg.model.test_cfg.get('rcnn', cfg.model.test_cfg)
    settings.update(score_thr=0.001, max_candidates=2000, max_per_img=100)
    if name == 'faster':
        cfg.model.test_cfg.rpn.update(nms_pre=1000, max_per_img=1000)
    else:
        settings.nms_pre = 1000
    model, *stock = write_stock(cfg, tmp_path)
    for key, weight in model.state_dict().items():  # boxes of a usual size
        if re.search(r'(rtm_reg|conv_reg)\.\d\.', key):
            weight.mul_(0.2).add_(key.endswith('bias') * 1.5)
    save_checkpoint(model, stock[1])
    export(stock, tmp_path / 'stock.onnx')
    run('retrofit', [*stock, '--work-dir', str(tmp_path), '--iters', '2'])
    files = [str(tmp_path / 'idnet.py'), str(tmp_path / 'idnet.pth')]
    session, model = export(files, tmp_path / 'ours.onnx'), init_detector(*files, 'random', 'cpu')
    assert capsys.readouterr().out.count('are the same in ONNX Runtime and in torch') == 2

    batch = first_images(cfg)
    image = dict(inputs=batch['inputs'][0].repeat(1, 4, 4), data_samples=batch['data_samples'][0])
    image['data_samples'].set_metainfo(dict(img_shape=tuple(image['inputs'].shape[1:])))
    image['inputs'] = image['inputs'] + torch.randn(image['inputs'].shape)  # no ties
    with torch.no_grad():
        data = {key: [value] for key, value in image.items()}
        assert len(model.candidates_of(data)[2][0]) > 1000
        expected = model.test_step(data)[0].pred_instances
    assert agreement(run_onnx(session, model, image), expected, 0.5, 0.02) > 0.85

    # A blank image is all padding, so every box is clipped away. YOLOX does not clip.
    dets, _ = session.run(None, dict(input=np.zeros((1, 3, 64, 64), np.float32)))
    assert np.isfinite(dets).all() and (name == 'yolox' or not dets.any())


class Selecting(torch.nn.Module):
    def __init__(self, selector):
        super().__init__()
        self.selector = selector

    def forward(self, *columns):
        return select(self.selector, columns, 30)


@pytest.mark.parametrize('gamma, across, min_gain', [(1, 0, 0), (3, 0.6, 0), (2, 1, 0.3)])
def test_the_exported_search_makes_the_compiled_ones_picks(gamma, across, min_gain):
    def columns(count):
        shared = torch.randn(count, 8) + 2
        return random_boxes(count, 40), torch.rand(count), torch.randint(3, (count,)), shared

    selector = Selector(product_kernel(across), gamma, min_gain)
    example = dict(zip('abcd', columns(9)))
    graph = trace(Selecting(selector), example, ['picks', 'gains'], dict.fromkeys('abcd', {0: 'n'}))
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    for count in (1, 2, 5, 29, 30, 31, 100, 400):
        given = columns(count)
        picks, gains = session.run(None, {key: x.numpy() for key, x in zip('abcd', given)})
        expected, scores = selector(*given, 30)
        assert picks[gains > 0].tolist() == expected.tolist()
        assert gains[gains > 0] == pytest.approx(scores.numpy(), abs=1e-4)


@pytest.mark.parametrize('name', ['mask', 'cascade', 'retinanet', 'rtmdet-ins', 'sabl'])
def test_other_detectors_are_refused(name, scenes, tmp_path):
    with pytest.raises(SystemExit, match='cannot be exported: only Faster R-CNN, RTMDet and YOLOX'):
        export(write_stock(small_config(name, scenes), tmp_path)[1:], tmp_path / 'a.onnx')
    assert not list(tmp_path.glob('a.*'))


def test_a_file_that_is_there_or_that_differs_from_torch_is_not_written(
    exported, trained, tmp_path, monkeypatch
):
    with pytest.raises(SystemExit, match='--overwrite'):
        export(trained, exported[0])
    monkeypatch.setattr('mmdet_idnet.export.graph.apply_table', lambda _, scores, __: scores / 2)
    with pytest.raises(SystemExit, match='Nothing was written: only'):
        export(trained, tmp_path / 'a.onnx')
    assert not (tmp_path / 'a.onnx').exists()


def test_a_model_of_the_first_release_exports(scenes, tmp_path, capsys):
    stored = [str(ROOT / f'tests/stored/0.1.0/retrofit.{suffix}') for suffix in ('py', 'pth')]
    export(stored, tmp_path / 'a.onnx', '--images', str(scenes / 'images'))
    assert float(re.search(r'([\d.]+)% of the detections', capsys.readouterr().out)[1]) > 98
