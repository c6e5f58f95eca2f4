"""Reads COCO JSON, Pascal VOC and CrowdHuman files, as labelling tools really write them."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ..errors import InputError
from ..matching import ANY_CLASS
from .annotations import Annotations, Image

_MALFORMED = (
    KeyError,
    ValueError,
    TypeError,
    AttributeError,
    OverflowError,
    ElementTree.ParseError,
)


def read_annotations(path: str | Path) -> Annotations:
    """A COCO `.json`, an `.odgt`, a VOC split such as ImageSets/Main/test.txt or an XML folder."""
    path = Path(path)
    if not path.exists():
        raise InputError(f'{path}: no such file or folder')
    readers = {'.json': _read_coco, '.odgt': _read_odgt, '.txt': _read_voc_split}
    reader = _read_voc_folder if path.is_dir() else readers.get(path.suffix.lower())
    if reader is None:
        raise InputError(f'{path}: expected a .json, .odgt or .txt file, or a folder of XML files')
    annotations = reader(path)
    if not annotations.images:
        raise InputError(f'{path}: it lists no images')
    return annotations


@contextlib.contextmanager
def _blame(path: Path, record: Callable[[], str] = lambda: '') -> Iterator[None]:
    """Turn whatever a malformed record raises into one line that names it."""
    try:
        yield
    except _MALFORMED as error:
        cause = f'{error} is missing' if isinstance(error, KeyError) else str(error)
        raise InputError(': '.join(filter(None, [str(path), record(), cause]))) from error


def id_key(value: Any) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _flag(value: Any) -> bool:
    if not value:
        return False
    flags = {'0': False, 'false': False, 'unspecified': False, '': False, '1': True, 'true': True}
    text = id_key(value).strip().lower()
    if text not in flags:
        raise InputError(f'{value!r} is not a flag: expected 0 or 1')
    return flags[text]


def _size(value: Any) -> int | None:
    return int(float(value or 0)) or None


def _corners(box: Any) -> tuple[float, float, float, float]:
    if not isinstance(box, list) or len(box) != 4 or None in box:
        raise InputError(f'a box must be [x, y, width, height], not {box!r:.60}')
    x, y, width, height = map(float, box)
    return x, y, x + width, y + height


def _label(classes: list[str], name: str) -> int:
    if name not in classes:
        classes.append(name)
    return classes.index(name)


def _read_coco(path: Path) -> Annotations:
    result = Annotations(path, 'coco')
    with _blame(path):
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise InputError('expected a COCO object with images, annotations and categories')
        lists = {key: content[key] for key in ('categories', 'images', 'annotations')}
        for key, value in lists.items():
            if not isinstance(value, list):
                raise InputError(f'{key!r} must be a list')

    def where() -> str:
        known = isinstance(record, dict) and 'id' in record
        return f'{section}[{index}]' + (f' (id {record["id"]!r})' if known else '')

    labels: dict[str, int] = {}
    images: dict[str, int] = {}
    with _blame(path, where):
        section = 'categories'
        for index, record in enumerate(lists[section]):  # noqa: B007
            if record['name'] in (None, ''):
                raise InputError('the name is empty')
            label = _label(result.classes, str(record['name']))  # a repeated name is one class
            if labels.setdefault(id_key(record['id']), label) != label:
                raise InputError('another category has the same id')
        section = 'images'
        for index, record in enumerate(lists[section]):
            key = id_key(record['id'])
            if images.setdefault(key, index) != index:
                raise InputError('another image has the same id')
            name = record['file_name'].replace('\\', '/')
            size = _size(record.get('width')), _size(record.get('height'))
            result.images.append(Image(key, name, *size))
        section = 'annotations'
        for index, record in enumerate(lists[section]):  # noqa: B007
            image, category = id_key(record['image_id']), id_key(record['category_id'])
            if image not in images:
                raise InputError(f'image_id {image} is not among the images')
            if category not in labels:
                raise InputError(f'category_id {category} is not among the categories')
            result.add(
                images[image],
                labels[category],
                _corners(record['bbox']),
                _flag(record.get('iscrowd')) or _flag(record.get('ignore')),
                _flag(record.get('difficult')),
                float(record.get('area') or 0),
            )
    return result


def _lines(path: Path) -> list[tuple[int, str]]:
    with _blame(path):
        lines = path.read_text(encoding='utf-8-sig').split('\n')
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]


def _read_odgt(path: Path) -> Annotations:
    result, seen = Annotations(path, 'odgt', ['person']), set()
    lines = _lines(path)
    with _blame(path, lambda: f'line {number}'):
        for index, (number, line) in enumerate(lines):  # noqa: B007
            record = json.loads(line)
            if record['ID'] in seen:
                raise InputError(f'the ID {record["ID"]!r} is repeated')
            seen.add(record['ID'])
            size = _size(record.get('width')), _size(record.get('height'))
            result.images.append(Image(id_key(record['ID']), f'{record["ID"]}.jpg', *size))
            result.source.append(line)
            for box in record['gtboxes']:
                ignored = box['tag'] != 'person' or _flag((box.get('extra') or {}).get('ignore'))
                result.add(index, ANY_CLASS if ignored else 0, _corners(box['fbox']), ignored)
    return result


def _read_voc_split(path: Path) -> Annotations:
    folder = path.absolute().parent.parent.parent / 'Annotations'
    files: dict[str, Path] = {}
    for number, name in _lines(path):
        if name in files:
            raise InputError(f'{path}: line {number}: {name!r} is repeated')
        files[name] = folder / f'{name}.xml'
        if not files[name].is_file():
            raise InputError(f'{path}: line {number}: there is no {files[name]}')
    return _read_voc(path, files)


def _read_voc_folder(path: Path) -> Annotations:
    files = [file for file in sorted(path.iterdir()) if file.suffix.lower() == '.xml']
    files = [file for file in files if not file.name.startswith('._')]  # macOS's shadow files
    if not files:
        raise InputError(f'{path}: the folder holds no XML files')
    return _read_voc(path, {file.stem: file for file in files})


def _text(element: ElementTree.Element, tag: str) -> str:
    text = (element.findtext(tag) or '').strip()
    if not text:
        raise KeyError(tag)
    return text


def _read_voc(path: Path, files: dict[str, Path]) -> Annotations:
    result = Annotations(path, 'voc', source=list(files.values()))
    for index, (name, file) in enumerate(files.items()):
        with _blame(file):
            root = ElementTree.parse(file).getroot()
            if root.tag != 'annotation':
                raise InputError(f'expected <annotation>, as in Pascal VOC, not <{root.tag}>')
            # Files get renamed after labelling, so only the ending of <filename> is trusted.
            ending = Path((root.findtext('filename') or '').strip()).suffix
            ending = ending if ending[1:].isalpha() else '.jpg'
            size = _size(root.findtext('size/width')), _size(root.findtext('size/height'))
            result.images.append(Image(name, name + ending, *size))
        for number, box in enumerate(root.findall('object'), 1):
            with _blame(file, lambda: f'object {number}'):  # noqa: B023
                # VOC counts pixels from 1. MMDetection subtracts that, and so do we.
                tags = ('xmin', 'ymin', 'xmax', 'ymax')
                x1, y1, x2, y2 = (float(_text(box, f'bndbox/{tag}')) - 1 for tag in tags)
                label = _label(result.classes, _text(box, 'name'))
                difficult = _flag(box.findtext('difficult'))
                result.add(index, label, (x1, y1, x2, y2), difficult=difficult)
    return result
