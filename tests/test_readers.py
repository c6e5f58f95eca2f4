import json

import formats
import PIL.Image
import pytest
import torch

from mmdet_idnet import InputError
from mmdet_idnet.datasets import AnnotationDataset
from mmdet_idnet.datasets.readers import read_annotations
from mmdet_idnet.evaluation import CrowdMetric


def write_named(folder, kind, names):
    """One image, with a box of each name."""
    boxes = [[20 * n, 0, 10, 10] for n in range(len(names))]
    size = dict(width=96, height=64)
    if kind == 'coco':
        content = dict(
            images=[dict(size, id='a', file_name='a.jpg')],
            categories=[dict(id=n, name=name) for n, name in enumerate(names)],
            annotations=[dict(image_id='a', category_id=n, bbox=b) for n, b in enumerate(boxes)],
        )
        return str(formats.write_json(folder / 'a.json', content))
    if kind == 'odgt':
        tagged = [dict(tag=name, fbox=box) for name, box in zip(names, boxes)]
        return str(formats.write_json(folder / 'a.odgt', dict(size, ID='a', gtboxes=tagged)))
    objects = ''.join(
        f'<object><name>{name}</name><bndbox><xmin>{box[0] + 1}</xmin><ymin>1</ymin>'
        f'<xmax>{box[0] + 11}</xmax><ymax>11</ymax></bndbox></object>'
        for name, box in zip(names, boxes)
    )
    size = '<size><width>96</width><height>64</height></size>'
    (folder / 'a.xml').write_text(f'<annotation>{size}{objects}</annotation>', encoding='utf-8')
    return str(folder)


def labels(path, classes):
    instances = AnnotationDataset(path, dict(classes=classes)).get_data_info(0)['instances']
    return [box['bbox_label'] for box in instances if not box['ignore_flag']]


@pytest.mark.parametrize('kind', ['coco', 'voc', 'odgt'])
def test_spellings_are_one_class_and_other_names_are_counted(tmp_path, kind):
    path = write_named(tmp_path, kind, ['person', 'Person', 'person ', 'cafe\u0301', 'van'])
    with formats.logged() as lines:
        assert labels(path, ('caf\xe9', '\uff30ERSON')) == [1, 1, 1, 0]
    assert len(lines) == 1 and lines[0].endswith(": 1 of 'van'")
    assert labels(path, ('Person', 'person')) == [1, 0, 1]
    with pytest.raises(InputError, match="'person' could be any of"):
        labels(path, ('Person', 'PERSON'))

    metric = CrowdMetric(path)
    metric.dataset_meta = dict(classes=('person',))
    found = dict(
        bboxes=torch.tensor([[0.0, 0, 10, 10]]), scores=torch.ones(1), labels=torch.tensor([0])
    )
    metric.process({}, [dict(img_id='a', ori_shape=(64, 96), pred_instances=found)])
    assert metric.evaluate(1)['bbox/recall'] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    'place, text, encoding',
    [
        ('ImageSets/Main/cat_val.txt', 'a  1\nb -1\nc  0\n', 'utf-8'),
        ('ImageSets/Layout/val.txt', 'a 1\na 2\nb 1\nc 1\n', 'utf-8'),
        ('ImageSets/Layout/../Main/val.txt', 'a\rb\rc', 'utf-8'),
        ('ImageSets/val.txt', 'a\r\nb\r\nc\r\n', 'utf-16'),
        ('val.txt', 'a.jpg\nb.jpg\nc.jpg', 'utf-8-sig'),
    ],
)
def test_a_voc_split_as_people_keep_it(tmp_path, place, text, encoding):
    formats.write_voc(tmp_path)
    (tmp_path / 'ImageSets/Layout').mkdir()
    (tmp_path / place).write_bytes(text.encode(encoding))
    annotations = read_annotations(tmp_path / place)
    assert [image.file_name for image in annotations.images] == ['a.jpg', 'b.jpg', 'c.jpg']
    assert len(annotations.boxes().label) == 6


@pytest.mark.parametrize(
    'stem, line, image',
    [
        ('a.jpg', 'a', 'a.jpg'),
        ('a.PNG', 'a', 'a.PNG'),
        ('a.v2', 'a.v2', 'a.v2.jpg'),
        ('a 1', 'a 1 -1', 'a 1.jpg'),
        ('a 1', 'a 1', 'a 1.jpg'),
        ('a.old', 'a.old', 'a.old.jpg'),
    ],
)
def test_an_xml_file_names_its_image(tmp_path, stem, line, image):
    split, folder = formats.write_voc(tmp_path), tmp_path / 'Annotations'
    (folder / 'a.xml').rename(folder / f'{stem}.xml')
    split.write_text(line)
    assert [read_annotations(path).images[0].file_name for path in (split, folder)] == [image] * 2


@pytest.mark.parametrize('encoding', ['GB2312', 'Shift_JIS', 'Big5', 'UTF-16', 'UTF-8'])
def test_xml_is_read_in_the_encoding_that_it_declares(tmp_path, encoding):
    write_named(tmp_path, 'voc', ['牛'])
    text = (tmp_path / 'a.xml').read_text(encoding='utf-8')
    declaration = f'<?xml version="1.0" encoding="{encoding}"?>'
    (tmp_path / 'a.xml').write_text(declaration + text, encoding=encoding)
    assert read_annotations(tmp_path).classes == ['牛']


def test_a_size_that_the_file_lacks_is_the_upright_images(tmp_path):
    (tmp_path / 'a.odgt').write_text(json.dumps(dict(ID='a')))
    settings = dict(metainfo=dict(classes=('person',)), data_root=str(tmp_path), test_mode=True)
    (tmp_path / 'a.jpg').touch()
    with pytest.raises(InputError, match='a.jpg cannot be read'):
        AnnotationDataset('a.odgt', **settings)
    exif = PIL.Image.Exif()
    exif[0x0112] = 6  # a quarter turn
    PIL.Image.new('RGB', (30, 20)).save(tmp_path / 'a.jpg', exif=exif)
    sample = AnnotationDataset('a.odgt', pipeline=[dict(type='LoadImageFromFile')], **settings)[0]
    assert (sample['height'], sample['width']) == sample['ori_shape'] == (30, 20)
