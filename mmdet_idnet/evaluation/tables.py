"""A comparison's results as a sentence and as tables, for the terminal and the page."""

from collections.abc import Sequence

from .bootstrap import MIN_IMAGES
from .comparison import HEAVY_OVERLAP
from .methods import NMS, SOFT_NMS, STOCK
from .outcomes import Outcomes

_USUAL_THRESHOLDS = (0.3, 0.5, 0.7)


def featured(results: dict) -> str:
    """The model as shipped, or for a stock one the DPP that did best in tuning."""
    rows = results['methods']
    others = (method for method in rows if method not in (STOCK, NMS, SOFT_NMS))
    return results['shipped'] or max(others, key=lambda method: rows[method]['tuning_mAP'])


def headline(results: dict) -> dict[str, str]:
    """The three methods that answer a user's question, with their titles."""
    rows, ours = results['methods'], featured(results)
    tuned = max((NMS, SOFT_NMS), key=lambda method: rows[method]['tuning_mAP'])
    return {STOCK: STOCK, tuned: f'With its best {tuned}', ours: ours}


def verdict(results: dict) -> str:
    ours = featured(results)
    gain, bounds = (results['methods'][ours][key] for key in ('difference', 'interval'))
    if bounds is None:
        return f'No verdict: that needs at least {MIN_IMAGES} images, with objects.'
    margin = (
        f'{100 * gain:+.1f} AP (95%: {100 * bounds[0]:+.1f} to {100 * bounds[1]:+.1f}) against '
        'your detector at its best'
    )
    if gain <= 0:
        return f'You are better off without {ours}: it is {margin}.'
    if bounds[0] <= 0:
        return f'Too close to call: {ours} is {margin}.'
    return f'{ours} is better: {margin}.'


def _percent(value: float | None) -> str:
    return '-' if value is None else f'{100 * value:.1f}'


def with_interval(difference: float, bounds: list[float] | None) -> str:
    if not bounds or not (difference or any(bounds)):
        return '-'
    return f'{100 * difference:+.1f} [{100 * bounds[0]:+.1f}, {100 * bounds[1]:+.1f}]'


def method_rows(results: dict, titles: dict[str, str] | None = None) -> list[list[str]]:
    """The heading, and a row for each method: by default all of them, with their times."""
    rows = []
    for method, title in (titles or {method: method for method in results['methods']}).items():
        row = results['methods'][method]
        hard = row['heavily_overlapped']
        cells = {
            'Method': title,
            'AP': _percent(row['mAP']),
            'Gain [95%]': with_interval(row['difference'], row['interval']),
            'AP50': _percent(row['mAP_50']),
            **({'Mask AP': _percent(row['mask_mAP'])} if 'mask_mAP' in row else {}),
            'F1': _percent(row['F1']),
            f'Overlap > {HEAVY_OVERLAP}': f'{hard["found"]} of {hard["objects"]}',
            'Count error': f'{row["count_error"]:.2f}',
        }
        if titles is None:
            cells['ms/image'] = f'{row["network_ms"] + row["selection_ms"]:.0f}'
        rows.append(cells)
    return [list(rows[0]), *(list(cells.values()) for cells in rows)]


def threshold_rows(before: Outcomes, after: Outcomes) -> list[list[str]]:
    """How many detections the usual thresholds keep, and how good they are."""
    rows = [['Threshold', 'Detections before', 'after', 'F1 before', 'after']]
    for threshold in _USUAL_THRESHOLDS:
        counts = [f'{side.counts(threshold).sum():,}' for side in (before, after)]
        f1s = [_percent(side.at(threshold)['F1']) for side in (before, after)]
        rows.append([str(threshold), *counts, *f1s])
    return rows


def as_text(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns: the first to the left, the rest to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows))
    lines = ['  '.join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
    return '\n'.join([lines[0], '-' * len(lines[0]), *lines[1:]])
