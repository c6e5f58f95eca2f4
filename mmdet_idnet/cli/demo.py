"""Train a small stock detector on generated scenes, retrofit it, and compare. Needs no download."""

from pathlib import Path

from ..console import quiet
from ..workflows.demo import STEPS, demo
from .arguments import model_parser


def main(arguments: list[str]) -> None:
    parser = model_parser(__doc__)
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/demo'))
    parser.add_argument('--iters', type=int, default=STEPS, help='of the retrofit: %(default)s')
    args = parser.parse_args(arguments)
    with quiet():
        demo(args.work_dir, args.cfg_options, args.iters, args.device)
