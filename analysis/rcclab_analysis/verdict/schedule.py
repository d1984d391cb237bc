"""When a cell has run enough pairs."""

from collections.abc import Sequence
from itertools import count

from rcclab_analysis.results.pairs import complete_pairs
from rcclab_analysis.results.plan import Cell, Plan
from rcclab_analysis.results.records import Run
from rcclab_analysis.verdict import gate
from rcclab_analysis.verdict.judgement import judge


def wants_pair(plan: Plan, cell: Cell, runs: Sequence[Run]) -> bool:
    """Say whether to run another round. `runs` holds every allocation's, since the cap counts across restarts."""
    done = complete_pairs(plan, runs)
    if done >= cell.max_pairs:
        return False
    verdicts = {gate.by_times(plan, cell, one) if plan.gate_rows else one.verdict for one in judge(plan, cell, runs)}
    if "invalid" in verdicts:
        return False
    return done < cell.min_pairs or (cell.measure != "markers" and "undecided" in verdicts)


_TIME_MARGIN = 1.1


def next_pair(plan: Plan, runs: Sequence[Run]) -> int:
    """The first number with no whole pair. That is not the count plus one when a damaged record has left a gap."""
    return next(pair for pair in count(1) if not complete_pairs(plan, (run for run in runs if run.pair == pair)))


def arm_order(pair: int, arms: int) -> list[int]:
    """AB, BA, AB...: under a steady drift, a fixed order would charge the drift to one arm."""
    return list(range(arms))[:: 1 if pair % 2 else -1]


def pair_seconds(runs: Sequence[Run]) -> float:
    """How long the next pair may take: each arm's latest good run, and a margin. The first also loaded the image."""
    latest = {run.arm: run.ended - run.started for run in runs if run.status == "ok" and run.pair and run.ended}
    return sum(latest.values()) * _TIME_MARGIN


RECURRING_CAUSES = frozenset(
    {
        "compile-stall",
        "device-oom",
        "host-oom",
        "hsa-out-of-resources",
        "memlock",
        "missing-library",
        "nan-loss",
        "no-gpu",
        "socket-fallback",
        "too-few-steps",
        "too-many-open-files",
        "wrong-library",
    }
)
"""The same command on the same nodes would end the same way, so another try only burns the allocation."""
