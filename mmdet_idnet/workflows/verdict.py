"""Says whether a retrofitted model beats the detector that it was made from."""

from mmengine.config import Config

from ..evaluation.bootstrap import MIN_IMAGES, interval, resampled_ap, resamples
from ..evaluation.comparison import mean_aps
from ..evaluation.masks import mask_ap_with, scores_masks
from ..evaluation.methods import AS_CONFIGURED, NMS, SOFT_NMS, Setting, baseline_settings
from ..evaluation.outcomes import Outcomes
from ..evaluation.splits import Split
from ..evaluation.sweep import best_of_each_method, sweep
from ..evaluation.tables import as_text, threshold_rows
from ..models import IDNet
from .pasting import line_for

_BEFORE = 'Before'
_NAMES = {
    _BEFORE: 'Before: your config',
    NMS: 'Before, with NMS tuned here',
    SOFT_NMS: 'Before, with Soft-NMS tuned here',
    AS_CONFIGURED: 'After: IDNet+',
}


def advice(gain: float, bounds: list[float] | None, rival_line: str) -> str:
    """`gain` is IDNet+'s AP less that of the best setting without it."""
    if bounds is None:
        return f'No verdict: that needs at least {MIN_IMAGES} validation images, with objects.'
    margin = f'{100 * gain:+.1f} AP (95%: {100 * bounds[0]:+.1f} to {100 * bounds[1]:+.1f})'
    if gain <= 0:
        return (
            f'You are better off without IDNet+: {margin} against the best setting of your own '
            f'detector. Keep your checkpoint, with a config that inherits yours and says\n'
            f'{rival_line}'
        )
    if bounds[0] <= 0:
        return f'Too close to call: IDNet+ is {margin} against your detector at its best.'
    return f'IDNet+ is better: {margin} against your detector at its best.'


def before_and_after(model: IDNet, stock: Config, split: Split) -> str:
    before = Setting(_BEFORE, model.head.settings.stock)
    runs = sweep(model, split, [before, *baseline_settings(model.head)])
    aps = mean_aps(runs, split)
    best = best_of_each_method(runs, [values['mAP'] for values in aps])
    outcomes = {method: Outcomes(runs[i].detections, split.truths) for method, i in best.items()}
    with_masks = scores_masks(stock.get('val_evaluator'))
    heading = [f'On {len(split.indices)} validation images', 'AP', 'AP50', 'Best F1']
    rows = [heading + ['Mask AP'] * with_masks]
    for method, name in _NAMES.items():
        f1 = outcomes[method].at(outcomes[method].best_threshold())['F1']
        values = [aps[best[method]]['mAP'], aps[best[method]]['mAP_50'], f1]
        if with_masks:
            values.append(mask_ap_with(model, split, runs[best[method]].setting.selection))
        rows.append([name, *(f'{100 * value:.1f}' for value in values)])

    ours = best.pop(AS_CONFIGURED)
    rival = max(best.values(), key=lambda index: aps[index]['mAP'])
    weights = resamples(len(split.indices))
    ours_resampled, rival_resampled = (
        resampled_ap(runs[index].detections, split.truths, weights, split.protocol)
        for index in (ours, rival)
    )
    return '\n\n'.join(
        [
            as_text(rows),
            "Scores are on your detector's scale, so your thresholds keep their meaning:",
            as_text(threshold_rows(outcomes[_BEFORE], outcomes[AS_CONFIGURED])),
            advice(
                aps[ours]['mAP'] - aps[rival]['mAP'],
                interval(ours_resampled - rival_resampled),
                line_for(stock, runs[rival].setting.selection),
            ),
        ]
    )
