import json
import shutil

import cv2
import formats
import numpy as np
import pytest
from mmengine.config import Config
from mmengine.fileio import LocalBackend, register_backend

from mmdet_idnet import InputError
from mmdet_idnet.datasets.checks import build_dataset, check_dataset, fingerprint
from mmdet_idnet.evaluation.splits import Split, tuning_and_report_splits


def coco_config(root, content=None, classes=('cat', 'dog'), name='a.json', **settings):
    formats.write_images(root / 'images')
    formats.write_json(root / name, content or formats.coco())
    config = dict(type='CocoDataset', data_root=str(root), ann_file=name)
    config.update(data_prefix=dict(img='images'), metainfo=dict(classes=classes))
    return config | dict(pipeline=[dict(type='LoadImageFromFile')]) | settings


def voc_config(root, classes=('cat', 'dog'), **settings):
    config = dict(type='XMLDataset', ann_file=str(formats.write_voc(root)), **settings)
    return dict(config, data_prefix=dict(sub_data_root=str(root)), metainfo=dict(classes=classes))


def check(config, training=False):
    return check_dataset(build_dataset(config), training)


def test_joined_data_sets_must_share_their_classes(tmp_path):
    first = coco_config(tmp_path)
    other = coco_config(tmp_path, formats.coco(('dog', 'cat')), ('dog', 'cat'), 'b.json')
    assert check(dict(type='ConcatDataset', datasets=[first, first]), True) == ['cat', 'dog']
    with pytest.raises(InputError, match='a.json.*b.json'):
        check(dict(type='ConcatDataset', datasets=[first, other]))


@pytest.mark.parametrize('info', [{}, dict(categories=['pets'])])
def test_another_order_than_the_files_is_refused(tmp_path, info):
    with pytest.raises(InputError, match=r"lists the classes as \['cat', 'dog'\]"):
        check(coco_config(tmp_path, dict(formats.coco(), info=info), ('dog', 'cat')))


def test_the_boxes_of_a_coco_file_are_not_parsed_again(tmp_path):
    dataset = build_dataset(coco_config(tmp_path))
    (tmp_path / 'a.json').write_text(json.dumps(formats.coco()).replace('"bbox"', 'broken'))
    assert check_dataset(dataset) == ['cat', 'dog']


@pytest.mark.parametrize('name', ['Dog', 'dog '])
def test_stock_data_sets_may_not_drop_a_class_for_its_spelling(tmp_path, name):
    content = formats.coco()
    content['categories'].append(dict(id=9, name=name))
    content['annotations'][-1]['category_id'] = 9
    with pytest.raises(InputError, match=f"1 boxes of '{name}'.*AnnotationDataset"):
        check(coco_config(tmp_path, content))
    assert len(check(coco_config(tmp_path, content, ('cat', 'dog', name)))) == 3

    config = voc_config(tmp_path, filter_cfg=dict(filter_empty_gt=True))
    xml = tmp_path / 'Annotations/c.xml'  # its image is then filtered out
    xml.write_text(xml.read_text().replace('dog', name))
    with pytest.raises(InputError, match=f"2 boxes of '{name}'.*AnnotationDataset"):
        check(config)


def test_the_stock_crowdhuman_set_may_not_drop_a_person(tmp_path):
    formats.write_images(tmp_path)
    path = formats.write_odgt(tmp_path / 'val.odgt')
    path.write_text(path.read_text().replace('person', 'Person', 1))
    config = dict(type='CrowdHumanDataset', data_root=str(tmp_path), ann_file='val.odgt')
    with pytest.raises(InputError, match="1 boxes of 'Person'"):
        check(dict(config, data_prefix=dict(img='')))


@pytest.mark.parametrize('make', [coco_config, voc_config])
def test_boxes_of_other_classes_are_counted(tmp_path, make):
    config = make(tmp_path, classes=('cat',))
    with formats.logged() as lines:
        check(config)
    assert len(lines) == 1 and "3 of 'dog'" in lines[0]


@pytest.mark.parametrize('settings', [{}, dict(filter_cfg=dict(filter_empty_gt=True))])
def test_training_needs_boxes(tmp_path, settings):
    content = dict(formats.coco(), annotations=[])
    assert check(coco_config(tmp_path, content))
    with pytest.raises(InputError, match='a.json: .*no box'):
        check(coco_config(tmp_path, content, **settings), training=True)


