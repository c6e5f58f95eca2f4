"""Detect and count the objects in an image, a folder of images or a video."""

from pathlib import Path

from ..console import quiet, say
from ..errors import InputError
from ..workflows.loading import read_config
from ..workflows.predict import predict
from ..workflows.sources import checkpoint_source
from .arguments import add_model, model_parser, next_command


def main(arguments: list[str]) -> None:
    parser = model_parser(__doc__)
    add_model(parser, checkpoint_needed=True)
    add = parser.add_argument
    add('source', type=Path, help='an image, a folder or a video')
    add('--out', type=Path, default=Path('work_dirs/predict'), help='default: %(default)s')
    add('--score-thr', type=float, help="count and draw from this score up; default: the model's")
    add('--batch-size', type=int, help='default: 1 on a CPU, and 8 on a GPU')
    add('--no-pictures', action='store_true', help='draw nothing, which is faster')
    add('--overwrite', action='store_true', help='replace earlier results in --out')
    args = parser.parse_args(arguments)
    with quiet():
        text, failure = predict(
            read_config(args.config, args.cfg_options),
            checkpoint_source(args.checkpoint, args.config),
            *(args.source, args.out, args.score_thr, args.batch_size, not args.no_pictures),
            *(args.device, args.overwrite),
        )
        say(text)
        if failure:
            raise InputError(failure)
        say(next_command('export', args.config, args.checkpoint, '--out', args.out / 'model.onnx'))
