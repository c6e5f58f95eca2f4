"""Determinantal point processes in place of NMS. Importing this package registers its types."""

from .requirements import require_mmdetection

require_mmdetection()

from . import datasets, engine, evaluation, models  # noqa: E402
from .checkpoints import allow_mmengine_types  # noqa: E402
from .dpp import idpp  # noqa: E402
from .errors import InputError  # noqa: E402
from .zoo import config_path  # noqa: E402

allow_mmengine_types()

__all__ = ['InputError', 'config_path', 'datasets', 'engine', 'evaluation', 'idpp', 'models']
