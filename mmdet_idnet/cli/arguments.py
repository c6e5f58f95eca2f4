"""Arguments that several commands share."""

import argparse
import shlex

from mmengine.config import DictAction


def model_parser(description: str | None) -> argparse.ArgumentParser:
    """For a command that runs a network."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        '--cfg-options',
        nargs='+',
        action=DictAction,
        metavar='KEY=VALUE',
        help="override settings of the config, as in MMDetection's tools",
    )
    parser.add_argument('--device', help='such as cpu or cuda:1; by default a GPU if there is one')
    return parser


def add_model(parser: argparse.ArgumentParser, checkpoint_needed: bool = False) -> None:
    parser.add_argument('config', help="a file, mmdet::PATH, or a name in MMDetection's zoo")
    default = '' if checkpoint_needed else "; by default the zoo's own"
    parser.add_argument(
        'checkpoint', nargs='?' if default else None, help=f'a file, a URL or a zoo name{default}'
    )


def next_command(*words: object) -> str:
    return f'Next: mmdet-idnet {shlex.join(map(str, words))}'
