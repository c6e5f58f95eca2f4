import copy
import io
import json

import formats
import numpy as np
import pytest
import torch
from mmdet.datasets import CocoDataset
from mmdet.evaluation import CocoMetric
from tiny import tool

from mmdet_idnet.cli import run
from mmdet_idnet.datasets import AnnotationDataset
from mmdet_idnet.datasets.readers import read_annotations
from mmdet_idnet.datasets.scenes import write_scenes
from mmdet_idnet.evaluation.crowding import Pairs, lost_to_nms, overlapping_pairs, worst_overlap


@pytest.fixture
def crowd_set(capsys):
    def last_lines(*arguments):
        capsys.readouterr()
        run('crowd-set', map(str, arguments))
        return capsys.readouterr().out.splitlines()[-2:]

    return last_lines


def stock_ap_of_the_truth(path):
    classes = [entry['name'] for entry in json.loads(path.read_text())['categories']]
    dataset = CocoDataset(
        ann_file=str(path), metainfo=dict(classes=classes), data_prefix=dict(img='')
    )
    metric = CocoMetric(str(path))
    metric.dataset_meta = dataset.metainfo
    for record in map(dataset.get_data_info, range(len(dataset))):
        boxes, labels = (
            torch.tensor([box[k] for box in record['instances']]) for k in ('bbox', 'bbox_label')
        )
        found = dict(bboxes=boxes, labels=labels, scores=torch.ones(len(labels)))
        metric.process(
            {}, [dict(img_id=record['img_id'], ori_shape=(64, 96), pred_instances=found)]
        )
    return metric.evaluate(len(dataset))['coco/bbox_mAP']


@pytest.mark.parametrize(
    'options, names',
    [([], 'a'), (['--any-class'], 'ab'), (['--difficult'], 'ac'), (['--iou-thr', 0.66], 'a')],
)
def test_the_options_choose_the_images(tmp_path, crowd_set, options, names):
    split = formats.write_voc(tmp_path)
    for source in (split, tmp_path / 'Annotations'):
        assert (
            crowd_set(source, tmp_path / 'out.txt', *options)[1]
            == f'{len(names)} of 4 images are crowded'
        )
        assert (tmp_path / 'out.txt').read_text().split() == list(names)
    crowd_set(split, tmp_path / 'out.json', *options)
    assert stock_ap_of_the_truth(tmp_path / 'out.json') == 1


def test_an_odgt_gives_its_own_lines_or_coco(tmp_path, crowd_set):
    source = formats.write_odgt(tmp_path / 'in.odgt')
    assert crowd_set(source, tmp_path / 'out.odgt', '--any-class')[1] == '1 of 3 images are crowded'
    assert (tmp_path / 'out.odgt').read_text().splitlines() == source.read_text().splitlines()[:1]
    crowd_set(source, tmp_path / 'out.json')
    assert stock_ap_of_the_truth(tmp_path / 'out.json') == 1


def renumbered(change):
    def edit(content):
        for records in (content['images'], content['annotations'], content['categories']):
            for record in records:
                record.update({k: change(v) for k, v in record.items() if k.endswith('id')})

    return edit


def each_box(edit):
    return lambda content: [edit(record) for record in content['annotations']]


QUIRKS = {
    'ids from 0': renumbered(lambda n: n - 1),
    'falling ids': renumbered(lambda n: 90 - n),
    'ids as digits': renumbered(str),
    'ids as words': renumbered(lambda n: f'id-{n}'),
    'mixed id types': each_box(lambda box: box.update(image_id=float(box['image_id']))),
    'repeated box ids': each_box(lambda box: box.update(id=7)),
    'no area': each_box(lambda box: box.pop('area')),
    'ignore for iscrowd': each_box(lambda box: box.update(ignore=bool(box.pop('iscrowd')))),
    'flags as text': each_box(lambda box: box.update(iscrowd=str(box['iscrowd']))),
    'floats': each_box(lambda box: box.update(bbox=[v + 0.3 for v in box['bbox']])),
    'no info': lambda content: content.pop('info'),
    'repeated category': lambda content: content['categories'].insert(0, dict(id=0, name='dog')),
    'unused category': lambda content: content['categories'].insert(0, dict(id=0, name='pets')),
    'empty box': lambda c: c['annotations'].append(
        dict(c['annotations'][0], id=99, bbox=[5, 5, 0, 0])
    ),
}


@pytest.mark.parametrize('quirk', QUIRKS)
def test_a_quirky_export_gives_a_set_on_which_the_truth_scores_100(tmp_path, crowd_set, quirk):
    content = formats.coco()
    QUIRKS[quirk](content)
    (tmp_path / 'in.json').write_text(json.dumps(content), encoding='utf-8-sig')
    last = crowd_set(tmp_path / 'in.json', tmp_path / 'out.json', '--any-class')[1]
    assert last == '2 of 4 images are crowded'
    assert stock_ap_of_the_truth(tmp_path / 'out.json') == 1
    dataset = AnnotationDataset(
        ann_file=str(tmp_path / 'in.json'), metainfo=dict(classes=('dog', 'cat'))
    )
    assert [box['bbox_label'] for box in dataset.get_data_info(1)['instances']] == [1, 0]


