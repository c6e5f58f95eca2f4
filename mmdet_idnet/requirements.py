"""Says how to get MMDetection when it is missing: pip cannot install it as our requirement."""

import contextlib
import importlib
import io
import warnings

_HOW = """Install mmcv with its compiled ops, and MMDetection, in one of these ways:
  conda install -c conda-forge mmcv=2.1.0 mmdet=3.3.0 "setuptools<80"
  pip install torch torchvision && tools/build_mmcv.sh python && pip install onedl-mmdetection
The first needs Python 3.10, and the second a compiler and a clone of this project.
Uninstall mmcv-lite first: it has no ops."""


def require_mmdetection() -> None:
    for module in ('torch', 'mmengine', 'mmcv', 'mmcv._ext', 'mmdet'):
        try:
            importlib.import_module(module)
        except (ImportError, AssertionError) as error:  # mmdet asserts mmcv's version
            raise ImportError(f'mmdet_idnet cannot import {module}: {error}\n{_HOW}') from error
    # The maintained fork would start each command with four lines on extras that it lacks.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.filterwarnings('ignore', 'faster_coco_eval is not installed')
        for module in ('mmdet.datasets', 'mmdet.evaluation'):
            importlib.import_module(module)
