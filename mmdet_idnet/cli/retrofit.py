"""Add IDNet+ to a trained detector. Run it again to resume after an interruption."""

from pathlib import Path

from ..workflows.loading import read_config
from ..workflows.retrofit import retrofit
from ..workflows.sources import checkpoint_source
from .arguments import add_model, model_parser


def main(arguments: list[str]) -> None:
    parser = model_parser(__doc__)
    add_model(parser)
    add = parser.add_argument
    add('--work-dir', type=Path, help='default: work_dirs/<config>_idnet')
    add('--iters', type=int, help='training steps; by default set from the data')
    add('--seed', type=int, default=0)
    add('--no-flip', action='store_true', help='never mirror images, even if your training does')
    add('--no-colour', action='store_true', help='leave brightness and colours as they are')
    add('--overwrite', action='store_true', help='start again, in place of any run in the folder')
    args = parser.parse_args(arguments)
    cfg = read_config(args.config, args.cfg_options)
    checkpoint = checkpoint_source(args.checkpoint, args.config)
    work_dir = args.work_dir or Path('work_dirs') / f'{Path(cfg.filename).stem}_idnet'
    data = {key: False for key in ('flip', 'colour') if getattr(args, f'no_{key}')}
    settings = dict(data=data, device=args.device, overwrite=args.overwrite)
    print('\n' + retrofit(cfg, checkpoint, work_dir, args.iters, args.seed, **settings))
