"""A comparison as one self-contained HTML page."""

import base64
import os
from pathlib import Path

import cv2
import jinja2
import numpy as np
from matplotlib.ticker import MaxNLocator

from .comparison import HEAVY_OVERLAP, Comparison
from .diagnosis import FATES
from .examples import COLOURS, SIDE, close_ups, only_found_by
from .tables import featured, headline, method_rows, verdict

_EXAMPLES = 6  # of objects won, and of objects lost
_MIN_OBJECTS = 10  # behind a point of a curve


def _jpeg(pixels: np.ndarray) -> str:
    return base64.b64encode(cv2.imencode('.jpg', pixels)[1].tobytes()).decode()


def _recall_chart(results: dict, methods: list[str]) -> dict | None:
    """Percentages, with ticks that span just those."""
    totals = [count for count in results['overlapped'] if count >= _MIN_OBJECTS]
    if len(totals) < 2:
        return None
    curves = {
        method: 100
        * np.divide(results['methods'][method]['overlapped_found'][: len(totals)], totals)
        for method in methods
    }
    values = np.concatenate(list(curves.values()))
    low, high = max(values.min() - 1, 0), min(values.max() + 1, 100)
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10], integer=True).tick_values(low, high)
    return dict(totals=totals, curves=curves, ticks=ticks.tolist())


def render_report(comparison: Comparison) -> str:
    results = comparison.results
    titles, ours = headline(results), featured(results)
    rival = list(titles)[1]
    changed = dict(
        won=only_found_by(comparison, ours, rival), lost=only_found_by(comparison, rival, ours)
    )
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters.update(jpeg=_jpeg, basename=os.path.basename)
    template = environment.from_string(Path(__file__).with_suffix('.html').read_text('utf-8'))
    return template.render(
        results=results,
        verdict=verdict(results),
        titles=titles,
        ours=ours,
        rival=rival,
        headline_rows=method_rows(results, titles),
        all_rows=method_rows(results),
        chart=_recall_chart(results, list(titles)),
        changed=changed,
        examples={
            outcome: close_ups(comparison, objects, [rival, ours], _EXAMPLES)
            for outcome, objects in changed.items()
        },
        classes=comparison.split.classes,
        paths=comparison.split.paths,
        side=SIDE,
        colours=COLOURS,
        fates=FATES,
        heavy=HEAVY_OVERLAP,
    )
