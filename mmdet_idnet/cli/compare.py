"""Tune NMS, Soft-NMS and the DPP selectors on val, and report them on test."""

from pathlib import Path

from ..workflows.compare import run_comparison, summary
from ..workflows.loading import read_config
from .arguments import parser_with_options


def main(arguments: list[str]) -> None:
    parser = parser_with_options(__doc__)
    parser.add_argument('config', help='an IDNet, LDDP or stock Faster R-CNN config')
    parser.add_argument('checkpoint', help='a local file')
    parser.add_argument('--out', type=Path, default=Path('work_dirs/compare'))
    parser.add_argument('--class-similarity', help="LDPP's table: voc, coco or a JSON file")
    args = parser.parse_args(arguments)
    cfg = read_config(args.config, args.cfg_options)
    comparison = run_comparison(cfg, args.checkpoint, args.out, args.class_similarity)
    print(f'\n{summary(comparison)}\n')
    print('To use a method, paste its line into a config that inherits this one:')
    for method, row in comparison.results['methods'].items():
        print(f'# {method}\n{row["test_cfg"]}')
    print(f'\nWrote {args.out / "report.html"} and {args.out / "results.json"}')
