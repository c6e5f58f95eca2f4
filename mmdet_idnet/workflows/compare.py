"""Compares every post-process that a checkpoint supports, and writes the report."""

import json
from pathlib import Path

from mmengine.config import Config

from ..config_text import config_text
from ..console import log_to, say
from ..datasets.checks import check_dataset, fingerprint
from ..engine.preflight import check_same_classes
from ..errors import InputError
from ..evaluation.comparison import Comparison, compare
from ..evaluation.masks import scores_masks
from ..evaluation.methods import all_settings
from ..evaluation.report import render_report
from ..evaluation.splits import tuning_and_report_splits
from ..evaluation.tables import as_text, method_rows, verdict
from ..files import write_text
from ..models.class_similarity import ClassSimilarity
from ..models.conversion import head_of
from ..models.parity import check_parity
from .loading import load_model
from .pasting import line_for
from .run_folder import sha256
from .sources import local_checkpoint

_RESULTS, _REPORT, _BASE = 'results.json', 'report.html', 'compared.py'


def _refuse_to_overwrite(out: Path, inputs: str) -> None:
    """The results of the very same inputs can be made again, and so may go."""
    present = [name for name in (_RESULTS, _REPORT, _BASE) if (out / name).exists()]
    try:
        same = json.loads((out / _RESULTS).read_bytes())['inputs_sha256'] == inputs
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        same = False
    if present and not same:
        raise InputError(
            f'{out / present[0]} is from another comparison. Choose another --out, or pass '
            '--overwrite.'
        )


def run_comparison(
    cfg: Config,
    checkpoint: str,
    out: Path,
    class_similarity: str | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> Comparison:
    head_of(cfg.model)  # which refuses a model with no NMS, before its data is looked for
    tuning, report, note = tuning_and_report_splits(cfg)
    datasets = list({id(split.dataset): split.dataset for split in (tuning, report)}.values())
    for dataset in datasets:
        check_dataset(dataset)
    check_same_classes(dict(val=tuning.classes, test=report.classes))
    table = ClassSimilarity(class_similarity)
    table.check_count(len(report.classes))
    table.check_names(report.classes)
    weights, text = local_checkpoint(checkpoint), config_text(cfg)
    model = load_model(cfg.model, weights, report.classes, device)
    parts = [text, sha256(Path(weights).read_bytes()), *map(fingerprint, datasets)]
    inputs = sha256(repr([*parts, table.table is not None and table.table.tolist()]).encode())
    if not overwrite:
        _refuse_to_overwrite(out, inputs)
    check_parity(model, cfg.model, tuning.dataset)
    if not model.head.has_trained_rin:
        note += ' The checkpoint has no trained RIN for this config, so IDPP is left out.'
    log_to(out / 'compare.log')
    say(note)

    with_masks = scores_masks([cfg.get('val_evaluator'), cfg.get('test_evaluator')])
    comparison = compare(model, all_settings(model, class_similarity), tuning, report, with_masks)
    for method, row in comparison.results['methods'].items():
        row['test_cfg'] = line_for(cfg, comparison.runs[method].setting)
    names = dict(config=Path(cfg.filename).name, checkpoint=Path(checkpoint).name)
    comparison.results.update(names, note=note, inputs_sha256=inputs, base=str(out / _BASE))
    write_text(out / _RESULTS, json.dumps(comparison.results, indent=1), overwrite=True)
    write_text(out / _BASE, text, overwrite=True)
    write_text(out / _REPORT, render_report(comparison), overwrite=True)
    return comparison


def summary(comparison: Comparison) -> str:
    return f'{as_text(method_rows(comparison.results))}\n\n{verdict(comparison.results)}'
