"""Compares every post-process that a checkpoint supports, and writes the report."""

import json
from pathlib import Path

from mmengine.config import Config

from ..datasets.checks import check_dataset
from ..evaluation.comparison import Comparison, compare
from ..evaluation.methods import all_settings, has_trained_rin
from ..evaluation.report import render_report
from ..evaluation.splits import tuning_and_report_splits
from ..evaluation.tables import as_text, summary_rows
from ..models.class_similarity import ClassSimilarity
from .loading import as_idnet, load_model


def run_comparison(
    cfg: Config, checkpoint: str, out: Path, class_similarity: str | None = None
) -> Comparison:
    model, _ = load_model(as_idnet(cfg), checkpoint)
    tuning, report, note = tuning_and_report_splits(cfg)
    for split in (tuning, report):
        check_dataset(split.dataset, model.roi_head)
    table = ClassSimilarity(class_similarity)
    table.check_count(len(report.classes))
    table.check_names(report.classes)
    if not has_trained_rin(model.roi_head):
        note += ' The checkpoint has no trained RIN for this config, so IDPP is left out.'
    print(note)
    out.mkdir(parents=True, exist_ok=True)

    comparison = compare(model, all_settings(model.roi_head, class_similarity), tuning, report)
    names = dict(config=Path(cfg.filename).name, checkpoint=Path(checkpoint).name)
    comparison.results.update(names, note=note)
    (out / 'results.json').write_text(json.dumps(comparison.results, indent=1), encoding='utf-8')
    (out / 'report.html').write_text(render_report(comparison), encoding='utf-8')
    return comparison


def summary(comparison: Comparison) -> str:
    return f'{comparison.results["note"]}\n\n{as_text(summary_rows(comparison.results))}'
