"""A comparison's main table, for the terminal and the page."""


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
    return [heading] + [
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
        ]
        for method, row in results['methods'].items()
    ]


def as_text(rows: list[list[str]]) -> str:
    """Aligned columns: the first to the left, the rest to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows))
    lines = ['  '.join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
    return '\n'.join([lines[0], '-' * len(lines[0]), *lines[1:]])
