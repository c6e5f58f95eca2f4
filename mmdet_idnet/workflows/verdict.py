"""Says whether a retrofitted model beats the detector that it was made from."""

from ..evaluation.bootstrap import interval, resampled_ap, resamples
from ..evaluation.comparison import mean_aps
from ..evaluation.methods import AS_CONFIGURED, NMS, SOFT_NMS, Setting, baseline_settings
from ..evaluation.outcomes import Outcomes
from ..evaluation.splits import Split
from ..evaluation.sweep import best_of_each_method, sweep
from ..evaluation.tables import as_text
from ..models import IDNet

_BEFORE = 'Before'
_NAMES = {
    _BEFORE: 'Before: your config',
    NMS: 'Before, with NMS tuned here',
    SOFT_NMS: 'Before, with Soft-NMS tuned here',
    AS_CONFIGURED: 'After: IDNet+',
}


def advice(gain: float, bounds: list[float] | None, rival: Setting) -> str:
    """`gain` is IDNet+'s AP less that of the best setting without it."""
    margin = f'{100 * gain:+.1f} AP'
    if bounds:
        margin += f' (95%: {100 * bounds[0]:+.1f} to {100 * bounds[1]:+.1f})'
    if gain <= 0:
        return (
            f'You are better off without IDNet+: {margin} against the best setting of your own '
            f'detector. Keep your checkpoint, with\n  {rival.test_cfg()}'
        )
    if not bounds or bounds[0] <= 0:
        return f'Too close to call: IDNet+ is {margin} against your detector at its best.'
    return f'IDNet+ is better: {margin} against your detector at its best.'


def _thresholds(before: Outcomes, after: Outcomes) -> list[list[str]]:
    rows = [['Old threshold', 'Precision', 'Old recall', 'New threshold', 'New recall']]
    best = before.best_threshold()
    for old, name in sorted({0.3: '0.3', 0.5: '0.5', best: f'{best:.3f} (best F1)'}.items()):
        was = before.at(old)
        new = after.threshold_for_precision(was['precision']) if was['recall'] else None
        now = ['none', '-'] if new is None else [f'{new:.3f}', f'{after.at(new)["recall"]:.1%}']
        rows.append([name, f'{was["precision"]:.1%}', f'{was["recall"]:.1%}', *now])
    return rows


def before_and_after(model: IDNet, old_nms: dict, split: Split) -> str:
    runs = sweep(model, split, [Setting.of(_BEFORE, old_nms), *baseline_settings(model.roi_head)])
    aps = mean_aps(runs, split)
    best = best_of_each_method(runs, [values['mAP'] for values in aps])
    outcomes = {method: Outcomes(runs[i].detections, split.truths) for method, i in best.items()}
    rows = [[f'On {len(split.indices)} validation images', 'AP', 'AP50', 'Best F1']]
    for method, name in _NAMES.items():
        f1 = outcomes[method].at(outcomes[method].best_threshold())['F1']
        values = (aps[best[method]]['mAP'], aps[best[method]]['mAP_50'], f1)
        rows.append([name, *(f'{100 * value:.1f}' for value in values)])

    ours = best.pop(AS_CONFIGURED)
    rival = max(best.values(), key=lambda index: aps[index]['mAP'])
    weights = resamples(len(split.indices))
    own, other = (
        resampled_ap(runs[index].detections, split.truths, weights, split.protocol)
        for index in (ours, rival)
    )
    return '\n\n'.join(
        [
            as_text(rows),
            'Scores have a new scale. These thresholds keep your old precision:',
            as_text(_thresholds(outcomes[_BEFORE], outcomes[AS_CONFIGURED])),
            advice(
                aps[ours]['mAP'] - aps[rival]['mAP'], interval(own - other), runs[rival].setting
            ),
        ]
    )
