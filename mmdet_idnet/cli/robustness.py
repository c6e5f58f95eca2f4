"""Compare a model with tuned Soft-NMS on test images made greyer, darker, blurred and so on."""

from ..benchmark.robustness import HEADING, robustness_rows
from ..console import quiet, say
from ..evaluation.splits import tuning_and_report_splits
from ..evaluation.tables import as_text
from ..workflows.loading import load_model, read_config
from ..workflows.sources import checkpoint_source
from .arguments import add_model, model_parser


def main(arguments: list[str]) -> None:
    parser = model_parser(__doc__)
    add_model(parser, checkpoint_needed=True)
    args = parser.parse_args(arguments)
    with quiet():
        cfg = read_config(args.config, args.cfg_options)
        tuning, report, note = tuning_and_report_splits(cfg)
        checkpoint = checkpoint_source(args.checkpoint, args.config)
        model = load_model(cfg.model, checkpoint, report.classes, args.device)
        say(note)
        say(as_text([HEADING, *robustness_rows(model, tuning, report)]))
