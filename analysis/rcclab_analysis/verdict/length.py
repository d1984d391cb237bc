"""When a run has made enough steps, under `length: auto` or the profiler. The driver asks after each step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Literal

from rcclab_analysis.results.plan import Cell, Plan
from rcclab_analysis.results.records import Run
from rcclab_analysis.results.steps import CUT_FROM, FULL_WARMUP, cell_warmup, find_warmup, step_seconds
from rcclab_analysis.stats.rule import HUGE_RATIO
from rcclab_analysis.verdict import race
from rcclab_analysis.verdict.metrics import METRICS
from rcclab_analysis.verdict.schedule import Round
from rcclab_analysis.verdict.times import FEWEST_MEASURED, MOST_MEASURED, WHOLE_STEPS

CUT_AFTER = 8
_STEPS_PAST_WARMUP = 2
"""An arm's first cut waits for this many. One that is only slow to warm up would else look slow."""
_LEVEL_STEPS, _LEVEL_RATIO, _LOST_SECONDS = 3, 1.05, 120
"""Steps that stay this level while they lose this much time are no warm-up, so their cut does not wait."""

Stop = Literal["enough", "cut"]


@dataclass(frozen=True)
class LengthRule:
    warmup: int | None
    """None leaves it to the steps."""
    steps: int | None
    """How many the workload makes if it is left alone."""
    enough: int | None = None
    """None for a cell's first run, which works it out from its own start-up and steps."""
    cut_after: int | None = None
    reference: tuple[float, ...] = ()
    """The step seconds to cut against. With none, the run is cut whatever its own are."""

    def stop(self, seconds: Sequence[float], elapsed: float) -> Stop | None:
        """Take the time of each step line so far, and the seconds since the run began."""
        if self.steps is not None and len(seconds) >= self.steps:
            return None
        if self.cut_after and self._is_plain(seconds[: self.cut_after]):
            return "cut"
        if len(seconds) < (self.enough or 0):
            return None
        warmup = find_warmup(seconds) if self.warmup is None else self.warmup
        if len(seconds) < warmup + FEWEST_MEASURED:
            return None
        step = median(seconds[warmup:])
        enough = self.enough or warmup + measured_steps(elapsed - len(seconds) * step, step)
        return "enough" if len(seconds) >= enough else None

    def _is_plain(self, seconds: Sequence[float]) -> bool:
        due = len(seconds) == self.cut_after
        if not self.reference:
            return due
        own, other = seconds[CUT_FROM:], self.reference[CUT_FROM : len(seconds)]
        if len(own) < _LEVEL_STEPS or min(other) <= 0:
            return False
        ratios = [mine / theirs for mine, theirs in zip(own, other, strict=True)]
        if min(ratios) <= HUGE_RATIO:
            return False
        if due:  # A gap that is still closing is a warm-up. It has settled if the ratio, or the slower arm, is steady.
            return any(max(one) <= HUGE_RATIO * min(one) for one in (ratios, own))
        return self.warmup is None and max(own) <= _LEVEL_RATIO * min(own) and sum(own) - sum(other) >= _LOST_SECONDS


def measured_steps(startup: float, step: float) -> int:
    """Return how many steps to measure: more when start-up is long."""
    if step <= 0:
        return MOST_MEASURED
    return min(MOST_MEASURED, max(FEWEST_MEASURED, math.ceil(2 * math.sqrt(max(startup, 0) / step + FULL_WARMUP))))


def length_rule(
    plan: Plan, cell: Cell, runs: Sequence[Run], arm: int, round: Round, allocation: str
) -> LengthRule | None:
    """Return the rule for the next run, of `arm` in `round`, or None if it must make all its steps."""
    if plan.length != "auto" or round.purpose not in ("timed", "race") or not METRICS[cell.measure].has_steps:
        return None
    good = [run for run in runs if run.status == "ok" and run.purpose in ("timed", "race")]
    whole = cell.steps or WHOLE_STEPS
    lengths = (run.stopped_after for run in good if run.stopped_after and run.stopped_after < whole and not run.cut)
    enough = whole if round.whole else next(lengths, None)
    if enough and round.purpose == "timed":  # Another arm may have taken longer to settle than the first.
        names = {plan.arms[one].name for one in round.arms}
        enough = max(enough, cell_warmup(cell, [run for run in good if run.arm in names]) + FEWEST_MEASURED)
    uncut = LengthRule(cell.warmup, cell.steps, enough)
    longest_warmup = FULL_WARMUP if cell.warmup is None else cell.warmup
    if longest_warmup > FULL_WARMUP:
        return uncut
    here = [run for run in good if run.allocation == allocation]
    if arm == 0:
        cut = {run.arm: run.stopped_after or 0 for run in here if run.cut and run.pair == round.number > 0}
        others = [plan.arms[other].name for other in round.arms if other]
        # Its pairs are compared on their first steps, so it needs no more.
        return replace(uncut, cut_after=max(cut.values())) if others and cut.keys() >= set(others) else uncut
    cut_before = any(run.cut and run.arm == plan.arms[arm].name for run in good)
    after = CUT_AFTER if cut_before else max(CUT_AFTER, longest_warmup + _STEPS_PAST_WARMUP)
    if round.purpose == "race":
        dropped = race.dropped_arms(plan, cell, runs)
        pacers = [run for run in here if run.arm not in dropped]
    else:
        pacers = [run for run in here if run.arm == plan.arms[0].name][-1:]
    series = [seconds for seconds in map(step_seconds, pacers) if len(seconds) >= after]
    if not series:
        return uncut
    fastest = min(series, key=lambda seconds: sum(seconds[CUT_FROM:after]))
    # Its later stalls count too, or an arm that cures them would be cut for its slower steps.
    with_stalls = max(1, fmean(fastest[CUT_FROM:]) / (fmean(fastest[CUT_FROM:after]) or math.inf))
    return replace(uncut, cut_after=after, reference=tuple(with_stalls * step for step in fastest[:after]))
