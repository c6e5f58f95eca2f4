"""Print speed ratios: of the selectors, and of a whole model if a config is given."""

import torch

from ..benchmark.suite import Workload, model_rows, selection_rows
from ..benchmark.timing import HEADING
from ..evaluation.tables import as_text
from ..workflows.loading import read_config
from ..workflows.sources import checkpoint_source
from .arguments import model_parser


def main(arguments: list[str]) -> None:
    parser = model_parser(__doc__)
    add = parser.add_argument
    add('config', nargs='?', help='without one, the selectors alone run, on generated candidates')
    add(
        'checkpoint',
        nargs='?',
        help='without one: random weights and generated scenes',
    )
    add('--images', type=int, help='how many to time: 10')
    add(
        '--objects',
        type=int,
        help="time generated scenes of so many objects, not the config's data",
    )
    add('--candidates', type=int, help='with random weights: set score_thr to give so many')
    add('--inference-only', action='store_true', help='time no training steps')
    add('--onnx', action='store_true', help='also time both as exported, in ONNX Runtime')
    add('--rounds', type=int, default=3)
    args = parser.parse_args(arguments)
    counts = (args.images, args.objects, args.candidates)
    if any(count is not None and count < 1 for count in (*counts, args.rounds)):
        parser.error('--images, --objects, --candidates and --rounds must be at least 1')
    if args.checkpoint and args.candidates:
        parser.error('--candidates is for random weights: leave out the checkpoint')
    if args.config:
        cfg = read_config(args.config, args.cfg_options)
        checkpoint = args.checkpoint and checkpoint_source(args.checkpoint, args.config)
        workload = Workload(
            args.images or 10, args.objects, args.candidates, args.rounds, args.onnx
        )
        rows = model_rows(cfg, checkpoint, workload, args.device, not args.inference_only)
    elif any([*counts, args.cfg_options, args.device, args.inference_only, args.onnx]):
        parser.error('every option but --rounds needs a config')
    else:
        rows = selection_rows(5 * args.rounds)
    print(f'\ntorch {torch.__version__}, {torch.get_num_threads()} threads')
    print(as_text([HEADING, *rows]))
