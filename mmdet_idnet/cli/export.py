"""Write a detector, with IDNet+ if it has it, as one ONNX file."""

from pathlib import Path

from ..console import quiet, say
from ..devices import choose_device
from ..errors import InputError
from ..workflows.export import export
from ..workflows.loading import read_config
from ..workflows.sources import checkpoint_source
from .arguments import add_model, model_parser


def main(arguments: list[str]) -> None:
    parser = model_parser(__doc__)
    add_model(parser)
    add = parser.add_argument
    add('--out', type=Path, required=True, metavar='FILE.onnx')
    add('--images', type=Path, help="to check the file on; by default the config's test images")
    add('--overwrite', action='store_true', help='replace the file if it exists')
    args = parser.parse_args(arguments)
    if args.device and choose_device(args.device) != 'cpu':
        raise InputError('Export traces and checks on the CPU: pass --device cpu, or leave it out')
    with quiet():
        cfg = read_config(args.config, args.cfg_options)
        checkpoint = checkpoint_source(args.checkpoint, args.config)
        export(cfg, checkpoint, args.out, args.images, args.overwrite)
        say('Next: run it with ONNX Runtime alone, as docs/deployment.md shows')
