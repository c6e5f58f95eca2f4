"""Add IDNet+ to a trained Faster R-CNN. Run it again to resume after an interruption."""

from pathlib import Path

from ..workflows.loading import read_config
from ..workflows.retrofit import retrofit
from .arguments import parser_with_options


def main(arguments: list[str]) -> None:
    parser = parser_with_options(__doc__)
    parser.add_argument('config', help='the stock Faster R-CNN config')
    parser.add_argument('checkpoint', help='its checkpoint, a local file')
    parser.add_argument('--work-dir', type=Path, help='default: work_dirs/<config>_idnet')
    parser.add_argument('--iters', type=int, help='training steps; by default set from the data')
    parser.add_argument('--seed', type=int, default=0)
    args = parser.parse_args(arguments)
    work_dir = args.work_dir or Path('work_dirs') / f'{Path(args.config).stem}_idnet'
    cfg = read_config(args.config, args.cfg_options)
    print('\n' + retrofit(cfg, args.checkpoint, work_dir, args.iters, args.seed))
