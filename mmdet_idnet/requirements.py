"""Says how to get MMDetection when it is missing: pip cannot install it as our requirement."""

import importlib

_HOW = """Install mmcv with its compiled ops, and MMDetection, in one of these ways:
  conda install -c conda-forge mmcv=2.1.0 mmdet=3.3.0 "setuptools<80"
  pip install "setuptools<80" wheel && pip install --no-build-isolation mmcv==2.1.0 mmdet==3.3.0
The second needs a compiler and torch below 2.14. Uninstall mmcv-lite first: it has no ops."""


def require_mmdetection() -> None:
    for module in ('torch', 'mmengine', 'mmcv', 'mmcv._ext', 'mmdet'):
        try:
            importlib.import_module(module)
        except (ImportError, AssertionError) as error:  # mmdet asserts mmcv's version
            raise ImportError(f'mmdet_idnet cannot import {module}: {error}\n{_HOW}') from error
