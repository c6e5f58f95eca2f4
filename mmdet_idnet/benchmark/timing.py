"""Times rivals fairly on a machine whose speed drifts."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch


def race(
    rivals: dict[str, Callable[[Any], Any]],
    inputs: Sequence,
    rounds: int,
    load: Callable[[Any], Any] = lambda item: item,
) -> dict[str, float]:
    """Each rival's milliseconds an input: the mean over inputs of the median over rounds.

    Rivals take turns on every input, after one untimed call each. Nor is `load` timed.
    """
    for function in rivals.values():
        function(load(inputs[0]))
    seconds = np.empty((rounds, len(inputs), len(rivals)))
    for turn in np.ndindex(rounds, len(inputs)):
        item = load(inputs[turn[1]])
        for place, function in enumerate(rivals.values()):
            start = time.perf_counter()
            function(item)
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            seconds[turn][place] = time.perf_counter() - start
    return dict(zip(rivals, 1000 * np.median(seconds, 0).mean(0)))


HEADING = ['Case', 'Ours, ms', 'Peer', 'Peer, ms', 'Ratio']


def row(case: str, times: dict[str, float], ours: str, peer: str) -> list[str]:
    ratio = times[ours] / times[peer]
    return [case, f'{times[ours]:.2f}', peer, f'{times[peer]:.2f}', f'{ratio:.3f}']
