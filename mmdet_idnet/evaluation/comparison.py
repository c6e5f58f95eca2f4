"""Tunes post-processes on one split and reports them on another."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..models import IDNet
from .average_precision import PROTOCOLS
from .bootstrap import interval, resampled_ap, resamples
from .diagnosis import FATES, Diagnosis, second_labels
from .methods import NMS, SOFT_NMS, Setting
from .metric import crowd_ap
from .outcomes import OVERLAPS, Outcomes
from .progress import progress
from .splits import Split
from .sweep import Run, best_of_each_method, sweep

HEAVY_OVERLAP = 0.5


class Comparison(NamedTuple):
    results: dict  # results.json
    split: Split  # the one reported on
    runs: dict[str, Run]  # each method's tuned run on it


def mean_aps(runs: Sequence[Run], split: Split) -> list[dict[str, float]]:
    evaluate = PROTOCOLS[split.protocol](split.truths, len(split.classes))
    return [evaluate(run.detections) for run in progress(runs, f'scoring {split.name}')]


def compare(model: IDNet, settings: Sequence[Setting], tuning: Split, report: Split) -> Comparison:
    tried = sweep(model, tuning, settings)
    tuning_ap = [values['mAP'] for values in mean_aps(tried, tuning)]
    winners = best_of_each_method(tried, tuning_ap)
    thresholds = [
        Outcomes(tried[index].detections, tuning.truths).best_threshold()
        for index in winners.values()
    ]
    del tried

    # The winners, and for reference every setting of the two rivals.
    rivals = [index for index, setting in enumerate(settings) if setting.method in (NMS, SOFT_NMS)]
    replayed = list(dict.fromkeys([*winners.values(), *rivals]))
    diagnosis = Diagnosis(model, dict(enumerate(thresholds)))
    runs = sweep(model, report, [settings[index] for index in replayed], diagnosis)
    report_ap = dict(zip(replayed, mean_aps(runs, report)))
    tuned = dict(zip(winners, runs))

    weights = resamples(len(report.indices))
    resampled = {
        method: resampled_ap(run.detections, report.truths, weights, report.protocol)
        for method, run in tuned.items()
    }
    methods = {
        method: dict(
            nms=settings[index].selection.nms,
            with_rin=settings[index].selection.with_rin,
            tuning_mAP=tuning_ap[index],
            **report_ap[index],
            difference=report_ap[index]['mAP'] - report_ap[winners[SOFT_NMS]]['mAP'],
            interval=interval(resampled[method] - resampled[SOFT_NMS]),
            **_measures(tuned[method], report, thresholds[place], weights),
            fates={fate: diagnosis.fates[place][fate] for fate in FATES},
        )
        for place, (method, index) in enumerate(winners.items())
    }
    counts = zip(report.classes, diagnosis.correct.tolist(), diagnosis.candidates.tolist())
    results = dict(
        protocol=report.protocol,
        score_thr=model.head.settings.score_thr,
        max_per_img=model.head.settings.max_per_img,
        max_candidates=model.head.settings.max_candidates,
        tuning=dict(split=tuning.name, images=len(tuning.indices)),
        report=dict(split=report.name, images=len(report.indices)),
        overlaps=OVERLAPS,
        methods=methods,
        candidates={name: dict(correct=correct, total=total) for name, correct, total in counts},
        sweep=[
            dict(
                method=setting.method,
                nms=setting.selection.nms,
                tuning_mAP=tuning_ap[index],
                mAP=report_ap[index]['mAP'] if index in report_ap else None,
            )
            for index, setting in enumerate(settings)
        ],
    )
    return Comparison(results, report, tuned)


def _measures(run: Run, split: Split, threshold: float, weights: np.ndarray) -> dict:
    """Everything about one tuned run but its AP on all images."""
    outcomes = Outcomes(run.detections, split.truths)
    image = np.repeat(np.arange(len(split.truths)), outcomes.true_counts)
    heavy = outcomes.overlap > HEAVY_OVERLAP
    found = heavy & (outcomes.found_at >= threshold)
    drawn = weights[:, image[heavy]].sum(1)
    pairs = zip(run.detections, split.truths)
    return dict(
        **crowd_ap(run.detections, split.truths, split.protocol, len(split.classes)),
        **outcomes.at(threshold),
        crowd_recall=[outcomes.crowd_recall(overlap) for overlap in OVERLAPS],
        crowd_recall_at_threshold=[outcomes.crowd_recall(t, threshold) for t in OVERLAPS],
        heavily_overlapped=dict(
            objects=int(heavy.sum()),
            found=int(found.sum()),
            interval=interval(weights[:, image[found]].sum(1) / np.where(drawn, drawn, np.nan)),
        ),
        second_labels=sum(second_labels(image, truth, threshold) for image, truth in pairs),
        network_ms=1000 * float(np.median(run.network_times)),
        selection_ms=1000 * float(np.median(run.selection_times)),
    )
