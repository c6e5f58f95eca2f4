"""Runs MMDetection's own train and test tools, so that every flag means what it means there."""

import importlib.util
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mmdet

from ..engine.distributed import start_cpu_group
from ..engine.runner import careful
from ..errors import InputError
from .sources import open_config


def run_stock_tool(name: str, arguments: Sequence[str], **runner_settings: Any) -> None:
    """The script runs as it is, with our Runner and our way of finding a config."""
    package = Path(mmdet.__file__).parent
    folders = (package / '.mim' / 'tools', package.parent / 'tools')  # installed, or a checkout
    script = next((folder / f'{name}.py' for folder in folders if folder.is_dir()), None)
    if script is None:
        raise InputError(f"MMDetection's tools are not in {folders[0]}: reinstall mmdet")
    if any(argument in ('pytorch', '--launcher=pytorch') for argument in arguments):
        start_cpu_group()
    spec: Any = importlib.util.spec_from_file_location(f'mmdet_{name}_tool', script)
    tool: Any = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(tool)
    tool.Runner = careful(**runner_settings)
    tool.Config = types.SimpleNamespace(fromfile=open_config)
    before, sys.argv = sys.argv, [str(script), *arguments]
    try:
        tool.main()
    finally:
        sys.argv = before
