"""The paired t interval on log ratios, and the verdict that follows from it."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from msgspec import Struct
from scipy.special import stdtrit

Verdict = Literal["slower", "faster", "same", "undecided", "invalid"]

ALPHA = 0.05
"""The chance that a row of two equal arms comes out `slower` or `faster`, over all its looks."""

MOST_PAIRS = 1000
"""The estimate of the pairs needed gives up here."""


def look_alpha(min_pairs: int, max_pairs: int) -> float:
    """Return the level of one look, where there is one after each pair from `min_pairs` to `max_pairs`.

    This is Bonferroni's split. The textbook Pocock level assumes a known variance, and is too lax for a t test.
    """
    return ALPHA / max(1, max_pairs - max(2, min_pairs) + 1)


class Effect(Struct, frozen=True, kw_only=True):
    """How one statistic of a run changes from the baseline to the candidate."""

    baseline: float
    candidate: float
    """Geometric means over the pairs, so that their ratio is the delta."""
    log_ratios: tuple[float, ...]
    """log(candidate / baseline) of each pair."""
    rounding: float
    """One rounding step of the log, relative to the smaller arm."""

    @classmethod
    def between(cls, baseline: Sequence[float], candidate: Sequence[float], resolution: float) -> "Effect":
        """Take one positive value for each run, with the i-th of each side a pair."""
        old, new = geometric_mean(baseline), geometric_mean(candidate)
        ratios = tuple(math.log(after / before) for before, after in zip(baseline, candidate, strict=True))
        return cls(baseline=old, candidate=new, log_ratios=ratios, rounding=resolution / min(old, new))

    @property
    def delta_percent(self) -> float:
        return _percent(fmean(self.log_ratios))

    def interval(self, alpha: float) -> tuple[float, float] | None:
        """Return the two-sided interval of the delta in percent, at confidence 1 − `alpha`. One pair gives none."""
        return self._interval(alpha, len(self.log_ratios)) if len(self.log_ratios) > 1 else None

    def verdict(self, alpha: float, margin_percent: float) -> Verdict:
        interval = self.interval(alpha)
        return _verdict(*interval, margin_percent) if interval else "undecided"

    def pairs_needed(self, alpha: float, margin_percent: float) -> int | None:
        """Estimate how many more pairs would give a verdict, if the delta and its spread stayed as they are."""
        done = len(self.log_ratios)
        if done < 2:
            return None
        totals = range(done, MOST_PAIRS + 1)
        more = bisect_left(
            totals, True, key=lambda n: _verdict(*self._interval(alpha, n), margin_percent) != "undecided"
        )
        return more if more < len(totals) else None

    def _interval(self, alpha: float, pairs: int) -> tuple[float, float]:
        centre = fmean(self.log_ratios)
        variance = sum((ratio - centre) ** 2 for ratio in self.log_ratios) / (len(self.log_ratios) - 1)
        # Rounded times can agree exactly in every pair, which would give an interval of no width.
        half = max(float(stdtrit(pairs - 1, 1 - alpha / 2)) * math.sqrt(variance / pairs), self.rounding)
        return _percent(centre - half), _percent(centre + half)


def geometric_mean(values: Sequence[float]) -> float:
    """Return the geometric mean, and equal values as they are."""
    return values[0] * math.exp(fmean([math.log(value / values[0]) for value in values]))


def _percent(log_ratio: float) -> float:
    return 100 * math.expm1(min(log_ratio, 700))  # Two pairs far apart would overflow a float.


def _verdict(low: float, high: float, margin: float) -> Verdict:
    if low > 0:
        return "slower"
    if high < 0:
        return "faster"
    return "same" if -margin <= low and high <= margin else "undecided"
