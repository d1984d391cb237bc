"""What a cell runs next. The driver, `resume` and bisect all ask here. All of it is pure."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from rcclab_analysis.results.pairs import complete_pairs
from rcclab_analysis.results.plan import Cell, Plan
from rcclab_analysis.results.reading import CellResults
from rcclab_analysis.results.records import Purpose, Run
from rcclab_analysis.verdict import gate
from rcclab_analysis.verdict.judgement import judge_cell
from rcclab_analysis.verdict.metrics import METRICS


class Round(NamedTuple):
    """Runs to make back to back, in one allocation."""

    purpose: Purpose
    number: int
    """For a timed round, its runs' `pair`."""
    arms: tuple[int, ...]
    """Places in the plan's arms, in the order to run."""


def next_round(plan: Plan, cell: Cell, runs: Sequence[Run], allocation: str | None = None) -> Round | None:
    """Return None once the cell needs no more runs. `runs` holds every allocation's, since caps count across restarts.

    A driver names its `allocation`. Without one, the answer is for a new job.
    """
    if not wants_pair(plan, cell, runs):
        return None
    pair = next_pair(plan, runs)
    return Round("timed", pair, tuple(arm_order(pair, len(plan.arms))))


def wants_pair(plan: Plan, cell: Cell, runs: Sequence[Run]) -> bool:
    done = complete_pairs(plan, runs)
    if done >= cell.max_pairs:
        return False
    rows = judge_cell(plan, CellResults(cell=cell, runs=tuple(runs)))
    verdicts = {gate.by_times(plan, cell, row) if plan.gate_rows else row.verdict for row in rows}
    if "invalid" in verdicts:
        return False
    return done < cell.min_pairs or (METRICS[cell.measure].has_times and "undecided" in verdicts)


_TIME_MARGIN = 1.1


def next_pair(plan: Plan, runs: Sequence[Run]) -> int:
    """The first number with no whole pair. That is not the count plus one when a damaged record has left a gap."""
    return next(pair for pair in count(1) if not complete_pairs(plan, (run for run in runs if run.pair == pair)))


def arm_order(pair: int, arms: int) -> list[int]:
    """AB, BA, AB...: under a steady drift, a fixed order would charge the drift to one arm."""
    return list(range(arms))[:: 1 if pair % 2 else -1]


def pair_seconds(runs: Sequence[Run]) -> float:
    """How long the next pair may take: each arm's latest good run, and a margin. The first also loaded the image."""
    latest = {
        run.arm: run.ended - run.started for run in runs if run.status == "ok" and run.purpose == "timed" and run.ended
    }
    return sum(latest.values()) * _TIME_MARGIN
