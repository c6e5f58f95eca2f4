"""Print speed ratios: of the selectors, and of a whole model if a config is given."""

import torch

from ..benchmark.suite import model_rows, selection_rows
from ..benchmark.timing import HEADING
from ..evaluation.tables import as_text
from ..workflows.loading import read_config
from .arguments import parser_with_options


def main(arguments: list[str]) -> None:
    parser = parser_with_options(__doc__)
    add = parser.add_argument
    add('config', nargs='?', help='without one, the selectors alone run, on generated candidates')
    add(
        'checkpoint',
        nargs='?',
        help='without one: random weights, 600 candidates, generated scenes',
    )
    add('--images', type=int, help='how many to time: 10')
    add(
        '--objects',
        type=int,
        help="time generated scenes of so many objects, not the config's data",
    )
    add('--rounds', type=int, default=3)
    args = parser.parse_args(arguments)
    if any(count is not None and count < 1 for count in (args.images, args.objects, args.rounds)):
        parser.error('--images, --objects and --rounds must be at least 1')
    if args.config:
        cfg = read_config(args.config, args.cfg_options)
        rows = model_rows(cfg, args.checkpoint, args.images or 10, args.objects, args.rounds)
    elif args.images or args.objects or args.cfg_options:
        parser.error('--images, --objects and --cfg-options need a config')
    else:
        rows = selection_rows(5 * args.rounds)
    print(f'\ntorch {torch.__version__}, {torch.get_num_threads()} threads')
    print(as_text([HEADING, *rows]))
