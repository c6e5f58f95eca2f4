"""`mmdet-idnet COMMAND`. Each command is a module with a `main(arguments)`."""

import argparse
import importlib
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

_COMMANDS = (
    'demo',
    'retrofit',
    'compare',
    'crowd-set',
    'train',
    'test',
    'class-similarity',
    'benchmark',
)


def _is_bad_input(error: Exception) -> bool:
    """A file problem or one of our own checks. Anything else keeps its traceback."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    ours = Path(last.filename).is_relative_to(Path(__file__).parent.parent)
    return isinstance(error, OSError) or (ours and (last.line or '').startswith('raise'))


def run(command: str, arguments: Sequence[str] | None = None) -> None:
    module = importlib.import_module(f'{__name__}.{command.replace("-", "_")}')
    try:
        module.main(sys.argv[1:] if arguments is None else list(arguments))
    except (OSError, ValueError) as error:
        if not _is_bad_input(error):
            raise
        sys.exit(f'error: {error}')


def main() -> None:
    parser = argparse.ArgumentParser(prog='mmdet-idnet', epilog='Each command takes --help.')
    parser.add_argument('command', choices=_COMMANDS)
    run(parser.parse_args(sys.argv[1:2]).command, sys.argv[2:])
