"""A comparison as one self-contained HTML page."""

import base64
import os
from pathlib import Path

import cv2
import jinja2
import mmcv
import numpy as np

from .comparison import HEAVY_OVERLAP, Comparison
from .diagnosis import FATES
from .examples import COLOURS, errors_saved, marks_of
from .methods import AS_CONFIGURED, NMS, SOFT_NMS
from .tables import summary_rows

_EXAMPLES = 4  # of wins, and of losses
_MAX_SIDE = 900


def _example(comparison: Comparison, image: int, methods: list[str]) -> dict:
    path, pixels = comparison.split.paths[image], comparison.split.image(image)
    height, width = pixels.shape[:2]
    if max(height, width) > _MAX_SIDE:
        pixels = mmcv.imrescale(pixels, (_MAX_SIDE, _MAX_SIDE))
    jpeg = cv2.imencode('.jpg', pixels, [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
    return dict(
        index=image,
        name=os.path.basename(path),
        width=width,
        height=height,
        jpeg=base64.b64encode(jpeg.tobytes()).decode(),
        panels={method: marks_of(comparison, method, image) for method in methods},
    )


def render_report(comparison: Comparison) -> str:
    results = comparison.results
    dpps = [
        m
        for m, run in comparison.runs.items()
        if run.setting.selection.is_dpp and m != AS_CONFIGURED
    ]
    ours = max(dpps, key=lambda method: results['methods'][method]['tuning_mAP'])
    saved = errors_saved(comparison, ours, SOFT_NMS)
    examples = {
        title: [
            _example(comparison, int(image), [NMS, SOFT_NMS, ours])
            for image in np.argsort(-margins, kind='stable')[:_EXAMPLES]
            if margins[image] > 0
        ]
        for title, margins in (('wins', saved), ('loses', -saved))
    }
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string(Path(__file__).with_suffix('.html').read_text('utf-8'))
    return template.render(
        results=results,
        rows=summary_rows(results),
        classes=comparison.split.classes,
        ours=ours,
        tally=dict(wins=int((saved > 0).sum()), loses=int((saved < 0).sum())),
        examples=examples,
        colours=COLOURS,
        fates=FATES,
        heavy=HEAVY_OVERLAP,
    )