@pytest.mark.parametrize(
    'change, cause',
    [
        (dict(bbox=[1, 2, 3]), 'a box must be'),
        (dict(bbox=[1, 2, -3, 4]), 'negative width'),
        (dict(bbox=[1, 2, float('nan'), 4]), 'not a finite number'),
        (dict(image_id=77), 'image_id 77 is not among the images'),
        (dict(category_id=77), 'category_id 77 is not among the categories'),
    ],
)
def test_a_broken_record_is_named_with_its_cause(tmp_path, crowd_set, change, cause):
    content = formats.coco()
    content['annotations'][2].update(change)
    with pytest.raises(SystemExit, match=rf'in.json: annotations\[2\] \(id 3\): .*{cause}'):
        crowd_set(formats.write_json(tmp_path / 'in.json', content), tmp_path / 'out.json')
    assert not (tmp_path / 'out.json').exists()


def test_broken_xml_odgt_and_json_are_named(tmp_path, crowd_set):
    split, xml = formats.write_voc(tmp_path), tmp_path / 'Annotations/b.xml'
    xml.write_text(xml.read_text().replace('<xmax>71</xmax>', ''))
    with pytest.raises(SystemExit, match="b.xml: object 2: 'bndbox/xmax' is missing"):
        crowd_set(split, tmp_path / 'out.txt')
    (tmp_path / 'in.odgt').write_text('{"ID": "a", "gtboxes": []}\n\n{"ID": "b"}')
    with pytest.raises(SystemExit, match="in.odgt: line 3: 'gtboxes' is missing"):
        crowd_set(tmp_path / 'in.odgt', tmp_path / 'out.odgt')
    (tmp_path / 'in.json').write_text('{"images": [')
    done = tool('crowd_set', tmp_path / 'in.json', tmp_path / 'out.json')
    assert done.returncode == 1 and 'Traceback' not in done.stderr
    assert 'in.json: Expecting value: line 1' in done.stderr.splitlines()[-1]


def test_the_input_is_never_overwritten_and_an_empty_set_is_said(tmp_path, crowd_set):
    content = formats.coco()
    source = formats.write_json(tmp_path / 'in.json', copy.deepcopy(content))
    (tmp_path / 'link.json').symlink_to(source)
    with pytest.raises(SystemExit, match='never overwritten'):
        crowd_set(source, tmp_path / 'link.json')
    assert json.loads(source.read_text()) == content
    said, last = crowd_set(source, tmp_path / 'out.json', '--iou-thr', 0.7)
    assert 'crowd set is empty' in said and last == '0 of 4 images are crowded'


def test_another_file_is_replaced_only_when_told_to(tmp_path, crowd_set):
    source, out = formats.write_json(tmp_path / 'in.json', formats.coco()), tmp_path / 'val.json'
    assert crowd_set(source) == ['', '1 of 4 images are crowded']
    assert list(tmp_path.iterdir()) == [source]
    out.write_text('precious')
    with pytest.raises(SystemExit, match='val.json exists.*--overwrite'):
        crowd_set(source, out)
    assert out.read_text() == 'precious'
    crowd_set(source, '--overwrite', out)
    assert crowd_set(source, out)[0] == f'Wrote {out}' and stock_ap_of_the_truth(out) == 1


def test_a_stray_class_shows_in_the_counts(tmp_path, capsys):
    source = formats.write_odgt(tmp_path / 'in.odgt')
    source.write_text(source.read_text().replace('person', 'person.', 1))
    run('crowd-set', [str(source)])
    assert "3 boxes count as objects: 2 of 'person', 1 of 'person.'" in capsys.readouterr().out


def test_a_terminal_that_lacks_a_classs_letters_shows_their_codes(tmp_path, monkeypatch):
    content = formats.coco()
    content['categories'][0]['name'] = '猫'
    terminal = io.TextIOWrapper(io.BytesIO(), 'ascii', write_through=True)
    monkeypatch.setattr('sys.stdout', terminal)
    run('crowd-set', [str(formats.write_json(tmp_path / 'in.json', content))])
    assert rb'\u732b' in terminal.buffer.getvalue()


def test_spellings_of_a_class_crowd_each_other_unless_listed_apart(tmp_path, crowd_set):
    content = formats.coco()
    content['categories'].insert(0, dict(id=9, name='Cat'))
    content['annotations'][0].update(category_id=9, segmentation=[[10, 10, 60, 10, 10, 50]])
    source, out = formats.write_json(tmp_path / 'in.json', content), tmp_path / 'out.json'
    assert crowd_set(source, out)[1] == '1 of 4 images are crowded'
    written = json.loads(out.read_text())
    assert [entry['name'] for entry in written['categories']] == ['cat', 'dog']
    assert written['annotations'][0]['segmentation'] == [[10, 10, 60, 10, 10, 50]]
    assert crowd_set(source, '--classes', 'cat', 'Cat')[1] == '0 of 4 images are crowded'


@pytest.mark.parametrize(
    'edges, lost', [('01', 1), ('01 12', 1), ('01 12 02', 2), ('01 02 03', 1), ('01 12 23 34', 2)]
)
def test_nms_loses_all_but_the_largest_set_without_conflicts(edges, lost):
    first, second = np.array([list(map(int, edge)) for edge in edges.split()]).T
    pairs = Pairs(first, second, np.full(len(first), 0.6))
    assert (lost_to_nms(pairs, 0.5), lost_to_nms(pairs, 0.6)) == (lost, 0)


def test_scenes_are_seeded_and_a_fifth_of_their_objects_overlap_heavily(tmp_path):
    path = write_scenes(tmp_path / 'a', 'train', 120, seed=3)
    boxes = read_annotations(path).boxes()
    assert 0.16 < (worst_overlap(overlapping_pairs(boxes), len(boxes.label)) > 0.5).mean() < 0.25
    write_scenes(tmp_path / 'b', 'train', 2, seed=3)
    first, again = ((tmp_path / name / 'images/train_00002.png').read_bytes() for name in 'ab')
    assert first == again
