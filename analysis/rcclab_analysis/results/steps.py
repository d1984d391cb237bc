"""A run's steps as one series, and which of them are warm-up. The rank agent's side may import this: no numpy."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median, median_low

from rcclab_analysis.results.plan import Cell
from rcclab_analysis.results.records import Run, Step

FULL_WARMUP = 10
"""Step time drifts until about here."""
CUT_FROM = 3
"""A run that was cut is measured from this step on, counting from 0."""


def default_warmup(step_count: int) -> int:
    """Return how many first steps to drop: ten, or half of a shorter run.

    Two go wherever that leaves a step, since MaxText's first holds the compilation and its second is falsely fast.
    """
    return max(0, min(FULL_WARMUP, max(2, step_count // 2), step_count - 1))


def steady(steps: Sequence[Step], warmup: int) -> tuple[Step, ...]:
    """Return the steps after the first `warmup` that have a time."""
    return tuple(step for step in steps[warmup:] if step.seconds is not None)


def step_numbers(run: Run) -> list[int]:
    """Return each step that any rank reported, in order."""
    return sorted({step.step for rank in run.ranks for step in rank.steps})


def cell_warmup(cell: Cell, runs: Iterable[Run]) -> int:
    """Return the one warm-up that all runs of a cell get."""
    if cell.warmup is not None:
        return cell.warmup
    counts = [
        len(step_numbers(run))
        for run in runs
        if run.status == "ok" and run.purpose in ("timed", "race") and not run.cut
    ]
    return default_warmup(median_low(counts) if counts else cell.steps or 2 * FULL_WARMUP)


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
