"""Reads COCO JSON, Pascal VOC and CrowdHuman files, as labelling tools really write them."""

import collections
import contextlib
import io
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import PIL.Image

from ..errors import InputError
from ..matching import ANY_CLASS
from .annotations import Annotations, Category, Image
from .names import name_key

_MALFORMED = (
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    OverflowError,
    ElementTree.ParseError,
)


def read_annotations(path: str | Path, allow_unlabelled: bool = False) -> Annotations:
    """A COCO `.json`, an `.odgt`, a VOC split such as ImageSets/Main/test.txt or an XML folder.

    `allow_unlabelled` takes a file that only lists images, as a test server's does.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f'{path}: no such file or folder')
    if path.is_dir():
        annotations = _read_voc_folder(path)
    elif path.suffix.lower() == '.txt':
        annotations = _read_voc_split(path)
    elif path.suffix.lower() == '.json':
        annotations = _read_coco(path, allow_unlabelled)
    elif path.suffix.lower() == '.odgt':
        annotations = _read_odgt(path, allow_unlabelled)
    else:
        raise InputError(f'{path}: expected a .json, .odgt or .txt file, or a folder of XML files')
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


def _name(value: Any) -> str:
    if value is None or not str(value).strip():
        raise InputError('the class name is empty')
    return str(value)


def _label(classes: list[str], name: str) -> int:
    if name not in classes:
        classes.append(name)
    return classes.index(name)


def _read_coco(path: Path, allow_unlabelled: bool) -> Annotations:
    result = Annotations(path, 'coco')
    with _blame(path):
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise InputError('expected a COCO object with images, annotations and categories')
        if allow_unlabelled and content.get('annotations') is None:
            content['annotations'] = []
        lists = {key: content[key] for key in ('categories', 'images', 'annotations')}
        for key, value in lists.items():
            if not isinstance(value, list):
                raise InputError(f'{key!r} must be a list')

    def where() -> str:
        known = isinstance(record, dict) and 'id' in record
        return f'{section}[{index}]' + (f' (id {record["id"]!r})' if known else '')

    labels: dict[str, int] = {}
    images: dict[str, int] = {}
    uses: collections.Counter = collections.Counter()
    with _blame(path, where):
        section = 'categories'
        for index, record in enumerate(lists[section]):  # noqa: B007
            label = _label(result.classes, _name(record['name']))  # a repeated name is one class
            if labels.setdefault(id_key(record['id']), label) != label:
                raise InputError('another category has the same id')
        section = 'images'
        for index, record in enumerate(lists[section]):
            key = id_key(record['id'])
            if images.setdefault(key, index) != index:
                raise InputError('another image has the same id')
            name = record['file_name'].replace('\\', '/')
            size = _size(record.get('width')), _size(record.get('height'))
            result.images.append(Image(key, name, *size, record['id']))
        section = 'annotations'
        for index, record in enumerate(lists[section]):  # noqa: B007
            image, category = id_key(record['image_id']), id_key(record['category_id'])
            if image not in images:
                raise InputError(f'image_id {image} is not among the images')
            if category not in labels:
                raise InputError(f'category_id {category} is not among the categories')
            uses[category] += 1
            result.add(
                images[image],
                labels[category],
                _corners(record['bbox']),
                _flag(record.get('iscrowd')) or _flag(record.get('ignore')),
                _flag(record.get('difficult')),
                float(record.get('area') or 0),
                record.get('segmentation'),
            )
    result.categories = [
        Category(entry['id'], str(entry['name']), uses[id_key(entry['id'])])
        for entry in lists['categories']
    ]
    return result


def _lines(path: Path) -> list[tuple[int, str]]:
    with _blame(path):
        content = path.read_bytes()
        lines = io.StringIO(content.decode(json.detect_encoding(content)), newline=None)
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]


def _read_odgt(path: Path, allow_unlabelled: bool) -> Annotations:
    result, seen = Annotations(path, 'odgt', ['person']), set()
    lines = _lines(path)
    unlabelled = allow_unlabelled and not any('"gtboxes"' in line for _, line in lines)
    with _blame(path, lambda: f'line {number}'):
        for index, (number, line) in enumerate(lines):  # noqa: B007
            record = json.loads(line)
            key = id_key(record['ID'])
            if key in seen:
                raise InputError(f'the ID {key!r} is repeated')
            seen.add(key)
            size = _size(record.get('width')), _size(record.get('height'))
            result.images.append(Image(key, _image_name(key), *size))
            result.source.append(line)
            for box in () if unlabelled else record['gtboxes']:
                tag = _name(box['tag'])
                flagged = _flag((box.get('extra') or {}).get('ignore'))
                ignored = flagged or name_key(tag) == 'mask'
                label = ANY_CLASS if ignored else _label(result.classes, tag)
                result.add(index, label, _corners(box['fbox']), ignored)
    return result


def _without_ending(name: str) -> str:
    """`a` for `a.jpg`, but `a.v2` as it is."""
    stem, ending = os.path.splitext(name)
    return stem if ending.lower() in PIL.Image.registered_extensions() else name


def _image_name(name: str, ending: str = '.jpg') -> str:
    has_ending = name.lower().endswith(ending.lower()) or _without_ending(name) != name
    return name if has_ending else name + ending


def _annotations_folder(split: Path) -> Path:
    """VOC's is beside ImageSets, two folders above the split's own. Some people keep it nearer."""
    places = [Path(os.path.abspath(split)).parent, split.resolve().parent]
    for up in ('../..', '..', '.'):
        for place in places:
            folder = Path(os.path.normpath(place / up / 'Annotations'))
            if folder.is_dir():
                return folder
    raise InputError(f'{split}: there is no Annotations folder beside it or up to two levels above')


def _xml_files(folder: Path) -> dict[str, Path]:
    files = [file for file in sorted(folder.iterdir()) if file.suffix.lower() == '.xml']
    return {file.stem: file for file in files if not file.name.startswith('._')}  # macOS's shadows


def _read_voc_split(path: Path) -> Annotations:
    folder = _annotations_folder(path)
    in_folder = _xml_files(folder)
    by_image = {_without_ending(stem): file for stem, file in in_folder.items()} | in_folder

    def find(name: str) -> Path | None:
        nested = folder / f'{name}.xml'
        file = by_image.get(name) or (nested if nested.is_file() else None)
        return file or by_image.get(_without_ending(name))

    files: dict[str, Path] = {}
    seen = set()
    for number, line in _lines(path):
        if line in seen:
            raise InputError(f'{path}: line {number}: {line!r} is repeated')
        seen.add(line)
        # A class's own split lists every image, with a second column that says if the class is in
        # it. A layout split lists an image once for each person, with that person's number.
        name = line if find(line) else re.sub(r'\s+-?\d+$', '', line)
        file = find(name)
        if file is None:
            raise InputError(f'{path}: line {number}: there is no {folder / name}.xml')
        files[name] = file
    return _read_voc(path, files)


def _read_voc_folder(path: Path) -> Annotations:
    files = _xml_files(path)
    if not files:
        raise InputError(f'{path}: the folder holds no XML files')
    return _read_voc(path, files)


def _text(element: ElementTree.Element, tag: str) -> str:
    text = (element.findtext(tag) or '').strip()
    if not text:
        raise KeyError(tag)
    return text


def _parse_xml(file: Path) -> ElementTree.Element:
    content = file.read_bytes().lstrip()
    # The parser refuses to decode multi-byte encodings such as GB2312, but it takes text.
    declared = re.match(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""", content)
    return ElementTree.fromstring(content.decode(declared[1].decode()) if declared else content)


