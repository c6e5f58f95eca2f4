"""Tune NMS, Soft-NMS and the DPP selectors on val, and report them on test."""

from pathlib import Path

from ..workflows.compare import run_comparison, summary
from ..workflows.loading import read_config
from ..workflows.sources import checkpoint_source
from .arguments import add_model, model_parser


def main(arguments: list[str]) -> None:
    parser = model_parser(__doc__)
    add_model(parser)
    parser.add_argument('--out', type=Path, default=Path('work_dirs/compare'))
    parser.add_argument('--class-similarity', help="LDPP's table: voc, coco or a JSON file")
    parser.add_argument('--overwrite', action='store_true', help='replace other results in --out')
    args = parser.parse_args(arguments)
    cfg = read_config(args.config, args.cfg_options)
    checkpoint = checkpoint_source(args.checkpoint, args.config)
    comparison = run_comparison(
        cfg, checkpoint, args.out, args.class_similarity, args.device, args.overwrite
    )
    print(f'\n{summary(comparison)}\n')
    base = comparison.results['base']
    print(f'To use a method, paste its line into a config that inherits {base}:')
    for method, row in comparison.results['methods'].items():
        print(f'# {method}\n{row["test_cfg"]}')
    print(f'\n# Wrote {args.out / "report.html"} and {args.out / "results.json"}')
