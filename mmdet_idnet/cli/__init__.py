"""`mmdet-idnet COMMAND`. Each command is a module with a `main(arguments)`."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from ..errors import InputError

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


def run(command: str, arguments: Sequence[str] | None = None) -> None:
    module = importlib.import_module(f'{__name__}.{command.replace("-", "_")}')
    try:
        module.main(sys.argv[1:] if arguments is None else list(arguments))
    except (InputError, OSError) as error:
        sys.exit(f'error: {error}')


def main() -> None:
    parser = argparse.ArgumentParser(prog='mmdet-idnet', epilog='Each command takes --help.')
    parser.add_argument('command', choices=_COMMANDS)
    run(parser.parse_args(sys.argv[1:2]).command, sys.argv[2:])
