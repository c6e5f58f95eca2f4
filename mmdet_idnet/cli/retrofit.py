"""Add IDNet+ to a trained detector. Run it again to resume after an interruption."""

import dataclasses
from pathlib import Path

from ..console import quiet, say
from ..workflows.loading import read_config
from ..workflows.retrofit import Options, retrofit
from ..workflows.run_folder import RunFolder
from ..workflows.sources import checkpoint_source
from .arguments import add_model, model_parser, next_command


def main(arguments: list[str]) -> None:
    parser = model_parser(__doc__)
    add_model(parser)
    add = parser.add_argument
    add('--work-dir', type=Path, help='default: work_dirs/<config>_idnet')
    add('--iters', type=int, help='training steps; by default set from the data')
    add('--seed', type=int, default=0)
    add('--batch-size', type=int, help='images a step on each device: 1 on a CPU, 4 on a GPU')
    add('--amp', action='store_true', help='train in mixed precision, on a GPU')
    add('--launcher', choices=['none', 'pytorch', 'slurm', 'mpi'], default='none')
    add('--no-flip', action='store_true', help='never mirror images, even if your training does')
    add('--no-colour', action='store_true', help='keep brightness and colours, and add no noise')
    add('--overwrite', action='store_true', help='start again, in place of any run in the folder')
    args = parser.parse_args(arguments)
    options = Options(*(getattr(args, field.name) for field in dataclasses.fields(Options)))
    with quiet():
        cfg = read_config(args.config, args.cfg_options)
        checkpoint = checkpoint_source(args.checkpoint, args.config)
        folder = RunFolder(args.work_dir or Path('work_dirs') / f'{Path(cfg.filename).stem}_idnet')
        say('\n' + retrofit(cfg, checkpoint, folder.path, options))
        say(next_command('compare', folder.config, folder.model, '--out', folder.path / 'compare'))
