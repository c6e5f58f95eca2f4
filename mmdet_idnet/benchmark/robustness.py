"""Does the gain hold on images unlike those that the model was tuned on?"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from ..errors import InputError
from ..evaluation.average_precision import PROTOCOLS
from ..evaluation.bootstrap import interval, resampled_ap, resamples
from ..evaluation.comparison import tune
from ..evaluation.methods import SOFT_NMS, baseline_settings, shipped_name
from ..evaluation.outcomes import Outcomes
from ..evaluation.splits import Split
from ..evaluation.sweep import sweep
from ..evaluation.tables import with_interval
from ..models import IDNet

HEADING = ['Images', 'Soft-NMS AP', 'Ours', 'Gain [95%]', 'Soft-NMS F1', 'Ours', 'Gain [95%]']
# Training never compresses, and seldom goes as far as this in the other ways.
CHANGES = {
    'A fifth of the colour': lambda x, _: 0.2 * x + 0.8 * x.mean(2, keepdims=True),
    '0.4 of the brightness': lambda x, _: 0.4 * x,
    'Blurred by 1.2 px': lambda x, _: cv2.GaussianBlur(x, (0, 0), 1.2),
    'Noise of 12 levels': lambda x, rng: x + rng.normal(0, 12, x.shape),
    'JPEG quality 15': lambda x, _: cv2.imdecode(
        cv2.imencode('.jpg', x, [cv2.IMWRITE_JPEG_QUALITY, 15])[1], cv2.IMREAD_COLOR
    ),
    'Rescaled by 0.6': lambda x, _: cv2.resize(x, None, fx=0.6, fy=0.6),
    'Rescaled by 1.6': lambda x, _: cv2.resize(x, None, fx=1.6, fy=1.6),
}


@dataclass
class _ChangedSplit(Split):
    """The change comes after the test pipeline, which would undo a rescaling."""

    multiple: int = 1

    def sample(self, position: int) -> dict:
        packed = super().sample(position)
        old, meta = packed['inputs'].permute(1, 2, 0).contiguous().numpy(), packed['data_samples']
        if old.dtype != np.uint8 or old.shape[2] != 3:
            raise InputError('These changes are defined for 8-bit colour images alone')
        new = CHANGES[self.name](old, np.random.default_rng(position))
        zoom = np.divide(new.shape[1::-1], old.shape[1::-1])
        factors = tuple(zoom * meta.get('scale_factor', (1, 1)))
        meta.set_metainfo(dict(img_shape=new.shape[:2], scale_factor=factors))
        # A pipeline that pads, as RTMDet's does, may leave nothing else to pad.
        extra = -np.array(new.shape[:2]) % np.gcd(old.shape[:2], self.multiple)
        new = np.pad(
            new.clip(0, 255).astype(np.uint8), [(0, extra[0]), (0, extra[1]), (0, 0)], 'edge'
        )
        return dict(packed, inputs=torch.from_numpy(new).permute(2, 0, 1))


def robustness_rows(model: IDNet, tuning: Split, report: Split) -> Iterator[list[str]]:
    """Settings and thresholds are chosen on the unchanged `tuning` split, as a user's would be."""
    methods = (SOFT_NMS, shipped_name(model))
    if methods[1] is None:
        raise InputError('This is a stock detector, so there is no gain to test')
    choices = tune(model, [s for s in baseline_settings(model) if s.method in methods], tuning)[0]
    evaluate = PROTOCOLS[report.protocol](report.truths, len(report.classes))
    weights, stride = resamples(len(report.indices)), max(shape.stride for shape in model.shapes)
    for name in CHANGES:
        split = _ChangedSplit(name, report.dataset, report.indices, multiple=stride)
        aps, f1s = [], []
        for choice, run in zip(choices, sweep(model, split, [c.setting for c in choices])):
            resampled = resampled_ap(run.detections, report.truths, weights, report.protocol)
            aps.append([evaluate(run.detections)['mAP'], *resampled])
            outcomes = Outcomes(run.detections, report.truths)
            every = np.vstack([np.ones(len(report.indices)), weights])
            f1s.append(outcomes.weighted_f1(choice.threshold, every))
        row = [name]
        for rival, ours in map(np.array, (aps, f1s)):
            gain = with_interval(ours[0] - rival[0], interval(ours[1:] - rival[1:]))
            row += [f'{100 * rival[0]:.1f}', f'{100 * ours[0]:.1f}', gain]
        yield row