def _read_voc(path: Path, files: dict[str, Path]) -> Annotations:
    result = Annotations(path, 'voc', source=list(files.values()))
    for index, (name, file) in enumerate(files.items()):
        with _blame(file):
            root = _parse_xml(file)
            if root.tag != 'annotation':
                raise InputError(f'expected <annotation>, as in Pascal VOC, not <{root.tag}>')
            # Files get renamed after labelling, so only the ending of <filename> is trusted.
            ending = Path((root.findtext('filename') or '').strip()).suffix
            ending = ending if re.fullmatch(r'\.([a-z]+|jp2|j2k)', ending.lower()) else '.jpg'
            size = _size(root.findtext('size/width')), _size(root.findtext('size/height'))
            ending = file.stem.removeprefix(_without_ending(file.stem)) or ending  # a.png.xml
            result.images.append(Image(name, _image_name(name, ending), *size))
        for number, box in enumerate(root.findall('object'), 1):
            with _blame(file, lambda: f'object {number}'):  # noqa: B023
                # VOC counts pixels from 1. MMDetection subtracts that, and so do we.
                tags = ('xmin', 'ymin', 'xmax', 'ymax')
                x1, y1, x2, y2 = (float(_text(box, f'bndbox/{tag}')) - 1 for tag in tags)
                label = _label(result.classes, _text(box, 'name'))
                difficult = _flag(box.findtext('difficult'))
                result.add(index, label, (x1, y1, x2, y2), difficult=difficult)
    return result
