"""Runs MMDetection's own train and test tools, so that every flag means what it means there."""

import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

import mmdet

from ..engine.distributed import start_cpu_group
from ..errors import InputError


def run_stock_tool(name: str, arguments: Sequence[str]) -> None:
    package = Path(mmdet.__file__).parent
    folders = (package / '.mim' / 'tools', package.parent / 'tools')  # installed, or a checkout
    script = next((folder / f'{name}.py' for folder in folders if folder.is_dir()), None)
    if script is None:
        raise InputError(f"MMDetection's tools are not in {folders[0]}: reinstall mmdet")
    if any(argument in ('pytorch', '--launcher=pytorch') for argument in arguments):
        start_cpu_group()
    before, sys.argv = sys.argv, [str(script), *arguments]
    try:
        runpy.run_path(str(script), run_name='__main__')
    finally:
        sys.argv = before
