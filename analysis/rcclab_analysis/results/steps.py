"""A run's steps as one series, and which of them are warm-up. The rank agent's side may import this: no numpy."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import median, median_low, quantiles
from typing import TypeVar

from rcclab_analysis.results.plan import Cell
from rcclab_analysis.results.records import Run, Step

T = TypeVar("T")

FULL_WARMUP = 10
"""Step time can drift until about here."""
LEAST_WARMUP = 2
CUT_FROM = 3
"""A run that was cut is measured from this step on, counting from 0."""
_SETTLED_STEPS = 3
_LONGEST_FAST_START = 30
"""Steps that stay faster than the last ones for longer are training too, as while the batch ramps up."""
_EARLY_TOLERANCE, _LATE_TOLERANCE = 0.01, 0.05
"""How far from the run's last steps a settled step may be, before `FULL_WARMUP` and after it."""


def _once_for_each_run(function: Callable[[Run], T]) -> Callable[[Run], T]:
    """Keep the result with the run, which never changes. A driver asks for it again before each later run."""

    @functools.wraps(function)
    def kept(run: Run) -> T:
        if function.__name__ not in (known := vars(run)):
            known[function.__name__] = function(run)
        result: T = known[function.__name__]
        return result

    return kept


def default_warmup(step_count: int) -> int:
    """Return how many first steps to drop where their times do not tell: ten, or half of a shorter run.

    Two go wherever that leaves a step, since MaxText's first holds the compilation and its second is falsely fast.
    """
    return max(0, min(FULL_WARMUP, max(LEAST_WARMUP, step_count // 2), step_count - 1))


def find_warmup(seconds: Sequence[float]) -> int:
    """Return how many first steps to drop: those before the first three that are like the run's last third."""
    last_third = len(seconds) // 3
    if last_third < _SETTLED_STEPS:
        return default_warmup(len(seconds))
    lower, _, upper = quantiles(seconds[-last_third:], method="inclusive")
    low, high = lower - (upper - lower), upper + (upper - lower)
    # A second compilation can follow a few quiet steps. It shows as a step far longer than any later one.
    longest = (1 + _LATE_TOLERANCE) * max(seconds[min(FULL_WARMUP, len(seconds) // 2) :])
    start = max([LEAST_WARMUP, *(at + 1 for at, time in enumerate(seconds[:FULL_WARMUP]) if time > longest)])
    for first in range(start, len(seconds) - last_third):
        room = _EARLY_TOLERANCE if first < FULL_WARMUP else _LATE_TOLERANCE
        least = low * (1 - room) if first < _LONGEST_FAST_START else 0
        if all(least <= time <= high * (1 + room) for time in seconds[first : first + _SETTLED_STEPS]):
            return first
    return default_warmup(len(seconds))


def steady(steps: Sequence[Step], warmup: int) -> tuple[Step, ...]:
    """Return the steps after the first `warmup` that have a time."""
    return tuple(step for step in steps[warmup:] if step.seconds is not None)


@_once_for_each_run
def step_numbers(run: Run) -> list[int]:
    """Return each step that any rank reported, in order."""
    return sorted({step.step for rank in run.ranks for step in rank.steps})


@_once_for_each_run
def step_seconds(run: Run) -> list[float]:
    """Return the time of every step, warm-up included."""
    return list(step_values(run, 0).values())


@_once_for_each_run
def run_warmup(run: Run) -> int:
    """Return how many first steps this run took to settle."""
    numbers, timed = step_numbers(run)[: run.stopped_after], step_values(run, 0)
    if len(timed) <= LEAST_WARMUP:
        return default_warmup(len(numbers))
    # Any step may lack a time: the first one under time stamps, or one with a pause under the probe.
    return numbers.index(list(timed)[find_warmup(step_seconds(run))])


def cell_warmup(cell: Cell, runs: Iterable[Run]) -> int:
    """Return the one warm-up that all runs of a cell get: the usual one of the arm that takes longest to settle."""
    if cell.warmup is not None:
        return cell.warmup
    by_arm: defaultdict[str, list[Run]] = defaultdict(list)
    for run in runs:
        if run.status == "ok" and run.purpose in ("timed", "race") and not run.cut:
            by_arm[run.arm].append(run)
    if not by_arm:
        return default_warmup(cell.steps or 2 * FULL_WARMUP)
    found = max(median_low(map(run_warmup, own)) for own in by_arm.values())
    shortest = min(max(len(step_numbers(run)) for run in own) for own in by_arm.values())
    return min(found, max(shortest - _SETTLED_STEPS, default_warmup(shortest)))


def steady_values(run: Run, warmup: int, field: str = "seconds") -> dict[int, float]:
    """Return one field of `Step` for the steps that a run is measured on."""
    return step_values(run, min(warmup, CUT_FROM) if run.cut else warmup, field)


def step_values(run: Run, skip: int, field: str = "seconds") -> dict[int, float]:
    """Return one field of `Step` after the first `skip`, by step and in order: the median over the ranks."""
    reported: defaultdict[int, list[float]] = defaultdict(list)
    for rank in run.ranks:
        for step in rank.steps:
            if (value := getattr(step, field)) is not None:
                reported[step.step].append(value)
    return {
        number: median(reported[number]) for number in step_numbers(run)[skip : run.stopped_after] if number in reported
    }
