"""Which runs make pairs. Runs pair up only within one round of one allocation, so on the same nodes."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from rcclab_analysis.results.plan import Plan
from rcclab_analysis.results.records import Run


class Pair(NamedTuple):
    baseline: Run
    candidate: Run


def complete_pairs(plan: Plan, runs: Iterable[Run]) -> int:
    """Return how many rounds have an ok run of every arm in one allocation."""
    return len({number for (number, _), by_arm in _rounds(runs).items() if _is_complete(plan, by_arm)})


def arm_pairs(plan: Plan, runs: Iterable[Run], candidate: str) -> list[Pair]:
    """Return the pairs of `candidate` with the baseline, one for each round.

    A round in which a third arm failed still gives a pair, until a later try of that round takes its place.
    """
    baseline = plan.arms[0].name
    tries = sorted(_rounds(runs).items(), key=lambda item: _is_complete(plan, item[1]))
    chosen = {
        number: Pair(by_arm[baseline], by_arm[candidate])
        for (number, _), by_arm in tries
        if baseline in by_arm and candidate in by_arm
    }
    return [chosen[number] for number in sorted(chosen)]


def _rounds(runs: Iterable[Run]) -> dict[tuple[int, str], dict[str, Run]]:
    rounds: defaultdict[tuple[int, str], dict[str, Run]] = defaultdict(dict)
    for run in runs:
        if run.status == "ok" and run.purpose == "timed":
            rounds[run.pair, run.allocation][run.arm] = run
    return rounds


def _is_complete(plan: Plan, by_arm: dict[str, Run]) -> bool:
    return all(arm.name in by_arm for arm in plan.arms)
