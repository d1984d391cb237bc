"""The one rule that turns pairs into an interval and a verdict. docs/method.md explains it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from rcclab_analysis.stats.choices import Statistic
from rcclab_analysis.stats.effect import BLOCK_PAIRS, Effect, Spread
from rcclab_analysis.stats.estimate import Estimate

Verdict = Literal["slower", "faster", "same", "undecided", "invalid"]

CONFIDENCE_PERCENT = 95.0
"""Over all the looks at a row together."""
_LEVEL = 0.03
"""The interval after n pairs misses with this chance / n. Neighbouring looks mostly agree, so all stay near 5 %."""
UNCORRECTED_ROWS = 5
USUAL_NOISE = Spread(0.0015, 1.5)
"""The prior where no earlier comparison gives one. Its size and its weight are fitted to published GPU runs."""
NODE_SET_DEVIATION = 0.0097
"""Of one config's step time over sets of nodes, at the 90th percentile of published runs."""
HUGE_RATIO = 1.25
"""An effect beyond this ratio, either way, is plain from two pairs."""
_ONE_PAIR_PERCENT = 100
"""A slowdown beyond this is plain from one pair. A gain never is, since wrong values can be fast."""


@dataclass(frozen=True, kw_only=True)
class Rule:
    """`pairs`, where a method takes it, asks what would hold after that many pairs of the same delta and noise."""

    margin_percent: float = 1.0
    least_percent: float = 0.5
    """A smaller delta is never a difference."""
    max_pairs: float = math.inf
    rows: int = 1
    """How many rows share the risk of a false alarm."""
    priors: Mapping[Statistic, Spread] = field(default_factory=dict)
    """The noise that earlier comparisons of this row showed."""
    bias: float = 0.0
    """The standard deviation of an error in the log ratio that all the pairs share."""

    def spread(self, effect: Effect) -> Spread:
        """Return the noise of one pair, from the prior and the pairs together."""
        prior, seen = self.priors.get(effect.statistic, USUAL_NOISE), effect.spread()
        freedom = prior.degrees_of_freedom + seen.degrees_of_freedom
        return Spread(math.sqrt((prior.squares + seen.squares) / freedom), freedom)

    def interval(self, effect: Effect, pairs: int | None = None, *, shared: bool = False) -> tuple[float, float]:
        """Return the delta's interval in percent. A `shared` one is wider, so that it holds for all the rows."""
        pairs = pairs or effect.pairs
        level = _LEVEL / max(1, self.rows - UNCORRECTED_ROWS + 1) if shared else _LEVEL
        deviation, freedom = self.spread(effect)
        freedom += _freedom(pairs) - _freedom(effect.pairs)
        return effect.around(math.hypot(Spread(deviation, freedom).half_width(level / pairs, pairs), 2 * self.bias))

    def estimate(self, effect: Effect) -> Estimate:
        """One pair shows no noise, so it has an interval only where earlier comparisons do."""
        low, high = self.interval(effect) if effect.pairs > 1 or self.priors else (None, None)
        return Estimate(delta_percent=effect.delta_percent, low_percent=low, high_percent=high)

    def verdict(self, effect: Effect, pairs: int | None = None) -> Verdict:
        pairs = pairs or effect.pairs
        low, high = self.interval(effect, pairs)
        if (low > 0 or high < 0) and round(abs(effect.delta_percent), 9) >= self.least_percent:
            shared_low, shared_high = self.interval(effect, pairs, shared=True)
            holds = (shared_low > 0 or shared_high < 0) and pairs >= self._fewest_pairs(effect)
            return "undecided" if not holds and low <= _ONE_PAIR_PERCENT else "slower" if low > 0 else "faster"
        within = -self.margin_percent <= low and high <= self.margin_percent
        return "same" if within and (pairs > 1 or self.priors) else "undecided"

    def _fewest_pairs(self, effect: Effect) -> int:
        """Where runs fall into two modes, two pairs often agree on a difference that is not there."""
        return 2 if abs(effect.log_ratio) > math.log(HUGE_RATIO) or self.max_pairs <= 2 else 3


def _freedom(pairs: int) -> int:
    """Return the degrees of freedom of so many pairs in one allocation."""
    return 2 * pairs - 1 - math.ceil(pairs / BLOCK_PAIRS)
