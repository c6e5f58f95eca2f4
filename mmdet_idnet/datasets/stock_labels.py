"""Finds the boxes that MMDetection's own data sets would mislabel or drop without a word."""

import collections
import json
import os
import re
from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

from mmdet.datasets import CocoDataset, CrowdHumanDataset, XMLDataset
from mmengine.fileio import get, get_text, list_from_file

from ..errors import InputError
from .names import name_key, report_left_out


def check_stock_labels(leaf: Any) -> None:
    """A subclass that reads its file in another way is trusted."""
    if _inherits(leaf, CocoDataset, 'load_data_list'):
        categories = _coco_categories(get(leaf.ann_file, backend_args=leaf.backend_args))
        counts: dict[str, int] = collections.Counter()
        for category in categories:
            counts[str(category['name'])] += len(leaf.cat_img_map.get(category['id'], ()))
        left_out = _left_out(leaf, counts)
        _check_category_order(leaf, [category['name'] for category in categories])
        report_left_out(leaf.ann_file, left_out)
    elif _inherits(leaf, XMLDataset, 'load_data_list', '_parse_instance_info'):
        report_left_out(leaf.ann_file, _left_out(leaf, _xml_names(leaf)))
    elif _inherits(leaf, CrowdHumanDataset, 'load_data_list', 'parse_data_info'):
        text = get_text(leaf.ann_file, backend_args=leaf.backend_args)
        # Other tags become ignored regions, so there is nothing to report.
        _left_out(leaf, collections.Counter(re.findall(r'"tag"\s*:\s*"([^"]*)"', text)))


def _inherits(leaf: Any, stock: type, *methods: str) -> bool:
    return all(getattr(type(leaf), name, None) is getattr(stock, name) for name in methods)


def _coco_categories(content: bytes) -> list[dict]:
    """Parses that list alone where it can be told apart, since the boxes take far longer."""
    keys = list(re.finditer(rb'"categories"\s*:\s*', content))
    if len(keys) != 1:
        return json.loads(content)['categories']
    return json.JSONDecoder().raw_decode(content[keys[0].end() :].decode())[0]


def _xml_names(leaf: Any) -> Mapping[str, int]:
    """From the split, since an image whose every box was dropped may have no record."""
    counts: collections.Counter = collections.Counter()
    for name in list_from_file(leaf.ann_file, backend_args=leaf.backend_args):
        path = os.path.join(leaf.sub_data_root, leaf.ann_subdir, f'{name}.xml')
        root = ElementTree.fromstring(get(path, backend_args=leaf.backend_args))
        counts.update(box.findtext('name', '') for box in root.findall('object'))
    return counts


def _left_out(leaf: Any, counts: Mapping[str, int]) -> dict[str, int]:
    """The boxes of other classes. Raises if any is one of the classes, in another spelling."""
    classes = leaf.metainfo['classes']
    spellings = {name_key(name): name for name in classes}
    others = {name: count for name, count in counts.items() if count and name not in classes}
    for name, count in others.items():
        if name_key(name) in spellings:
            raise InputError(
                f'{leaf.ann_file} has {count:,} boxes of {name!r}, which {type(leaf).__name__} '
                f'would drop, since metainfo.classes spells it {spellings[name_key(name)]!r}. '
                "Correct the spelling, or use type='AnnotationDataset', which takes both."
            )
    return others


def _check_category_order(leaf: Any, names: list[str]) -> None:
    """CocoDataset numbers labels by the file's order of categories, and ignores the config's."""
    classes = list(leaf.metainfo['classes'])
    in_file = [name for name in names if name in classes]
    if not in_file or in_file != classes[: len(in_file)]:
        raise InputError(
            f'{leaf.ann_file} lists the classes as {in_file or names}, but metainfo.classes is '
            f'{classes}, so CocoDataset would give boxes the wrong names. Use the order of the '
            "file, or type='AnnotationDataset', which goes by name."
        )
