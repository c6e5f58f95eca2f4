"""Arguments that several commands share."""

import argparse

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


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('config', help="a file, mmdet::PATH, or a name in MMDetection's zoo")
    parser.add_argument(
        'checkpoint', nargs='?', help="a file, a URL or a zoo name; by default the zoo's own"
    )
