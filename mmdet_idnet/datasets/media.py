"""Unlabelled input: the images of a folder, or the frames of a video."""

import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ..errors import InputError

_IMAGES = '.jpg .jpeg .jpe .jfif .png .bmp .tif .tiff .webp .ppm .pgm .jp2 .gif .heic .avif'.split()
_VIDEOS = '.mp4 .m4v .mov .avi .mkv .webm .wmv .flv .mpg .mpeg .ts .mts .3gp .ogv'.split()
_USUAL_RATE = 25.0  # frames a second, for a video that states none


class Frame(NamedTuple):
    name: str
    load: Callable[[Callable], dict]  # called with the first step of a pipeline
    fields: dict  # what else says where it is from


def displayable(pixels: np.ndarray) -> np.ndarray:
    """(H, W, 3) BGR bytes, from any number of bands of any type."""
    bands = pixels.reshape(*pixels.shape[:2], -1)
    shown = np.ascontiguousarray(bands[..., [0, 1, 2] if bands.shape[2] >= 3 else [0, 0, 0]])
    if shown.dtype == np.uint8 or np.array_equal(shown, shown.clip(0, 255).round()):
        return shown.astype(np.uint8)
    # 16-bit and float images seldom fill their range, so their own extremes are stretched.
    finite = np.nan_to_num(shown.astype(np.float32), posinf=0, neginf=0)
    return cv2.normalize(finite, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def _from_file(path: Path) -> Callable[[Callable], dict]:
    return lambda loader: loader(dict(img_path=str(path), img_id=0))


def _from_pixels(pixels: np.ndarray) -> Callable[[Callable], dict]:
    def load(loader: Callable) -> dict:
        """Through a file, so that the model's own loader treats a frame as it does an image."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / 'frame.bmp'
            path.write_bytes(cv2.imencode('.bmp', pixels)[1].tobytes())
            return _from_file(path)(loader)

    return load


class Images:
    """One image, or those in a folder and below it. Hidden files and `leave_out` are skipped."""

    def __init__(self, source: Path, leave_out: Path) -> None:
        self.root, self.passed_over = source if source.is_dir() else source.parent, 0
        self.names = sorted(self._walk(leave_out.resolve())) if source.is_dir() else [source.name]
        if not self.names:
            raise InputError(f'{source} holds no images. Their names end in {" ".join(_IMAGES)}')
        self.total: int | None = len(self.names)

    def _walk(self, leave_out: Path) -> Iterator[str]:
        def refuse(error: OSError) -> None:
            raise error

        seen = {leave_out, self.root.resolve()}
        for folder, folders, files in os.walk(self.root, onerror=refuse, followlinks=True):
            real = {Path(folder, name).resolve(): name for name in folders if name[0] != '.'}
            folders[:] = [name for path, name in real.items() if path not in seen]
            seen.update(real)
            for path in (Path(folder, name) for name in files):
                if path.suffix.lower() in _IMAGES and path.name[0] != '.':
                    yield path.relative_to(self.root).as_posix()
                else:
                    self.passed_over += 1

    def __iter__(self) -> Iterator[Frame]:
        return (Frame(name, _from_file(self.root / name), {}) for name in self.names)


class Video:
    def __init__(self, path: Path) -> None:
        self.name, self.capture = path.name, cv2.VideoCapture(str(path.absolute()))
        if not self.capture.grab():
            raise InputError(f'{path} cannot be read as a video')
        rate, total = map(self.capture.get, (cv2.CAP_PROP_FPS, cv2.CAP_PROP_FRAME_COUNT))
        self.rate = rate if rate > 0 else _USUAL_RATE
        self.total = int(total) if total > 0 else None  # some formats only estimate it

    def __iter__(self) -> Iterator[Frame]:
        number, (more, pixels) = 0, self.capture.retrieve()
        while more:
            fields = dict(frame=number, seconds=round(number / self.rate, 3))
            yield Frame(self.name, _from_pixels(pixels), fields)
            number, (more, pixels) = number + 1, self.capture.read()
        self.capture.release()


def open_source(source: Path, leave_out: Path) -> Images | Video:
    if not source.exists():
        raise InputError(f'{source}: no such file or folder')
    is_video = source.is_file() and source.suffix.lower() in _VIDEOS
    return Video(source) if is_video else Images(source, leave_out)
