"""MMDetection's tools/train.py, with all of its flags."""

from ..workflows.stock_tools import run_stock_tool


def main(arguments: list[str]) -> None:
    run_stock_tool('train', arguments)
