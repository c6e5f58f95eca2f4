"""Reads checkpoints without running code from them."""

import codecs
import collections
import pickle
import re
import types
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.utils import digit_version

from .console import notice
from .datasets.names import name_key
from .errors import InputError, blaming

_HAS_ALLOW_LIST = digit_version(torch.__version__) >= digit_version('2.6.0')


def _statistic(owner: object, name: str) -> object:
    """Stands in for `getattr`, by which a HistoryBuffer's methods are pickled."""
    if owner is not HistoryBuffer or name not in ('min', 'max', 'mean', 'current'):
        raise pickle.UnpicklingError(f'getattr({owner!r}, {name!r}) is not allowed')
    return getattr(owner, name)


def _stored_types() -> dict[str, Any]:
    """What MMEngine stores beside tensors, by the name under which it is pickled."""
    allowed: dict[str, Any] = {
        'builtins.getattr': _statistic,
        'mmengine.config.config.ConfigDict': ConfigDict,
        'mmengine.logging.history_buffer.HistoryBuffer': HistoryBuffer,
        'numpy.dtype': np.dtype,
        'numpy.ndarray': np.ndarray,
    }
    for module in ('numpy.core.multiarray', 'numpy._core.multiarray'):  # NumPy 1 and 2
        allowed[f'{module}._reconstruct'] = np.zeros(0).__reduce__()[0]
        allowed[f'{module}.scalar'] = np.float64(0).__reduce__()[0]
    return allowed


def allow_mmengine_types() -> None:
    """Let torch's safe loader, the default since 2.6, open MMEngine's own checkpoints."""
    if _HAS_ALLOW_LIST:
        named = [(value, name) for name, value in _stored_types().items()]
        dtypes = [type(np.dtype(code)) for code in ('f4', 'f8', 'i4', 'i8', 'u1')]
        torch.serialization.add_safe_globals([*named, *dtypes])


class _AllowListUnpickler(pickle.Unpickler):
    """For a torch whose safe loader takes no further types: its own list, and ours."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            **torch._weights_only_unpickler._get_allowed_globals(),
            **_stored_types(),
            'collections.Counter': collections.Counter,
            '_codecs.encode': codecs.encode,
        }
        key = f'{module}.{name}'.replace('__builtin__.', 'builtins.')
        if key not in allowed:
            raise pickle.UnpicklingError(f'{key} is not an allowed type')
        return allowed[key]


def is_whole(path: Path) -> bool:
    """torch writes a zip file, whose index comes last. Its older format has none to look for."""
    if not path.is_file():
        return False
    with path.open('rb') as file:
        start = file.read(2)
    return start[:1] == pickle.PROTO or zipfile.is_zipfile(path)


def check_whole(path: Path) -> None:
    if not path.is_file():
        raise InputError(f'{path}: no such file')
    if not is_whole(path):
        raise InputError(f'{path} is cut short, or is not a checkpoint')


def periodic_checkpoints(folder: Path) -> list[Path]:
    """Those that a CheckpointHook has saved in the folder, the latest first."""
    names = {
        path: re.fullmatch(r'(?:iter|epoch)_(\d+)', path.stem) for path in folder.glob('*.pth')
    }
    steps = {path: int(name[1]) for path, name in names.items() if name}
    return sorted(steps, key=steps.__getitem__, reverse=True)


def read_checkpoint(path: str | Path) -> dict:
    """A local checkpoint on the CPU, as a dict with `state_dict` and `meta`."""
    if _HAS_ALLOW_LIST:
        allow_mmengine_types()
        loader: dict = dict(weights_only=True)
    else:
        restricted = types.SimpleNamespace(
            __name__='pickle',
            Unpickler=_AllowListUnpickler,
            load=lambda file, **options: _AllowListUnpickler(file, **options).load(),
        )
        loader = dict(pickle_module=restricted)
    check_whole(Path(path))
    with blaming(f'{path} is not a checkpoint that can be read safely'):
        checkpoint = torch.load(path, map_location='cpu', **loader)
    state = checkpoint.get('state_dict', checkpoint) if isinstance(checkpoint, dict) else None
    if not isinstance(state, dict) or not all(torch.is_tensor(v) for v in state.values()):
        raise InputError(f'{path} holds no state_dict')
    state = {key.removeprefix('module.'): value for key, value in state.items()}
    return dict(state_dict=state, meta=checkpoint.get('meta') or {})


def check_fit(model: torch.nn.Module, given: dict, name: str) -> None:
    """Raise unless the state dict `given` holds exactly the detector. MMEngine only warns."""

    def detector_weights(state: dict) -> dict:
        shapes = {key.removeprefix('module.'): tuple(value.shape) for key, value in state.items()}
        return {
            key: shape
            for key, shape in shapes.items()
            if '_head.rin.' not in key and not key.endswith('num_batches_tracked')
        }

    needed, given = detector_weights(model.state_dict()), detector_weights(given)
    problems = [
        *(
            f'{key} is {given[key]} there and {needed[key]} in the config'
            for key in needed
            if given.get(key, needed[key]) != needed[key]
        ),
        *(f'{key} is missing' for key in needed if key not in given),
        *(f'{key} has no place in the model' for key in given if key not in needed),
    ]
    if problems:
        more = f' (and {len(problems) - 3} more)' if len(problems) > 3 else ''
        hint = (
            '. The number of classes differs'
            if 'cls' in problems[0] and 'there' in problems[0]
            else ''
        )
        raise InputError(f'{name} does not fit the config: {"; ".join(problems[:3])}{more}{hint}')


def trained_classes(meta: dict) -> Sequence[str] | None:
    """The class names in a checkpoint's meta, wherever its version of MMDetection put them."""
    stored = {key.lower(): value for key, value in (meta.get('dataset_meta') or meta).items()}
    names = stored.get('classes')
    return [names] if isinstance(names, str) else names


def check_class_names(expected: Sequence[str] | None, classes: Sequence[str], source: str) -> None:
    """Labels are places in a list, so `classes` must name what `source` has, in its order."""
    if expected is None or not len(expected):
        notice(f'{source} stores no class names, so their order cannot be checked')
        return

    def spelt_alike(names: Sequence[str]) -> list[str]:
        keys = [name_key(str(name).replace('_', ' ')) for name in names]
        return keys if len(set(keys)) == len(keys) else list(map(str, names))

    wanted, given = spelt_alike(expected), spelt_alike(classes)
    if wanted != given:
        advice = (
            f'Use that order in metainfo.classes: {tuple(expected)}'
            if sorted(wanted) == sorted(given)
            else 'Use the data and the class names that the detector was trained on'
        )
        raise InputError(
            f'{source} was trained on the classes {list(expected)}, but the data has '
            f'{list(classes)}, so labels would mean other classes. {advice}'
        )
