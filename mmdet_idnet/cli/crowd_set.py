"""Say how crowded an annotation file is, and write its crowded images as a new one."""

import argparse
from pathlib import Path

from ..evaluation.crowding import CROWD_IOU
from ..workflows.crowd_set import make_crowd_set


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add('annotations', type=Path, help='a COCO .json, an .odgt, a VOC split .txt or an XML folder')
    add(
        'out',
        type=Path,
        nargs='?',
        help="a .json for COCO format, or else the input's own; without it, nothing is written",
    )
    add('--iou-thr', type=float, default=CROWD_IOU, help='crowded above this IoU: %(default)s')
    add('--any-class', action='store_true', help='count pairs of different classes too')
    add('--difficult', action='store_true', help="count VOC's difficult boxes too")
    add(
        '--classes', nargs='+', metavar='NAME', help="as in metainfo.classes; by default the file's"
    )
    add('--overwrite', action='store_true', help='replace OUT if it holds something else')
    args = parser.parse_intermixed_args(arguments)
    options = (args.iou_thr, args.any_class, args.difficult, args.classes, args.overwrite)
    print(make_crowd_set(args.annotations, args.out, *options))
