"""Tunes post-processes on one split and reports them on another."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..console import progress
from ..models import IDNet
from .average_precision import PROTOCOLS
from .bootstrap import interval, resampled_ap, resamples
from .diagnosis import FATES, Diagnosis, second_labels
from .masks import mask_ap_with
from .methods import RIVALS, SOFT_NMS, Setting, shipped_name
from .metric import crowd_ap
from .outcomes import OVERLAPS, Outcomes
from .splits import Split
from .sweep import Run, best_of_each_method, sweep

HEAVY_OVERLAP = 0.5


class Comparison(NamedTuple):
    results: dict  # results.json
    split: Split  # the one reported on
    runs: dict[str, Run]  # each method's tuned run on it


class Choice(NamedTuple):
    """What tuning chose for a method."""

    setting: Setting
    tuning_ap: float
    threshold: float  # for F1
    count_threshold: float


def tune(
    model: IDNet, settings: Sequence[Setting], split: Split
) -> tuple[list[Choice], list[Run], list[float]]:
    """Each method's choice and its run, and the AP of every setting."""
    runs = sweep(model, split, settings)
    evaluate = PROTOCOLS[split.protocol](split.truths, len(split.classes))
    aps = [evaluate(run.detections)['mAP'] for run in progress(runs, 'Scoring', lines=0)]
    choices, winners = [], best_of_each_method(runs, aps).values()
    for index in winners:
        outcomes = Outcomes(runs[index].detections, split.truths)
        thresholds = outcomes.steady_threshold(), outcomes.counting_threshold()
        choices.append(Choice(settings[index], aps[index], *thresholds))
    return choices, [runs[index] for index in winners], aps


def compare(
    model: IDNet,
    settings: Sequence[Setting],
    tuning: Split,
    report: Split | None = None,
    with_masks: bool = False,
) -> Comparison:
    """With no `report` split, the figures are the tuning split's, and losses are not traced."""
    choices, runs, aps = tune(model, settings, tuning)
    diagnosis = Diagnosis(model, [choice.threshold for choice in choices])
    if report is not None:
        runs = sweep(model, report, [choice.setting for choice in choices], diagnosis, timed=True)
    split, tuned = report or tuning, {run.setting.method: run for run in runs}
    rivals = [choice for choice in choices if choice.setting.method in RIVALS]
    rival = max(rivals, key=lambda choice: choice.tuning_ap).setting.method

    soft = Outcomes(tuned[SOFT_NMS].detections, split.truths)
    precision, weights = soft.at(soft.best_threshold())['precision'], resamples(len(split.indices))
    evaluate = PROTOCOLS[split.protocol](split.truths, len(split.classes))
    methods, resampled = {}, {}
    for place, (choice, run) in enumerate(zip(choices, runs)):
        method, selection, proposals = choice.setting
        by_class = evaluate.by_class(run.detections)
        resampled[method] = resampled_ap(run.detections, split.truths, weights, split.protocol)
        methods[method] = dict(
            nms=selection.nms,
            with_rin=selection.with_rin,
            proposals=proposals,
            tuning_mAP=choice.tuning_ap,
            **evaluate(run.detections),
            class_AP={split.classes[label]: value for label, value in by_class.items()},
            **_measures(run, split, choice, precision, weights),
            fates={fate: diagnosis.fates[place][fate] for fate in FATES},
        )
    for method, row in progress(methods.items(), 'Masks') if with_masks else ():
        row['mask_mAP'] = mask_ap_with(model, split, tuned[method].setting)
    for method, row in methods.items():
        row['difference'] = row['mAP'] - methods[rival]['mAP']
        row['interval'] = interval(resampled[method] - resampled[rival])

    counts = zip(split.classes, diagnosis.correct.tolist(), diagnosis.candidates.tolist())
    results = dict(
        protocol=split.protocol,
        score_thr=model.head.settings.score_thr,
        max_per_img=model.head.settings.max_per_img,
        max_candidates=model.head.settings.max_candidates,
        tuning=dict(split=tuning.name, images=len(tuning.indices)),
        report=dict(split=split.name, images=len(split.indices)),
        shipped=shipped_name(model),
        rival=rival,
        equal_precision=precision,
        overlaps=OVERLAPS,
        overlapped=[int((soft.overlap > overlap).sum()) for overlap in OVERLAPS],
        objects=dict(zip(split.classes, np.bincount(soft.labels).tolist())),
        methods=methods,
        candidates={name: dict(correct=correct, total=total) for name, correct, total in counts},
        sweep=[
            dict(method=method, nms=selection.nms, proposals=proposals, tuning_mAP=ap)
            for (method, selection, proposals), ap in zip(settings, aps)
        ],
    )
    return Comparison(results, split, tuned)


def _measures(
    run: Run, split: Split, choice: Choice, precision: float, weights: np.ndarray
) -> dict:
    """Everything about one tuned run but its AP on all images.

    Overlapped objects are counted at one `precision`, so that no method gains by a low threshold.
    """
    outcomes, threshold = Outcomes(run.detections, split.truths), choice.threshold
    equal = outcomes.threshold_for_precision(precision)
    found = outcomes.found_at >= (np.inf if equal is None else equal)
    image = np.repeat(np.arange(len(split.truths)), outcomes.true_counts)
    heavy = outcomes.overlap > HEAVY_OVERLAP
    drawn, drawn_found = (weights[:, image[rows]].sum(1) for rows in (heavy, heavy & found))
    miscounts = outcomes.counts(choice.count_threshold) - outcomes.true_counts
    pairs = zip(run.detections, split.truths)
    return dict(
        **crowd_ap(run.detections, split.truths, split.protocol, len(split.classes)),
        **outcomes.at(threshold) | dict(count_error=float(np.abs(miscounts).mean())),
        count_threshold=choice.count_threshold,
        count_bias=float(miscounts.mean()),
        crowd_recall=[outcomes.crowd_recall(overlap) for overlap in OVERLAPS],
        equal_precision_threshold=equal,
        overlapped_found=[int(found[outcomes.overlap > overlap].sum()) for overlap in OVERLAPS],
        heavily_overlapped=dict(
            objects=int(heavy.sum()),
            found=int((heavy & found).sum()),
            interval=interval(drawn_found / np.where(drawn, drawn, np.nan)),
        ),
        second_labels=sum(second_labels(image, truth, threshold) for image, truth in pairs),
        network_ms=1000 * float(np.median(run.network_times)),
        selection_ms=1000 * float(np.median(run.selection_times)),
    )
