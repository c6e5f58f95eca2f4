"""What `predict` writes. Each writer takes one image at a time, and keeps none."""

import contextlib
import csv
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import matplotlib
import numpy as np
from mmdet.structures import DetDataSample
from mmdet.structures.mask import encode_mask_results
from mmdet.visualization import DetLocalVisualizer
from mmengine.structures import InstanceData

from ..datasets.media import Frame, displayable
from ..errors import InputError

DETECTIONS, COUNTS, PICTURES, VIDEO = 'detections.json', 'counts.csv', 'pictures', 'video.mp4'

# Called with an image's frame, its pixels, its detections, and those of them that count.
Writer = Callable[[Frame, np.ndarray, InstanceData, InstanceData], None]


def _annotations(found: InstanceData) -> Iterator[dict]:
    masks = encode_mask_results(found.masks) if 'masks' in found else None
    columns = (found.bboxes.tolist(), found.scores.tolist(), found.labels.tolist())
    for row, ((x1, y1, x2, y2), score, label) in enumerate(zip(*columns)):
        box = [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)]
        record = dict(category_id=label + 1, bbox=box, score=score, area=round(box[2] * box[3], 2))
        if masks is not None:
            segmentation = dict(masks[row], counts=masks[row]['counts'].decode())
            record.update(segmentation=segmentation, area=int(found.masks[row].sum()))
        yield dict(record, iscrowd=0)


@contextlib.contextmanager
def detections_writer(path: Path, classes: Sequence[str], info: dict) -> Iterator[Writer]:
    """COCO's data set form. The annotations wait in a second file until the images are listed."""
    images = annotations = 0

    def write(frame: Frame, pixels: np.ndarray, found: InstanceData, _: InstanceData) -> None:
        nonlocal images, annotations
        images, (height, width) = images + 1, pixels.shape[:2]
        image = dict(id=images, file_name=frame.name, width=width, height=height, **frame.fields)
        file.write(',' * (images > 1) + '\n' + json.dumps(image))
        for record in _annotations(found):
            annotations += 1
            text = json.dumps(dict(id=annotations, image_id=images, **record))
            waiting.write(',' * (annotations > 1) + '\n' + text)

    categories = json.dumps([dict(id=n, name=name) for n, name in enumerate(classes, 1)])
    with path.open('w') as file, tempfile.TemporaryFile('w+', dir=path.parent) as waiting:
        file.write(f'{{"info": {json.dumps(info)},\n"categories": {categories},\n"images": [')
        yield write
        file.write('],\n"annotations": [')
        waiting.seek(0)
        shutil.copyfileobj(waiting, file)
        file.write(']}\n')


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts as a formula does."""
    return f"'{name}" if name.lstrip().startswith(('=', '+', '-', '@')) else name


@contextlib.contextmanager
def counts_writer(path: Path, classes: Sequence[str], is_video: bool) -> Iterator[Writer]:
    def write(frame: Frame, _: np.ndarray, __: InstanceData, counted: InstanceData) -> None:
        counts = np.bincount(counted.labels, minlength=len(classes)).tolist()
        table.writerow([*(frame.fields.values() or [_as_text(frame.name)]), *counts, sum(counts)])

    # Without the byte order mark, Excel garbles every name that is not ASCII.
    with path.open('w', newline='', encoding='utf-8-sig', errors='backslashreplace') as file:
        table = csv.writer(file)
        place = ['frame', 'seconds'] if is_video else ['image']
        table.writerow([*place, *map(_as_text, classes), 'total'])
        yield write


@contextlib.contextmanager
def pictures_writer(folder: Path, meta: dict, rate: float | None) -> Iterator[Writer]:
    """Pictures under the images' own names, or with a `rate` a video."""
    visualizer, video = DetLocalVisualizer(), None
    visualizer.dataset_meta = meta

    def write(frame: Frame, pixels: np.ndarray, _: InstanceData, counted: InstanceData) -> None:
        nonlocal video
        sample: Any = DetDataSample(pred_instances=counted.to_tensor())
        rgb = displayable(pixels)[..., ::-1]
        visualizer.add_datasample('', rgb, sample, draw_gt=False, pred_score_thr=-1)
        drawn = cv2.cvtColor(visualizer.get_image(), cv2.COLOR_RGB2BGR)
        if rate is None:
            path = folder / PICTURES / frame.name
            if path.suffix.lower() not in ('.jpg', '.jpeg', '.png'):
                path = path.with_name(f'{path.name}.png')
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(cv2.imencode(path.suffix, drawn)[1].tobytes())
            return
        if video is None:
            codec = cv2.VideoWriter.fourcc(*'mp4v')
            video = cv2.VideoWriter(str(folder / VIDEO), codec, rate, drawn.shape[1::-1])
        if not video.isOpened():
            raise InputError(f'This OpenCV cannot write {VIDEO}: pass --no-pictures')
        video.write(drawn)

    try:
        with matplotlib.rc_context({'text.parse_math': False}):  # a $ in a class name is a $
            yield write
    finally:
        if video is not None:
            video.release()
