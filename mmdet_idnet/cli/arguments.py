"""Arguments that several commands share."""

import argparse

from mmengine.config import DictAction


def parser_with_options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        '--cfg-options',
        nargs='+',
        action=DictAction,
        metavar='KEY=VALUE',
        help="override settings of the config, as in MMDetection's tools",
    )
    return parser
