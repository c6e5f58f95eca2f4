"""Finds the shipped configs, in a checkout and in an installed package."""

from pathlib import Path

from .errors import InputError

_PACKAGE = Path(__file__).parent
_INSTALLED = _PACKAGE / 'configs'
CONFIGS = _INSTALLED if _INSTALLED.is_dir() else _PACKAGE.parent / 'configs' / 'idnet'


def config_path(name: str) -> str:
    """The path of a shipped config, for `_base_` or `Config.fromfile`."""
    path = CONFIGS / name
    if not path.is_file():
        known = ', '.join(sorted(file.name for file in CONFIGS.glob('*.py')))
        raise InputError(f'There is no config {name!r}. There are: {known}')
    return str(path)
