"""Show AP against time, with and without IDNet+, as proposals and candidates are cut."""

from pathlib import Path

from ..benchmark.tradeoff import plot, points, table
from ..console import quiet, say
from ..errors import InputError
from ..evaluation.methods import shipped_name
from ..evaluation.splits import tuning_and_report_splits
from ..evaluation.tables import as_text
from ..files import replacing
from ..workflows.loading import load_model, read_config
from ..workflows.sources import checkpoint_source
from .arguments import add_model, model_parser

MAX_IMAGES = 200  # enough to rank the settings, each of which runs two models on them all


def main(arguments: list[str]) -> None:
    parser = model_parser(__doc__)
    add_model(parser, checkpoint_needed=True)
    parser.add_argument('--plot', type=Path, metavar='FILE.png', help='also draw it, in a new file')
    args = parser.parse_args(arguments)
    if args.plot and (args.plot.exists() or args.plot.suffix != '.png'):
        raise InputError(f'--plot needs the name of a new .png file, which {args.plot} is not')
    with quiet():
        cfg = read_config(args.config, args.cfg_options)
        split = tuning_and_report_splits(cfg)[1]
        split.indices = split.indices[:: -(-len(split.indices) // MAX_IMAGES)]
        checkpoint = checkpoint_source(args.checkpoint, args.config)
        model = load_model(cfg.model, checkpoint, split.classes, args.device)
        if shipped_name(model) != 'IDNet+':
            raise InputError(f'{checkpoint} with {args.config} is no IDNet+')
        measured = list(points(model, cfg.model, split))
        say(f'On {len(split.indices)} images of {split.name}:\n{as_text(table(measured))}')
        if args.plot:
            with replacing(args.plot) as partial:
                plot(measured, model.stock_class.__name__).savefig(partial, dpi=90)
