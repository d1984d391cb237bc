"""Say why two arms' steps differ. This is pure."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, median_low
from typing import NamedTuple

from msgspec.structs import replace

from rcclab_analysis import wording
from rcclab_analysis.traces.explanation import ArmTime, ExplainedRow, RankTime, Reason

LEAST_PERCENT = 2.0
"""A traced step must change by more than this to have a reason."""
_AGREEMENT = 2.0
"""The traced and the timed difference agree if neither is more than this many times the other."""

PARTS: dict[str, Callable[[RankTime], float]] = {
    "compute": lambda rank: rank.compute_seconds,
    "exposed communication": lambda rank: rank.exposed_communication_seconds,
    "exposed copy": lambda rank: rank.exposed_copy_seconds,
    "idle": lambda rank: rank.idle_seconds,
}


class CollectiveChange(NamedTuple):
    """One kind and size of collective in each arm. Calls and seconds are for one step."""

    kind: str
    bytes: int | None
    calls: tuple[float, ...]
    seconds: tuple[float, ...]


def _typical(arm: ArmTime, part: Callable[[RankTime], float]) -> float:
    """Return a part's seconds in one step, as the lower median over ranks, which one slow rank does not move."""
    return arm.per_step(median_low(map(part, arm.ranks)))


def mean(arm: ArmTime, part: Callable[[RankTime], float]) -> float:
    """Return a part's seconds in one step, as the mean over ranks. Unlike medians, these add up to the step."""
    return arm.per_step(fmean(map(part, arm.ranks)))


def _milliseconds(seconds: float, sign: str = "") -> str:
    return f"{seconds * 1e3:{sign}z,.{1 if abs(seconds) >= 0.01 else 3}f} ms"


def describe_arm(arm: ArmTime) -> ExplainedRow:
    """Say where one arm's time went."""
    totals = {name: sum(map(part, arm.ranks)) for name, part in PARTS.items()}
    whole = sum(totals.values()) or 1
    shares = ", ".join(
        f"{100 * totals[part] / whole:.0f} % {part}" for part in sorted(totals, key=lambda p: -totals[p])
    )
    length = _milliseconds(mean(arm, lambda rank: rank.window_seconds))
    late = f"Rank {arm.straggler} is a straggler, and a" if arm.straggler is not None else "A"
    summary = f"{late} {'step' if arm.steps else 'trace'} of {length} is {shares}."
    return ExplainedRow(summary=summary, arms=(arm,), notes=arm.notes)


def compare_arms(baseline: ArmTime, candidate: ArmTime, timed_percent: float | None = None) -> ExplainedRow:
    """Find the reason for the difference. `timed_percent` is the difference that runs with no profiler measured."""
    notes = _arm_notes(baseline, candidate)
    row = ExplainedRow(baseline=baseline.arm, candidate=candidate.arm, summary="", arms=(baseline, candidate))
    if not (baseline.steps and candidate.steps):
        if (baseline.steps or candidate.steps) or _calls(baseline) != _calls(candidate):
            summary = "There is no reason: the traces do not both mark their steps, and may hold unequal work."
            return replace(row, summary=summary, notes=tuple(notes))
        notes.append("The traces do not mark their steps. They are compared whole, as if they held equally many.")
    before = mean(baseline, lambda rank: rank.window_seconds)
    delta = mean(candidate, lambda rank: rank.window_seconds) - before
    percent = 100 * delta / before if before else 0.0
    row = replace(row, delta_seconds=delta, delta_percent=percent)
    against = ""
    if timed_percent and not 1 / _AGREEMENT <= percent / timed_percent <= _AGREEMENT:
        against = f" The timed runs differ by {wording.percent(timed_percent)}, so this may not be their reason."
        notes.append(
            f"The traced difference ({wording.percent(percent)}) disagrees with the timed one "
            f"({wording.percent(timed_percent)}). A profiler changes a step, and a few steps are noisy."
        )
    change = f"{_milliseconds(delta, '+')} ({wording.percent(percent)})"
    if abs(percent) <= LEAST_PERCENT:
        summary = f"The traces show no reason: their steps differ by {change}, which is within {LEAST_PERCENT:g} %."
    elif timed_percent and percent * timed_percent < 0:
        summary = f"The traces show no reason: their steps differ by {change}, the other way from the timed runs."
    else:
        faster, slower = (baseline, candidate) if delta > 0 else (candidate, baseline)
        reason, seconds = _largest_part(faster, slower, delta)
        row = replace(row, reason=reason, reason_seconds=seconds)
        summary = (
            f"{candidate.arm} is {'slower' if delta > 0 else 'faster'} because of "
            f"{_cause(reason, faster, slower, delta)}. That accounts for {100 * min(seconds / delta, 1):.0f} % "
            f"of the change in the profiled {'steps' if baseline.steps else 'window'}.{against}"
        )
    return replace(row, summary=summary, notes=tuple(notes))


