import csv
import json
import shutil

import cv2
import mmcv
import numpy as np
import pytest
import torch
from mmdet.apis import inference_detector, init_detector
from mmengine.config import Config
from pycocotools.coco import COCO
from small_zoo import small_config, write_stock

from mmdet_idnet.checkpoints import read_checkpoint
from mmdet_idnet.cli import run
from mmdet_idnet.datasets.batches import Batching
from mmdet_idnet.datasets.scenes import CLASSES


def predict(model, source, out, *flags):
    run('predict', [*model, str(source), '--out', str(out), *flags])
    return outputs(out)


def outputs(out):
    with (out / 'counts.csv').open(encoding='utf-8-sig', newline='') as file:
        return COCO(str(out / 'detections.json')), list(csv.reader(file))


@pytest.fixture
def folder(scenes, tmp_path):
    (tmp_path / 'in/deeper').mkdir(parents=True)
    for number, name in enumerate(['a.png', 'deeper/B.PNG', 'é.png'], 1):
        shutil.copy(scenes / f'images/val_0000{number}.png', tmp_path / 'in' / name)
    return tmp_path / 'in'


@pytest.mark.parametrize('batch_size', ['1', '2'])
def test_a_folder_gives_what_the_model_detects_counted_at_its_threshold(
    trained, folder, tmp_path, batch_size, capsys
):
    for other in ('notes.txt', '._a.png'):
        (folder / other).write_text('not an image')
    cv2.imwrite(str(folder / 'b.bmp'), cv2.imread(str(folder / 'a.png'))[:90])
    coco, (heading, *rows) = predict(trained, folder, tmp_path / 'out', '--batch-size', batch_size)
    assert 'passed over 2 other files' in capsys.readouterr().out
    assert heading == ['image', *CLASSES, 'total']
    assert [row[0] for row in rows] == ['a.png', 'b.bmp', 'deeper/B.PNG', 'é.png']

    model = init_detector(*trained, device='cpu', palette='random')
    threshold = model.head.count_threshold
    for image, row in zip(coco.dataset['images'], rows):
        expected = inference_detector(model, str(folder / image['file_name'])).pred_instances
        boxes, scores = (
            torch.tensor([box[key] for box in coco.imgToAnns[image['id']]])
            for key in ('bbox', 'score')
        )
        boxes[:, 2:] += boxes[:, :2]
        torch.testing.assert_close(boxes[:5], expected.bboxes[:5], atol=0.02, rtol=0)
        torch.testing.assert_close(scores, expected.scores, atol=1e-3, rtol=0)
        counts = torch.bincount(expected.labels[scores >= threshold], minlength=3).tolist()
        assert list(map(int, row[1:])) == [*counts, sum(counts)]
    assert sum(int(row[-1]) for row in rows) > 0
    drawn = cv2.imread(str(tmp_path / 'out/pictures/a.png'))
    assert 0 < (drawn != cv2.imread(str(folder / 'a.png'))).mean() < 0.9


def test_the_saved_threshold_counts_the_validation_images_best(trained, scenes, tmp_path):
    (tmp_path / 'val').mkdir()
    for path in scenes.glob('images/val_*'):
        shutil.copy(path, tmp_path / 'val')
    coco, _ = predict(trained, tmp_path / 'val', tmp_path / 'out', '--no-pictures')
    truth = COCO(str(scenes / 'val.json')).imgToAnns

    def error(threshold):
        counts = {n: sum(box['score'] >= threshold for box in coco.imgToAnns[n]) for n in truth}
        return sum((counts[n] - len(boxes)) ** 2 / (len(boxes) + 1) for n, boxes in truth.items())

    best = min(error(box['score']) for box in coco.anns.values())
    for rounding in (-1e-5, 1e-5):  # as of another runtime
        assert error(coco.dataset['info']['count_threshold'] + rounding) == pytest.approx(best)
    assert not (tmp_path / 'out/pictures').exists()


def test_an_unreadable_image_is_named_and_the_rest_are_done(stock, folder, tmp_path, capsys):
    (folder / 'cut.png').write_bytes((folder / 'a.png').read_bytes()[:200])
    (folder / 'empty.jpg').touch()
    with pytest.raises(SystemExit, match='2 of the images could not be read'):
        predict(stock, folder, tmp_path / 'out')
    printed = capsys.readouterr().out
    assert 'cut.png' in printed and 'empty.jpg' in printed and 'from 0.300 up' in printed
    assert len(outputs(tmp_path / 'out')[0].imgs) == 3


