"""Split a row's nights into stretches of one level. This finds what no single night's gate can: a small step, or creep.

It is optimal partitioning under a Gaussian cost, with each night weighted by its pairs.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_FEWEST_NIGHTS = 6
_LEAST_NOISE = 0.001
"""Of one pair's log ratio. Rounded times can agree exactly, and a last digit that flips is no change."""
_MEDIAN_OF_HALF_NORMAL = 0.6745
_LARGEST_JUMP = 3
"""In standard deviations. A larger one between two nights is a change, and does not count in full as noise."""


class Stretch(NamedTuple):
    first: int
    last: int
    """Places in the nights given."""
    percent: float
    """The mean delta, in percent."""


def stretches(nights: Sequence[Sequence[float]]) -> list[Stretch]:
    """Take each night's log ratios, one for each pair. A night that stands alone is an outlier, and is in no level."""
    if not nights:
        return []
    values, weights = np.array([np.mean(night) for night in nights]), np.array([len(night) for night in nights], float)
    kept = np.arange(len(nights))
    bounds = [(0, len(kept))]
    if len(nights) >= _FEWEST_NIGHTS:
        # The test is made again each night on every row, so the penalty is well above the usual 2 log n.
        penalty = (12 + 2 * math.log(len(nights))) * _noise(nights, values, weights) ** 2
        while True:
            bounds = _partition(values[kept], weights[kept], penalty)
            alone = [start for start, end in bounds if end - start == 1]
            if not alone or len(alone) == len(kept):
                break
            kept = np.delete(kept, alone)
    parts = (kept[start:end] for start, end in bounds)
    levels = ((at, np.average(values[at], weights=weights[at])) for at in parts)
    return [Stretch(int(at[0]), int(at[-1]), 100 * math.expm1(level)) for at, level in levels]


def _noise(nights: Sequence[Sequence[float]], values: NDArray[np.float64], weights: NDArray[np.float64]) -> float:
    """Return the spread of one pair: as seen within nights, or between them where other nodes make that larger."""
    squares = sum(float(np.var(night)) * len(night) for night in nights)
    within = math.sqrt(squares / max(1, weights.sum() - len(nights)))
    jumps = np.abs(np.diff(values)) / np.sqrt(1 / weights[1:] + 1 / weights[:-1])
    typical = float(np.median(jumps)) / _MEDIAN_OF_HALF_NORMAL
    # Nights of one pair show no spread within them, and a median alone is too unsteady to rest the whole test on.
    between = math.sqrt(np.mean(np.minimum(jumps, _LARGEST_JUMP * max(typical, within)) ** 2))
    return max(within, typical, between, _LEAST_NOISE)


def _partition(values: NDArray[np.float64], weights: NDArray[np.float64], penalty: float) -> list[tuple[int, int]]:
    mass, total = (np.concatenate(([0], np.cumsum(terms))) for terms in (weights, weights * values))
    best, starts = np.zeros(len(values) + 1), [0]
    for end in range(1, len(values) + 1):
        # The sum of squares is the same for every partition, so only what the means explain is counted.
        costs = best[:end] - (total[end] - total[:end]) ** 2 / (mass[end] - mass[:end]) + penalty
        starts.append(int(costs.argmin()))
        best[end] = costs[starts[-1]]
    edges = [len(values)]
    while edges[-1]:
        edges.append(starts[edges[-1]])
    return list(itertools.pairwise(reversed(edges)))
