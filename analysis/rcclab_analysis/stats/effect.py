"""How one statistic of a run changes between the arms, as log ratios of pairs, and how noisy those are."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from rcclab_analysis.stats.choices import Statistic
from rcclab_analysis.stats.quantiles import t_quantile

Runs = Sequence[Sequence[float]]
"""The steady step seconds of each run of one arm."""

BLOCK_PAIRS = 3
"""So many neighbouring pairs are taken to share a level. Over more of them, a drift would pass for noise."""
_JUMP_RATIO = 1.25

_STATISTICS: dict[Statistic, Callable[[Sequence[float]], float]] = {
    "median": median,
    "mean": fmean,
    "p95": lambda steps: float(np.percentile(steps, 95)),
    "p99": lambda steps: float(np.percentile(steps, 99)),
}


class Spread(NamedTuple):
    """An estimate of the standard deviation of one pair's log ratio."""

    deviation: float
    degrees_of_freedom: float

    @property
    def squares(self) -> float:
        return self.deviation**2 * self.degrees_of_freedom

    def half_width(self, level: float, pairs: int) -> float:
        """Return how far from the truth the mean of `pairs` pairs lies with chance `level`."""
        return t_quantile(self.degrees_of_freedom, 1 - level / 2) * self.deviation / math.sqrt(pairs)


class Effect(Struct, frozen=True, kw_only=True):
    """How one statistic of a run changes from the baseline to the candidate."""

    statistic: Statistic
    baseline: float
    candidate: float
    """Geometric means over the pairs, so that their ratio is the delta."""
    log_ratios: tuple[float, ...]
    """log(candidate / baseline) of each pair."""
    rounding: float
    """How far the log's rounding can move the log ratio."""
    blocks: tuple[tuple[float, ...], ...]
    """log(baseline × candidate) of each pair, in blocks of neighbours that should share a level."""

    @classmethod
    def between(
        cls, statistic: Statistic, baseline: Runs, candidate: Runs, resolution: float, allocations: Sequence[Hashable]
    ) -> "Effect":
        """The i-th runs of the two sides make a pair, and the pairs are in the order run."""
        before, after = ([_STATISTICS[statistic](run) for run in side] for side in (baseline, candidate))
        old, new = geometric_mean(before), geometric_mean(after)
        pairs = list(zip(before, after, strict=True))
        if statistic == "mean":
            resolution *= max(fmean(map(_rounding_left_in_mean, side)) for side in (baseline, candidate))
        return cls(
            statistic=statistic,
            baseline=old,
            candidate=new,
            log_ratios=tuple(math.log(second / first) for first, second in pairs),
            rounding=resolution / min(old, new),
            blocks=_blocks(pairs, allocations),
        )

    @property
    def pairs(self) -> int:
        return len(self.log_ratios)

    @property
    def log_ratio(self) -> float:
        return fmean(self.log_ratios)

    @property
    def delta_percent(self) -> float:
        return as_percent(self.log_ratio)

    def spread(self) -> Spread:
        """From how the pairs' ratios differ, and how neighbouring pairs differ in level. One pair shows none."""
        groups = (self.log_ratios, *self.blocks)
        squares, freedom = sum(map(_squares, groups)), sum(len(group) - 1 for group in groups)
        return Spread(math.sqrt(squares / max(freedom, 1)), freedom)

    def around(self, half_width: float) -> tuple[float, float]:
        """Return the delta's interval in percent. It is never narrower than rounding, which can hide all noise."""
        half_width = max(half_width, self.rounding)
        return as_percent(self.log_ratio - half_width), as_percent(self.log_ratio + half_width)

    def interval(self, alpha: float) -> tuple[float, float] | None:
        """Return the textbook paired t interval in percent, at confidence 1 − `alpha`. No verdict goes by it."""
        if self.pairs < 2:
            return None
        return self.around(Spread(float(np.std(self.log_ratios, ddof=1)), self.pairs - 1).half_width(alpha, self.pairs))


def _blocks(pairs: Sequence[tuple[float, float]], allocations: Sequence[Hashable]) -> tuple[tuple[float, ...], ...]:
    """A block ends early at a new allocation, and where both arms' times jump. Pairing cancels such a change."""
    blocks: list[list[float]] = []
    for at, (old, new) in enumerate(pairs):
        moves = (old / pairs[at - 1][0], new / pairs[at - 1][1])
        jumped = min(moves) > _JUMP_RATIO or max(moves) < 1 / _JUMP_RATIO
        if at % BLOCK_PAIRS == 0 or jumped or (allocations and allocations[at] != allocations[at - 1]):
            blocks.append([])
        blocks[-1].append(math.log(old) + math.log(new))
    return tuple(map(tuple, blocks))


def _squares(values: Sequence[float]) -> float:
    centre = fmean(values)
    return sum((value - centre) ** 2 for value in values)


def _rounding_left_in_mean(steps: Sequence[float]) -> float:
    """Return a share of one rounding step. The errors cancel once a third of the steps differ from the commonest."""
    differing = 1 - max(Counter(steps).values()) / len(steps)
    return max(0.0, 1 - 3 * differing)


def geometric_mean(values: Sequence[float]) -> float:
    """Return the geometric mean, and equal values as they are."""
    return values[0] * math.exp(fmean([math.log(value / values[0]) for value in values]))


def as_percent(log_ratio: float) -> float:
    return 100 * math.expm1(min(log_ratio, 700))  # Two pairs far apart would overflow a float.
