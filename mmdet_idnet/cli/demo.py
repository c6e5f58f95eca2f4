"""Train a small IDNet+ on generated scenes and compare it with NMS. Needs no download."""

from pathlib import Path

from ..workflows.demo import demo
from .arguments import model_parser


def main(arguments: list[str]) -> None:
    parser = model_parser(__doc__)
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/demo'))
    args = parser.parse_args(arguments)
    print(demo(args.work_dir, args.cfg_options, args.device))
