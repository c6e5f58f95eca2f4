"""Runs a detector on an image, a folder or a video, and counts what it finds."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate

from ..console import counted, log_to, progress, say
from ..datasets.batches import Batching
from ..datasets.media import Frame, Images, Video, open_source
from ..datasets.pipelines import unlabelled_pipeline
from ..errors import InputError
from . import prediction_files as files
from .deployed import Deployed, load_deployed

_OUTPUTS = (files.DETECTIONS, files.COUNTS, files.PICTURES, files.VIDEO)
_NAMED = 10  # unreadable images that are named in the terminal. The log has them all
_FRAME_SLACK = 0.02  # of a video's stated length, which may be an estimate


class Summary(NamedTuple):
    text: str
    failure: str | None  # what was left undone


def packer(cfg: Config) -> Callable[[Frame], dict | InputError]:
    loader, *steps = unlabelled_pipeline(cfg).transforms
    rest = Compose(steps)

    def pack(frame: Frame) -> dict | InputError:
        try:
            record = frame.load(loader)
        except InputError as error:
            return error
        if record is None:  # a loader with ignore_empty=True
            return InputError(f'{frame.name} cannot be read as an image')
        return dict(frame=frame, pixels=record['img'], **rest(record))

    return pack


def _check_out(source: Path, out: Path, overwrite: bool) -> None:
    for path in filter(Path.exists, (out / name for name in _OUTPUTS)):
        if source.resolve().is_relative_to(path.resolve()):
            raise InputError(f'{source} would be overwritten: choose another --out')
        if not overwrite:
            raise InputError(f'{path} exists. Choose another --out, or pass --overwrite.')


@contextlib.contextmanager
def _staged(out: Path) -> Iterator[Path]:
    """A folder whose files take the place of an earlier run's, once all are written."""
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix='.', dir=out) as name:
        yield Path(name)
        for path in (out / output for output in _OUTPUTS):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)
        for path in Path(name).iterdir():
            path.rename(out / path.name)


@torch.no_grad()
def detect_all(
    deployed: Deployed, packed: Iterable[dict], batching: Batching, writers: list[files.Writer]
) -> tuple[int, np.ndarray]:
    """Returns the number of images, and of each class's objects that count."""
    images, totals = 0, np.zeros(len(deployed.classes), np.int64)
    for batch in batching.grouped(packed):
        data = [{key: image[key] for key in ('inputs', 'data_samples')} for image in batch]
        for image, sample in zip(batch, deployed.model.test_step(pseudo_collate(data))):
            found: Any = sample.get('pred_instances', {})
            if 'bboxes' not in found:
                raise InputError(f'{type(deployed.model).__name__} does not detect boxes')
            found = found.cpu().numpy()
            kept = found[found.scores >= deployed.threshold]
            for write in writers:
                write(image['frame'], image['pixels'], found, kept)
            images += 1
            totals += np.bincount(kept.labels, minlength=len(totals))
    return images, totals


def run_on(
    deployed: Deployed, frames: Images | Video, out: Path, batching: Batching, pictures: bool
) -> Summary:
    classes, unreadable = deployed.classes, 0
    rate = frames.rate if isinstance(frames, Video) else None

    def readable() -> Iterator[dict]:
        nonlocal unreadable
        loaded = batching.loaded(packer(deployed.cfg), frames)
        for image in progress(loaded, 'Detecting', frames.total, lines=5):
            if not isinstance(image, InputError):
                yield image
            elif frames.total == 1:
                raise image
            else:
                unreadable += 1
                (say if unreadable <= _NAMED else print)(f'Left out: {image}')

    with _staged(out) as folder, contextlib.ExitStack() as stack:
        info = dict(count_threshold=deployed.threshold)
        opened = [
            files.detections_writer(folder / files.DETECTIONS, classes, info),
            files.counts_writer(folder / files.COUNTS, classes, rate is not None),
            *[files.pictures_writer(folder, deployed.meta, rate)] * pictures,
        ]
        writers = list(map(stack.enter_context, opened))
        done, totals = detect_all(deployed, readable(), batching, writers)
        if not done:
            raise InputError(f'None of the {unreadable:,} images can be read')

    common = [f'{totals[n]:,} {classes[n]}' for n in np.argsort(-totals)[:_NAMED] if totals[n]]
    written = ', '.join(name for name in _OUTPUTS if (out / name).exists())
    objects, images = counted(totals.sum(), 'object'), counted(done, 'frame' if rate else 'image')
    listed = f': {", ".join(common)}' if common else ''
    text = f'Counted {objects} in {images}{listed}\nWrote {written} in {out}'
    if unreadable:
        return Summary(text, f'{unreadable:,} of the images could not be read: see above')
    if frames.total and done + 1 < (1 - _FRAME_SLACK) * frames.total:
        return Summary(text, f'The video ended after {done:,} of its {frames.total:,} frames')
    return Summary(text, None)


def predict(
    cfg: Config,
    checkpoint: str,
    source: Path,
    out: Path,
    threshold: float | None = None,
    batch_size: int | None = None,
    pictures: bool = True,
    device: str | None = None,
    overwrite: bool = False,
) -> Summary:
    """detections.json has every detection. Counts and pictures have those from `threshold` up."""
    _check_out(source, out, overwrite)
    frames = open_source(source, out / files.PICTURES)
    deployed = load_deployed(cfg, checkpoint, device, threshold)
    batching = Batching.on(deployed.model.data_preprocessor.device, batch_size)
    log_to(out / 'predict.log')
    if isinstance(frames, Images):
        others = f', and passed over {counted(frames.passed_over, "other file")}'
        say(f'Found {counted(len(frames.names), "image")}{others * bool(frames.passed_over)}')
    say(f'Counting scores from {deployed.threshold:.3f} up: {deployed.threshold_source}')
    return run_on(deployed, frames, out, batching, pictures)