def test_an_empty_a_missing_and_a_broken_image_are_named(tmp_path):
    dataset, image = build_dataset(coco_config(tmp_path)), tmp_path / 'images/b.jpg'
    image.write_bytes(b'not a picture')
    with pytest.raises(InputError, match='b.jpg cannot be read'):
        Split('val', dataset, [1]).sample(0)
    image.write_bytes(b'')
    with pytest.raises(InputError, match='empty.*b.jpg'):
        check_dataset(dataset)
    image.unlink()
    with pytest.raises(InputError, match='missing.*b.jpg'):
        check_dataset(dataset)


def test_the_fingerprint_follows_the_data_and_not_its_folder(tmp_path):
    config = coco_config(tmp_path / 'old')
    first = fingerprint(build_dataset(config))
    config['data_root'] = str(shutil.move(tmp_path / 'old', tmp_path / 'new'))
    assert fingerprint(build_dataset(config)) == first
    seen = {first}
    for change in (dict(bbox=[11, 10, 50, 40]), dict(category_id=2), dict(iscrowd=1), {}):
        content = formats.coco()
        content['annotations'][0].update(change)
        formats.write_json(tmp_path / 'new/a.json', content)
        if not change:
            (tmp_path / 'new/images/a.jpg').write_bytes(b'another')
        seen.add(fingerprint(build_dataset(config)))
    assert len(seen) == 5


def test_band_files_are_checked_and_shown(tmp_path):
    loader = dict(type='LoadMultiChannelImageFromFiles')
    dataset = build_dataset(coco_config(tmp_path, pipeline=[loader], serialize_data=False))
    bands = [str(tmp_path / f'{band}.png') for band in range(4)]
    for band, path in enumerate(bands):
        cv2.imwrite(path, np.full((64, 96), 10 * band, np.uint8))
    dataset.data_list[0]['img_path'] = bands
    split = Split('val', dataset, [0, 1])
    assert check_dataset(dataset) and fingerprint(dataset) and len(set(split.paths)) == 2
    assert split.image(0).shape == (64, 96, 3) and split.image(0)[0, 0].tolist() == [0, 10, 20]


def test_each_joined_set_shows_its_images_through_its_own_loader(tmp_path):
    content = formats.coco()
    content['images'][0]['file_name'] = 'deep.png'
    pipeline = [
        dict(type='LoadImageFromFile', color_type='unchanged'),
        dict(type='Resize', scale=(8, 8)),
    ]
    parts = [
        coco_config(tmp_path),
        coco_config(tmp_path, content, name='b.json', pipeline=pipeline),
    ]
    cv2.imwrite(str(tmp_path / 'images/deep.png'), np.array([[1000, 1200, 2000]], np.uint16))
    split = Split('val', build_dataset(dict(type='ConcatDataset', datasets=parts)), [0, 4])
    assert np.array_equal(split.image(0), cv2.imread(str(tmp_path / 'images/a.jpg')))
    assert split.image(1).tolist() == [[[0] * 3, [51] * 3, [255] * 3]]


def test_an_image_is_shown_through_the_backend_that_its_loader_names(tmp_path):
    @register_backend('reversed', force=True)
    class Reversed(LocalBackend):
        def get(self, filepath):
            return super().get(filepath)[::-1]

    loader = dict(type='LoadImageFromFile', backend_args=dict(backend='reversed'))
    config, path = coco_config(tmp_path, pipeline=[loader]), tmp_path / 'images/a.jpg'
    expected = cv2.imread(str(path))
    path.write_bytes(path.read_bytes()[::-1])
    assert np.array_equal(Split('val', build_dataset(config), [0]).image(0), expected)


def test_one_file_spelt_two_ways_is_one_image(tmp_path):
    val = coco_config(tmp_path)
    (tmp_path / 'link').symlink_to(tmp_path / 'images')
    test = dict(val, data_prefix=dict(img='images/../link'))
    cfg = Config(dict(val_dataloader=dict(dataset=val), test_dataloader=dict(dataset=test)))
    tuning, report, _ = tuning_and_report_splits(cfg)
    assert sorted(tuning.indices + report.indices) == [0, 1, 2, 3]