def _largest_part(faster: ArmTime, slower: ArmTime, delta: float) -> tuple[Reason, float]:
    """Split `delta` among the reasons, and return the largest part, with the sign of `delta`."""
    parts: dict[Reason, float] = {
        "communication": _more_transfer(faster, slower) + _lost_overlap(faster, slower),
        "compute": _growth(faster, slower, lambda rank: rank.compute_seconds),
        "idle": _growth(faster, slower, lambda rank: rank.idle_seconds + rank.exposed_copy_seconds),
    }
    parts["straggler"] = abs(delta) - sum(parts.values())
    reason = max(parts, key=parts.__getitem__)
    return reason, math.copysign(1, delta) * parts[reason]


def _growth(faster: ArmTime, slower: ArmTime, part: Callable[[RankTime], float]) -> float:
    return _typical(slower, part) - _typical(faster, part)


def _more_transfer(faster: ArmTime, slower: ArmTime) -> float:
    """Exposed communication alone would blame the library for a late rank, and transfer alone may be hidden."""
    exposed = _growth(faster, slower, lambda rank: rank.exposed_communication_seconds)
    if any(rank.transfer_seconds is None for rank in (*faster.ranks, *slower.ranks)):
        return exposed
    return min(exposed, _growth(faster, slower, lambda rank: rank.transfer_seconds or 0))


def _lost_overlap(faster: ArmTime, slower: ArmTime) -> float:
    """Return the growth of exposed communication that neither more transfer nor more waiting accounts for."""
    if faster.transfer_may_hold_waiting or slower.transfer_may_hold_waiting:
        return 0.0
    longest = [arm.per_step(max(rank.wait_seconds or 0 for rank in arm.ranks)) for arm in (faster, slower)]
    waiting = max(0, longest[1] - longest[0], _growth(faster, slower, lambda rank: rank.wait_seconds or 0))
    exposed = _growth(faster, slower, lambda rank: rank.exposed_communication_seconds)
    return max(0, exposed - waiting - _more_transfer(faster, slower))


def _cause(reason: Reason, faster: ArmTime, slower: ArmTime, delta: float) -> str:
    if reason == "communication" and (faster.transfer_may_hold_waiting or slower.transfer_may_hold_waiting):
        return "communication, or of waiting that these traces cannot tell from it"
    if reason == "communication" and _lost_overlap(faster, slower) > _more_transfer(faster, slower):
        return f"communication that compute {'no longer' if delta > 0 else 'now'} hides"
    if reason != "straggler":
        return "idle time" if reason == "idle" else reason
    if slower.straggler is None:
        return "ranks that wait in collectives, though no one straggler can be named"
    return f"a straggler, rank {slower.straggler}" + ("" if delta > 0 else f" of {slower.arm}")


def _calls(arm: ArmTime) -> int:
    return sum(collective.calls for collective in arm.collectives)


def _arm_notes(baseline: ArmTime, candidate: ArmTime) -> list[str]:
    notes = [note for note in baseline.notes if note in candidate.notes]
    notes += [f"{arm.arm}: {note}" for arm in (baseline, candidate) for note in arm.notes if note not in notes]
    if len(baseline.ranks) != len(candidate.ranks):
        notes.append(f"The arms have different numbers of ranks: {len(baseline.ranks)} and {len(candidate.ranks)}.")
    return notes


def collective_changes(arms: Sequence[ArmTime]) -> list[CollectiveChange]:
    """List the collectives of all arms, with those that changed most first. For one arm, the longest come first."""
    found = [{(one.kind, one.bytes): one for one in arm.collectives} for arm in arms]
    changes = []
    for key in dict.fromkeys(key for own in found for key in own):
        entries = [(arm, own.get(key)) for arm, own in zip(arms, found, strict=True)]
        calls = tuple(arm.per_step(one.calls) if one else 0.0 for arm, one in entries)
        seconds = tuple(arm.per_step(one.seconds) if one else 0.0 for arm, one in entries)
        changes.append(CollectiveChange(*key, calls, seconds))
    return sorted(changes, key=lambda one: (-abs(one.seconds[-1] - one.seconds[0]), -one.seconds[0]))
