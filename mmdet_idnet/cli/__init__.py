"""`mmdet-idnet COMMAND`. Each command is a module with a `main(arguments)`."""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence

from ..errors import InputError

_COMMANDS = (
    'demo',
    'retrofit',
    'compare',
    'predict',
    'export',
    'crowd-set',
    'train',
    'test',
    'class-similarity',
    'benchmark',
    'robustness',
    'tradeoff',
    'scenes',
    'survey',
)


def run(command: str, arguments: Sequence[str] | None = None) -> None:
    module = importlib.import_module(f'{__name__}.{command.replace("-", "_")}')
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack a class name's letters
        sys.stdout.reconfigure(errors='backslashreplace')
    try:
        module.main(sys.argv[1:] if arguments is None else list(arguments))
    except (InputError, OSError) as error:
        # An error in a data loader's worker arrives under that worker's traceback.
        text = str(error).rpartition(f'{InputError.__name__}: ')[2]
        sys.exit(f'error: {" ".join(text.split())}')


def main() -> None:
    parser = argparse.ArgumentParser(prog='mmdet-idnet', epilog='Each command takes --help.')
    parser.add_argument('command', choices=_COMMANDS)
    command = parser.parse_args(sys.argv[1:2]).command
    sys.argv[0] = f'{parser.prog} {command}'  # which the command's usage line starts with
    run(command, sys.argv[2:])
