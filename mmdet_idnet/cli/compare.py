"""Tune NMS, Soft-NMS and the DPP selectors on val, and report them on test."""

from pathlib import Path

from ..console import quiet, say
from ..evaluation.methods import STOCK
from ..workflows.compare import run_comparison, summary
from ..workflows.loading import read_config
from ..workflows.sources import checkpoint_source
from .arguments import add_model, model_parser, next_command


def main(arguments: list[str]) -> None:
    parser = model_parser(__doc__)
    add_model(parser)
    parser.add_argument('--out', type=Path, default=Path('work_dirs/compare'))
    parser.add_argument('--class-similarity', help="LDPP's table: voc, coco or a JSON file")
    parser.add_argument('--overwrite', action='store_true', help='replace other results in --out')
    args = parser.parse_args(arguments)
    with quiet():
        cfg = read_config(args.config, args.cfg_options)
        checkpoint = checkpoint_source(args.checkpoint, args.config)
        comparison = run_comparison(
            cfg, checkpoint, args.out, args.class_similarity, args.device, args.overwrite
        )
        results = comparison.results
        say(f'\n{summary(comparison)}\n')
        say(f'To use a method, paste its line into a config that inherits {results["base"]}:')
        for method, row in results['methods'].items():
            if method not in (STOCK, results['shipped']):
                say(f'# {method}\n{row["test_cfg"]}')
        say(f'\nWrote {args.out / "report.html"} and {args.out / "results.json"}')
        say(next_command('predict', results['base'], checkpoint, 'YOUR_IMAGES'))
