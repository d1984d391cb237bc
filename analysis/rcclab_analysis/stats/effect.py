"""How one statistic of a run changes between the arms, as log ratios of pairs, and how noisy those are."""

import math
from collections.abc import Hashable, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from msgspec import Struct

from rcclab_analysis.stats.quantiles import t_quantile

Verdict = Literal["slower", "faster", "same", "undecided", "invalid"]


class Spread(NamedTuple):
    """An estimate of the standard deviation of one pair's log ratio."""

    deviation: float
    degrees_of_freedom: int

    def half_width(self, tail: float, pairs: int) -> float:
        """Return how far above the truth the mean of `pairs` pairs lies with chance `tail`."""
        return t_quantile(self.degrees_of_freedom, 1 - tail) * self.deviation / math.sqrt(pairs)


class Effect(Struct, frozen=True, kw_only=True):
    """How one statistic of a run changes from the baseline to the candidate."""

    baseline: float
    candidate: float
    """Geometric means over the pairs, so that their ratio is the delta."""
    log_ratios: tuple[float, ...]
    """log(candidate / baseline) of each pair."""
    rounding: float
    """One rounding step of the log, relative to the smaller arm."""
    block_shifts: tuple[float, ...] = ()
    """How much log(baseline × candidate) moved from pair 1 to pair 2, from 3 to 4 and so on, within one allocation."""

    @classmethod
    def between(
        cls,
        baseline: Sequence[float],
        candidate: Sequence[float],
        resolution: float,
        allocations: Sequence[Hashable] = (),
    ) -> "Effect":
        """Take one positive value for each run, with the i-th of each side a pair, in the order run."""
        old, new = geometric_mean(baseline), geometric_mean(candidate)
        pairs = list(zip(baseline, candidate, strict=True))
        sums = [math.log(before) + math.log(after) for before, after in pairs]
        blocks = [at for at in range(1, len(pairs), 2) if not allocations or allocations[at] == allocations[at - 1]]
        return cls(
            baseline=old,
            candidate=new,
            log_ratios=tuple(math.log(after / before) for before, after in pairs),
            rounding=resolution / min(old, new),
            block_shifts=tuple(sums[at] - sums[at - 1] for at in blocks),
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

    def paired_spread(self) -> Spread:
        """From how the pairs' ratios differ, which needs two. What slows both runs of a pair does not enter it."""
        centre, freedom = self.log_ratio, self.pairs - 1
        return Spread(math.sqrt(sum((ratio - centre) ** 2 for ratio in self.log_ratios) / freedom), freedom)

    def block_spread(self) -> Spread:
        """Also from how neighbouring pairs differ in level. That gives two pairs a second degree of freedom."""
        paired = self.paired_spread()
        squares = paired.deviation**2 * paired.degrees_of_freedom + sum(shift**2 / 2 for shift in self.block_shifts)
        freedom = paired.degrees_of_freedom + len(self.block_shifts)
        return Spread(math.sqrt(squares / freedom), freedom)

    def around(self, half_width: float) -> tuple[float, float]:
        """Return the delta's interval in percent. It is never narrower than rounding, which can hide all noise."""
        half_width = max(half_width, self.rounding)
        return as_percent(self.log_ratio - half_width), as_percent(self.log_ratio + half_width)

    def interval(self, alpha: float) -> tuple[float, float] | None:
        """Return the paired t interval of the delta in percent, at confidence 1 − `alpha`. One pair gives none."""
        return self.around(self.paired_spread().half_width(alpha / 2, self.pairs)) if self.pairs > 1 else None


def geometric_mean(values: Sequence[float]) -> float:
    """Return the geometric mean, and equal values as they are."""
    return values[0] * math.exp(fmean([math.log(value / values[0]) for value in values]))


def as_percent(log_ratio: float) -> float:
    return 100 * math.expm1(min(log_ratio, 700))  # Two pairs far apart would overflow a float.
