"""Says whether a retrofitted model beats the detector that it was made from."""

from mmengine.config import Config

from ..evaluation.comparison import compare
from ..evaluation.masks import scores_masks
from ..evaluation.methods import STOCK, baseline_settings
from ..evaluation.outcomes import Outcomes
from ..evaluation.splits import Split
from ..evaluation.tables import as_text, headline, method_rows, threshold_rows, verdict
from ..models import IDNet
from .pasting import line_for


def before_and_after(model: IDNet, stock: Config, split: Split) -> str:
    with_masks = scores_masks(stock.get('val_evaluator'))
    results, _, runs = compare(model, baseline_settings(model), split, with_masks=with_masks)
    rows, ours = method_rows(results, headline(results)), results['shipped']
    rows[0][0] = f'On {len(split.indices):,} validation images'
    before, after = (Outcomes(runs[method].detections, split.truths) for method in (STOCK, ours))
    advice, row = verdict(results), results['methods'][ours]
    if row['interval'] and row['difference'] <= 0:
        line = line_for(stock, runs[results['rival']].setting)
        advice += f' Keep your checkpoint, with a config that inherits yours and says\n{line}'
    scale = "Scores are on your detector's scale, so your thresholds keep their meaning:"
    return '\n\n'.join(
        [as_text(rows), f'{scale}\n{as_text(threshold_rows(before, after))}', advice]
    )
