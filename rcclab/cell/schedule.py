"""Which run comes next, whether a failed one is tried again, and whether another pair fits. All of it is pure."""

from collections.abc import Sequence
from itertools import count

from rcclab_analysis.pairs import complete_pairs
from rcclab_analysis.results.plan import Plan
from rcclab_analysis.results.records import Run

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
