"""Tables, for the terminal and the page."""

from .outcomes import Outcomes

_USUAL_THRESHOLDS = (0.3, 0.5, 0.7)


def _percent(value: float | None) -> str:
    return '-' if value is None else f'{100 * value:.1f}'


def _difference(row: dict) -> str:
    if not row['interval'] or not (row['difference'] or any(row['interval'])):
        return '-'
    low, high = (100 * bound for bound in row['interval'])
    return f'{100 * row["difference"]:+.1f} [{low:+.1f}, {high:+.1f}]'


def summary_rows(results: dict) -> list[list[str]]:
    """The heading, and a row for each method."""
    heading = ['Method', 'AP', 'vs Soft-NMS [95%]', 'AP50', 'Crowd AP', 'F1', 'Threshold']
    heading += ['Count error', 'ms/image', 'Selection ms']
    with_masks = any('mask_mAP' in row for row in results['methods'].values())
    return [heading + ['Mask AP'] * with_masks] + [
        [
            method,
            _percent(row['mAP']),
            _difference(row),
            _percent(row['mAP_50']),
            _percent(row.get('crowd_mAP')),
            _percent(row['F1']),
            f'{row["threshold"]:.3f}',
            f'{row["count_error"]:.2f}',
            f'{row["network_ms"] + row["selection_ms"]:.0f}',
            f'{row["selection_ms"]:.2f}',
            *[_percent(row.get('mask_mAP'))] * with_masks,
        ]
        for method, row in results['methods'].items()
    ]


def threshold_rows(before: Outcomes, after: Outcomes) -> list[list[str]]:
    """How many detections the usual thresholds keep, and how good they are."""
    rows = [['Threshold', 'Detections before', 'after', 'F1 before', 'after']]
    for threshold in _USUAL_THRESHOLDS:
        counts = [f'{(side.scores >= threshold).sum():,}' for side in (before, after)]
        f1s = [_percent(side.at(threshold)['F1']) for side in (before, after)]
        rows.append([str(threshold), *counts, *f1s])
    return rows


def as_text(rows: list[list[str]]) -> str:
    """Aligned columns: the first to the left, the rest to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows))
    lines = ['  '.join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
    return '\n'.join([lines[0], '-' * len(lines[0]), *lines[1:]])
