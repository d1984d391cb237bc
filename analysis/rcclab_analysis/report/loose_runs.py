"""Check that logs given to `compare` are separate runs, and point out a run that is far from the others of its arm."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, pairwise
from pathlib import Path
from statistics import median, quantiles
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rcclab_analysis import wording
from rcclab_analysis.results.steps import FULL_WARMUP, find_warmup

if TYPE_CHECKING:
    from rcclab_analysis.diagnosis.blame import Diagnosis
    from rcclab_analysis.runs.reading import RunReading

_RANK = re.compile(r"[-_.]?(?<![a-z])(?:rank|node)[-_]?\d+", re.IGNORECASE)
_FEWEST_CHANGES = 8  # Times that change this often, and in the same way, are not equal by chance.
_SAME_MOMENT = 1.0
_MOST_COMPARED, _LONGEST_PERIOD, _SCATTER_OVER_GAP, _LIKE_ORDER = 200, 10, 5, 0.4
_PAUSE_SECONDS = 6 * 3600
"""Runs with a longer pause between them are of different days."""
_CONTAINER_ID = re.compile("[0-9a-f]{12}")
_AMOUNTS = {
    "tokens_per_second": "tokens a step and GPU",
    "samples_per_second": "samples a step",
    "frames_per_second": "frames a step",
    "tflops": "TFLOP a step and GPU",
}
_MOST_STEPS = 0.8
_STEADY = 1.02
_UNLIKE = 1.05
_FAR_PERCENT = 3
_FAR_DEVIATIONS = 10


class LoggedRun(NamedTuple):
    arm: str
    pair: int
    name: str
    reading: RunReading
    diagnosis: Diagnosis


def group_ranks(paths: Sequence[Path]) -> dict[Path, list[Path]]:
    """Group the files whose paths differ only by a rank, such as `on-rank0.log` and `on-rank1.log`."""
    groups: defaultdict[Path, list[Path]] = defaultdict(list)
    for path in paths:
        rest = _RANK.sub("", path.name)
        folder = path.parent.parent if _RANK.fullmatch(path.parent.name) else path.parent
        groups[folder if rest != path.name and not rest.partition(".")[0] else folder / rest].append(path)
    return dict(groups)


def why_a_repeat(run: LoggedRun, before: Sequence[LoggedRun]) -> str | None:
    """Say why a run only repeats an earlier one of its arm, if it does. It would narrow the interval."""
    for earlier in (each for each in before if each.arm == run.arm):
        if _is_copy(run.reading, earlier.reading):
            return f"{run.name} has exactly the times of {earlier.name}, as a copy of that log would"
        if _is_simultaneous(run.reading, earlier.reading):
            return f"{run.name} made its steps at the same moments as {earlier.name}, as a rank of that run would"
        if _are_other_ranks(run.reading, earlier.reading):
            return f"{run.name} has other ranks than {earlier.name}, as another node of that run would"
        others = [each.reading for each in before if each.arm != run.arm]
        if _share_their_noise(run.reading, earlier.reading, others):
            return f"{run.name} has the step-to-step noise of {earlier.name}, as another node of that run would"
    return None


def places(runs: Sequence[LoggedRun]) -> list[tuple[str, str]]:
    """Return a label for each run's hosts and one for its day, each empty where its log does not say."""
    spans = sorted(span for run in runs if (span := run.reading.time_span))
    new_days = [start for (_, end), (start, _) in pairwise(spans) if start - end > _PAUSE_SECONDS]
    labels = []
    for run in runs:
        hosts = {host for rank in run.reading.ranks for host in rank.facts.hosts if not _CONTAINER_ID.fullmatch(host)}
        span = run.reading.time_span
        labels.append((",".join(sorted(hosts)), str(bisect_right(new_days, span[0])) if span else ""))
    return labels


def shared_between_arms(runs: Sequence[LoggedRun]) -> Iterator[str]:
    for one, other in combinations(runs, 2):
        if one.arm != other.arm and one.name != other.name and _is_copy(one.reading, other.reading):
            yield f"{one.name} and {other.name} have exactly the same times, so a run may be compared with itself."


def _times(reading: RunReading) -> list[float | None]:
    return [step.seconds for step in reading.steps] or [transfer.seconds for transfer in reading.transfers]


def _is_copy(one: RunReading, other: RunReading) -> bool:
    """One log may be a copy taken before the run had ended."""
    ours, theirs = _times(one), _times(other)
    count = min(len(ours), len(theirs))
    return ours[:count] == theirs[:count] and len(set(pairwise(ours[:count]))) >= _FEWEST_CHANGES


def _is_simultaneous(one: RunReading, other: RunReading) -> bool:
    if not one.time_span or not other.time_span or one.time_span[1] - one.time_span[0] < 10 * _SAME_MOMENT:
        return False
    return all(abs(ours - theirs) <= _SAME_MOMENT for ours, theirs in zip(one.time_span, other.time_span, strict=True))


def _are_other_ranks(one: RunReading, other: RunReading) -> bool:
    """Two runs both have a rank 0, and the logs of two nodes of one run have no rank in common."""
    ours, theirs = ({own for rank in reading.ranks for own in rank.facts.own_ranks} for reading in (one, other))
    return bool(ours and theirs) and not ours & theirs


