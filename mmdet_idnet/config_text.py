"""Writes configs as Python text that MMEngine reads back to exactly the same values."""

import functools
import keyword
import math
import os
from collections.abc import Mapping
from typing import Any

import mmcv.ops
import mmdet.registry
import mmengine.registry
import numpy as np
from mmengine.config import Config, ConfigDict
from mmengine.config.lazy import LazyAttr, LazyObject
from mmengine.registry import Registry

from .errors import InputError

_WIDTH, _INDENT = 100, '    '


@functools.cache
def _registries() -> list[Registry]:
    modules = (mmdet.registry, mmengine.registry)
    return [found for m in modules for found in vars(m).values() if isinstance(found, Registry)]


def _name_of(component: Any, imports: list[str]) -> str:
    """The name by which a plain config refers to a class or a function."""
    name, module = component.__name__, component.__module__
    if getattr(mmcv.ops, name, None) is component:
        return name
    for registry in _registries():
        names = [key for key, value in registry.module_dict.items() if value is component]
        if names:
            if not module.startswith(('mmdet.', 'mmcv.', 'mmengine.', 'torch.')):
                imports.append(module)
            return name if name in names else names[0]
    return f'{module}.{component.__qualname__}'


def _plain(value: Any, imports: list[str]) -> Any:
    if isinstance(value, LazyObject | LazyAttr):
        value = value.build()
    if isinstance(value, Mapping):
        return {key: _plain(item, imports) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_plain(v, imports) for v in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return _name_of(value, imports) if hasattr(value, '__qualname__') else value


def imports_with(cfg: Mapping, *modules: str) -> dict:
    """A config's `custom_imports`, and these modules."""
    current = dict(cfg.get('custom_imports') or {})
    names = current.get('imports', [])
    names = [names] if isinstance(names, str) else names
    return dict(current, imports=list(dict.fromkeys([*names, *modules])))


def plain_config(cfg: Config) -> Config:
    """The same settings, with every class and function as its registered name."""
    imports: list[str] = []
    values = _plain(cfg._to_lazy_dict(), imports)
    if imports:
        values['custom_imports'] = imports_with(values, *imports)
    values['default_scope'] = values.get('default_scope') or 'mmdet'
    return Config(ConfigDict(values), cfg_text=' ', filename=cfg.filename)


def source(value: Any, indent: str | None = None) -> str:
    """An expression for the value: one line, unless it is long and `indent` is given."""
    if isinstance(value, str):
        return repr(str(value)).replace('{{', r'{\x7b')  # MMEngine expands {{ }} before it parses
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or isinstance(value, bool | int | float | bytes | range):
        return repr(value)
    if isinstance(value, Mapping):
        named = all(isinstance(k, str) and k.isidentifier() for k in value)
        named = named and not any(map(keyword.iskeyword, value))
        items = [(f'{k}=' if named else f'{source(k)}: ', v) for k, v in value.items()]
        opening, closing = ('dict(', ')') if named else ('{', '}')
    elif isinstance(value, list | tuple):
        items = [('', item) for item in value]
        opening, closing = ('[', ']') if isinstance(value, list) else ('(', ')')
    else:
        raise InputError(f'The config holds {value!r:.60}, which cannot be written to a file')
    lone = ',' if isinstance(value, tuple) and len(value) == 1 else ''
    line = opening + ', '.join(label + source(item) for label, item in items) + lone + closing
    if indent is None or len(indent + line) < _WIDTH - 20:  # which leaves room for its key
        return line
    inner = indent + _INDENT
    rows = ''.join(f'{inner}{label}{source(item, inner)},\n' for label, item in items)
    return f'{opening}\n{rows}{indent}{closing}'


def config_text(cfg: Config) -> str:
    values = plain_config(cfg).to_dict()
    return ''.join(f'{key} = {source(values[key], "")}\n' for key in sorted(values))
