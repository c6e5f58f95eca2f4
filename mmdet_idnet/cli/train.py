"""MMDetection's tools/train.py, with all of its flags, and --overwrite."""

from ..workflows.stock_tools import run_stock_tool


def main(arguments: list[str]) -> None:
    stock = [argument for argument in arguments if argument != '--overwrite']
    run_stock_tool('train', stock, overwrite=len(stock) < len(arguments))