def test_a_video_is_counted_frame_by_frame_and_drawn(trained, folder, tmp_path):
    path, pixels = str(tmp_path / 'clip.avi'), cv2.imread(str(folder / 'a.png'))
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*'MJPG'), 4, (128, 128))
    for frame in (pixels, pixels, 0 * pixels):
        writer.write(frame)
    writer.release()
    _, (heading, *rows) = predict(trained, path, tmp_path / 'out', '--score-thr', '0.1')
    assert heading[:2] == ['frame', 'seconds'] and [row[1] for row in rows] == [
        '0.0',
        '0.25',
        '0.5',
    ]
    (tmp_path / 'frames').mkdir()
    for number, frame in enumerate(mmcv.VideoReader(path)):
        cv2.imwrite(str(tmp_path / f'frames/{number}.png'), frame)
    _, (_, *stills) = predict(trained, tmp_path / 'frames', tmp_path / 'b', '--score-thr', '0.1')
    assert [row[2:] for row in rows] == [row[1:] for row in stills] and int(rows[0][-1]) > 0
    drawn = cv2.VideoCapture(str(tmp_path / 'out/video.mp4'))
    assert (drawn.get(cv2.CAP_PROP_FRAME_COUNT), drawn.get(cv2.CAP_PROP_FPS)) == (3, 4)


def test_masks_are_run_lengths_of_the_original_image(scenes, folder, tmp_path):
    model, *files = write_stock(small_config('mask', scenes), tmp_path)
    coco, _ = predict(files, folder / 'a.png', tmp_path / 'out')
    model.cfg = Config.fromfile(files[0])
    expected = inference_detector(model, str(folder / 'a.png')).pred_instances.masks
    assert expected.any()
    assert np.array_equal([coco.annToMask(box) for box in coco.anns.values()], expected)


def test_names_stay_text(stock, folder, tmp_path):
    names, content = ('=1+1', r'$\nope$', 'a,"b"'), read_checkpoint(stock[1])
    torch.save(dict(content, meta=dict(dataset_meta=dict(classes=names))), tmp_path / 'named.pth')
    cfg = Config.fromfile(stock[0])
    cfg.test_dataloader.dataset.update(metainfo=None, data_root='gone')
    cfg.dump(tmp_path / 'named.py')
    (folder / 'a.png').rename(folder / '@a.png')
    model = [str(tmp_path / 'named.py'), str(tmp_path / 'named.pth')]
    coco, rows = predict(model, folder, tmp_path / 'out', '--score-thr', '0')
    assert rows[0][1:4] == ["'=1+1", *names[1:]] and rows[1][0] == "'@a.png"
    assert tuple(category['name'] for category in coco.cats.values()) == names


def test_results_are_replaced_only_when_told_and_never_read_as_input(stock, folder):
    before = predict(stock, folder, folder)[1]
    with pytest.raises(SystemExit, match='--overwrite'):
        predict(stock, folder, folder)
    with pytest.raises(SystemExit, match='would be overwritten'):
        predict(stock, folder / 'pictures', folder, '--overwrite')
    assert predict(stock, folder, folder, '--overwrite')[1] == before


@pytest.mark.parametrize(
    'name, reason',
    [
        ('gone', 'no such file'),
        ('a.mp4', 'as a video'),
        ('a.jpg', 'as an image'),
        ('.', 'no images'),
    ],
)
def test_a_source_that_holds_nothing_is_an_error(stock, tmp_path, name, reason):
    if name.startswith('a.'):
        (tmp_path / name).write_text('text')
    with pytest.raises(SystemExit, match=reason):
        predict(stock, tmp_path / name, tmp_path / 'out')
    assert not (tmp_path / 'out/detections.json').exists()


def test_a_stock_checkpoint_under_our_config_is_refused(trained, stock, folder, tmp_path):
    with pytest.raises(SystemExit, match='has no trained RIN'):
        predict([trained[0], stock[1]], folder, tmp_path / 'out')


def test_workers_keep_the_order_and_stay_a_bounded_way_ahead():
    drawn = []
    items = (drawn.append(number) or number for number in range(100))
    for number, loaded in enumerate(Batching(2, 3).loaded(json.dumps, items)):
        assert loaded == str(number) and len(drawn) <= number + 7
    assert number == 99