def _share_their_noise(one: RunReading, other: RunReading, other_arms: Sequence[RunReading]) -> bool:
    """Nodes wait for each other, so their times rise and fall together.

    So do separate runs, where the pattern repeats itself, or comes from the data and so shows in the other arm too.
    """
    series = [[step.seconds for step in each.steps if step.seconds] for each in (one, other, *other_arms[:1])]
    count = min(_MOST_COMPARED, *map(len, series))
    if not other_arms or count < FULL_WARMUP + 2 * _LONGEST_PERIOD:
        return False
    ours, theirs, unrelated = (np.array(times[FULL_WARMUP:count]) for times in series)
    scatter = min(np.median(abs(ours[lag:] - ours[:-lag])) for lag in range(1, _LONGEST_PERIOD + 1))
    apart = max(np.median(abs(ours - theirs)), one.resolution / 2)
    order, unrelated_order = (times.argsort().argsort() for times in (ours, unrelated))
    return bool(scatter > _SCATTER_OVER_GAP * apart and np.corrcoef(order, unrelated_order)[0, 1] < _LIKE_ORDER)


def outliers(runs: Sequence[LoggedRun]) -> Iterator[str]:
    """It takes three runs of an arm to tell which one is odd."""
    arms: defaultdict[str, list[tuple[LoggedRun, float]]] = defaultdict(list)
    for run in runs:
        if seconds := _typical_seconds(run.reading):
            arms[run.arm].append((run, seconds))
    spread = _spread({arm: [seconds for _, seconds in timed] for arm, timed in arms.items()})
    for arm, timed in arms.items():
        middle = median(seconds for _, seconds in timed)
        for run, seconds in timed if len(timed) >= 3 else ():
            allowed = max(_FAR_PERCENT / 100, _FAR_DEVIATIONS * spread, 2 * run.reading.resolution / middle)
            if abs(seconds / middle - 1) > allowed:
                yield (
                    f"{run.name} is far from the other runs of {arm}: {seconds:.4g} s against {middle:.4g} s "
                    f"({wording.percent(100 * (seconds / middle - 1))}). It still counts. Check its nodes and settings."
                )


def _spread(arms: Mapping[str, list[float]]) -> float:
    """The usual relative distance from a run to its nearest neighbour in its arm. One odd run does not change it."""
    nearest = [
        min(abs(other / seconds - 1) for at, other in enumerate(times) if at != index)
        for times in arms.values()
        if len(times) > 1
        for index, seconds in enumerate(times)
    ]
    return median(nearest) * max(1, max(map(len, arms.values())) / 4) if nearest else 0


def _typical_seconds(reading: RunReading) -> float | None:
    if not reading.steps:
        return reading.transfers[-1].seconds if reading.transfers else None
    times = [step.seconds for step in reading.steps if step.seconds is not None]
    return median(times[find_warmup(times) :]) if times else None


def comparable_work(runs: Sequence[LoggedRun]) -> list[dict[str, str]]:
    """Each run's work. A sweep knows its ranks and nodes, but loose logs may show only their communicators."""
    works = [dict(run.reading.work) for run in runs]
    for work, run in zip(works, runs, strict=True):
        stated = {"precision": run.reading.precision, "GPU": run.reading.gpu}
        work |= {fact: value for fact, value in stated.items() if value}
    sizes = [[each for rank in run.reading.ranks for each in rank.facts.communicators] for run in runs]
    largest = {
        "ranks": [max((each.ranks for each in own), default=0) for own in sizes],
        "nodes": [max((each.nodes or 0 for each in own), default=0) for own in sizes],
    }
    for fact, counts in largest.items():
        if not any(fact in work for work in works):
            for work, count in zip(works, counts, strict=True):
                work |= {fact: str(count)} if count else {}
    # Packed sequences give each step another count. Runs differ only if their counts do not even overlap.
    tokens = [own if (own := run.reading.tokens) and own.steps >= 10 else None for run in runs]
    known = list(filter(None, tokens))
    if known and max(own.low for own in known) > _UNLIKE * min(own.high for own in known):
        for work, own in zip(works, tokens, strict=True):
            work |= {"tokens a step": f"{own.low:.12g} to {own.high:.12g}"} if own and own.low < own.high else {}
    for rate, fact in _AMOUNTS.items():
        for work, amount in zip(works, _unlike_amounts([run.reading for run in runs], rate), strict=True):
            work |= {fact: f"{amount:.4g}" if amount < 1000 else f"{amount:.0f}"} if amount else {}
    for work, run in zip(works, runs, strict=True):
        printing = sum(len(rank.steps) > _MOST_STEPS * len(run.reading.steps) for rank in run.reading.ranks)
        if printing > 1:  # One log alone may stand for any number of ranks.
            work["ranks that print steps"] = str(printing)
    return works


def _unlike_amounts(readings: Sequence[RunReading], rate: str) -> list[float | None]:
    """Each run's amount a step, with near ones made equal. All are None if no two differ."""
    amounts = [_amount_a_step(reading, rate) for reading in readings]
    known = list(filter(None, amounts))
    equated = [own and next(each for each in known if 1 / _UNLIKE < each / own < _UNLIKE) for own in amounts]
    return equated if known and max(known) > _UNLIKE * min(known) else [None] * len(amounts)


def _amount_a_step(reading: RunReading, rate: str) -> float | None:
    """A rate times the step's time, where the rate follows the time and so is not a running mean."""
    steps = [(value, step.seconds) for step in reading.steps if (value := getattr(step, rate)) and step.seconds]
    if len(steps) < 3 or len({value for value, _ in steps}) == 1:
        return None
    low, middle, high = quantiles([value * seconds for value, seconds in steps], method="inclusive")
    return float(middle) if high <= _STEADY * low else None
