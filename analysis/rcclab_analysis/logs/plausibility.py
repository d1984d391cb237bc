"""Can a series be step times? Check its shape, and the clocks and rates that its own lines print.

A user's pattern is refused only on evidence against it. A series that rcclab picks by itself needs evidence for it.
Each function takes one rank's lines, one for each step.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from statistics import fmean, median
from typing import NamedTuple

from msgspec.structs import replace

from rcclab_analysis.logs.count import Count, count_epoch
from rcclab_analysis.logs.formats.base import StepLine, timed
from rcclab_analysis.logs.labels import Meaning
from rcclab_analysis.logs.prefixes import Clock
from rcclab_analysis.logs.times import AMOUNTS, from_clock
from rcclab_analysis.results.steps import default_warmup

_FEWEST_MOVES = 7  # Eight real times come in order once in 40,000 runs.
_FEWEST_MEANS = 5
_SHORTEST_GAP = 0.02  # Lines that are closer may have been held in a buffer, and stamped when they left it.
_SHORTEST_WRITE = 0.001  # Records that are closer were written in one go.
_COARSEST = 0.1  # Of a time.
_SHORTEST_UNITLESS, _LONGEST_UNITLESS = 0.02, 20
"""With no unit, a smaller time may well be in minutes or hours, and a larger one in milliseconds."""


class _Pace(NamedTuple):
    """A series' step time beside the one that a clock on the same lines gives."""

    claimed: float
    seconds: float
    error: float
    """Of the clock's time, relative."""

    def between(self, low: float, high: float) -> bool:
        return low - self.error <= self.claimed / self.seconds <= high + self.error


def objection(lines: Sequence[StepLine], group: str) -> str | None:
    """Return why the times that `group` gave cannot be step times, and what to do about it."""
    if group == "elapsed" and _clock_falls(lines):
        return "its group elapsed often falls, so it is no time since the start. If it is one step's, name it seconds"
    pace = None if group in AMOUNTS else _clock_pace(lines) or _contradicting_rate(lines)
    if group != "elapsed" and not (pace and pace.between(0.97, 1.03)) and (trend := _trend(lines)):
        return trend
    averaged = any(line.averaged for line in lines)
    if not pace or pace.between(0.1, 1.05 if averaged else 1.3):
        return None
    if pace.between(2, _stride(lines) / 2):  # The step's number may count samples, so the time fits between two lines.
        return None
    said = (
        f"it gives {pace.claimed:.4g} s a step, but the clock or the rate on the same lines gives {pace.seconds:.4g} s"
    )
    if _is_interval(pace, lines):
        return f"{said}. The time covers all the steps since the line before, so name its group interval"
    return f"{said}. It may be a running average, a part of the step, or in another unit than its group's name"


def readings(said: Meaning) -> Iterator[tuple[int, str]]:
    """Yield each group that a number may be, with its place in the order of trial. A step's own time is most exact."""
    if said.other_work or said.kind in ("", "remaining"):
        return
    if said.kind != "time":
        yield (7 if said.kind in AMOUNTS else 5 if said.averaged else 3), said.kind
        return
    order = 5 if said.averaged else 0 if said.per_step and said.plain else 1 if said.plain else 4
    yield order, "ms" if said.unit_seconds == 1e-3 else "seconds"
    if not said.unit_seconds:
        yield order, "ms"
    if not said.averaged:
        yield max(order, 2), "elapsed"
        yield max(order, 2), "interval"


def is_credible(lines: Sequence[StepLine], group: str, said: Meaning) -> bool:
    """Return whether the times are sure enough to be read, or suggested, without the user's word for them."""
    steady = [line for line in lines[default_warmup(len(lines)) :] if line.step.seconds]
    if not steady or 2 * sum(bool(line.step.seconds) for line in lines) < len(lines) or objection(lines, group):
        return False
    if group == "elapsed":
        return _is_credible_clock(lines, steady, said)
    if _may_be_running_average(lines, said):
        return False
    if group not in AMOUNTS and (pace := _clock_pace(lines)):
        if said.per_step and said.plain and not said.averaged:
            # It may leave out the data loading, or be the one step that waits for the GPU.
            return pace.between(0.5, 1.3)
        return pace.between(0.8 if said.plain else 0.9, 1.1)
    if said.kind == "time" and (pace := _rate_pace(lines)) and pace.between(0.9, 1.1):
        return True
    if said.kind != "time" or said.averaged:
        return said.plain and _is_named_right(steady, group, said)
    if not said.per_step and all(move > 0 for move in _moves(lines) or [0]):
        return False
    # Printed every Nth step, a bare `time` may be of one step or of all N. Milliseconds are those of one.
    one_step = said.per_step or said.by_batch or _stride(lines) == 1 or (group == "ms" and not said.since_start)
    return said.plain and one_step and _is_named_right(steady, group, said)


def has_own_pace(lines: Sequence[StepLine]) -> bool:
    """Return whether lines that a clock has timed lie so far apart that no buffer can have bunched them."""
    times = [line.step.seconds or 0 for line in lines[1:]]
    return bool(times) and median(times) * _stride(lines) >= _SHORTEST_GAP


def _may_be_running_average(lines: Sequence[StepLine], said: Meaning) -> bool:
    """It moves one way after a slow first step, and less and less. Rates often are, and so is many a bare `time`."""
    likely = said.kind != "time" or said.averaged
    if said.per_step and not likely:
        return False
    moves = _moves(lines[1:])
    if len(moves) >= (2 if likely else max(4, len(lines) / 2)) and (min(moves) > 0 or max(moves) < 0):
        return True
    times = [line.step.seconds for line in lines[default_warmup(len(lines)) :] if line.step.seconds]
    sizes = [abs(after - before) for before, after in pairwise(times)]
    third = len(sizes) // 3
    return third >= _FEWEST_MOVES and median(sizes[-third:]) < 0.35 * median(sizes[:third])


def _is_named_right(steady: Sequence[StepLine], group: str, said: Meaning) -> bool:
    if said.kind != "time" or said.unit_seconds:
        return group != "interval"
    return group == "seconds" and median(line.step.seconds or 0 for line in steady) < _LONGEST_UNITLESS


def _is_credible_clock(lines: Sequence[StepLine], steady: Sequence[StepLine], said: Meaning) -> bool:
    times = [line.step.seconds or 0 for line in steady]
    if median(line.resolution or 0 for line in steady) > _COARSEST * median(times):
        return False
    if not has_own_pace(lines) and median(times) < max(0.5 * fmean(times), _SHORTEST_WRITE / _stride(lines)):
        return False
    if pace := _clock_pace(lines):
        return pace.between(0.8, 1.3)
    if not said.unit_seconds and median(times) < _SHORTEST_UNITLESS:
        return False
    return said.plain and not said.per_step and (said.since_start or len(lines) > 4)


def _clock_falls(lines: Sequence[StepLine]) -> bool:
    pairs = [(one.clock, two.clock) for one, two in pairwise(lines) if not two.after_break and not two.open_ended]
    pairs = pairs or [(one.clock, two.clock) for one, two in pairwise(lines) if not two.after_break]
    falls = sum(bool(one and two and two.seconds < one.seconds) for one, two in pairs)
    return falls > max(0.1 * len(pairs), len(pairs) > 3)


def _moves(lines: Sequence[StepLine]) -> list[float]:
    known = [line for line in lines if line.step.seconds or line.after_break]
    pairs = ((one.step.seconds, two.step.seconds) for one, two in pairwise(known) if not two.after_break)
    return [two - one for one, two in pairs if one and two and one != two]


def _trend(lines: Sequence[StepLine]) -> str | None:
    """Real step times go up and down. They may fall for as long as the warm-up lasts."""
    share = 0.8 if any(line.averaged for line in lines) else 0.9
    rises, falls = _moves(lines), _moves(lines[default_warmup(len(lines)) :])
    times = [line.step.seconds for line in lines if line.step.seconds]
    growth = sum(rises) / times[0] if times else 0
    mostly_rise = len(rises) >= _FEWEST_MOVES and sum(move > 0 for move in rises) >= share * len(rises)
    evenly_rise = len(rises) >= max(3, len(times) / 2) and 0 < max(rises) < 1.5 * min(rises) and growth > 0.5
    if evenly_rise or (mostly_rise and (abs(growth) > 0.05 or len(rises) > 2 * _FEWEST_MOVES)):
        return (
            "its times keep rising, as a running average or the time since the start does. "
            "If it is the time since the start, name its group elapsed"
        )
    mostly_fall = len(falls) >= _FEWEST_MOVES and sum(move < 0 for move in falls) >= share * len(falls)
    keeps_falling = mostly_fall and sum(min(move, 0) for move in falls) < -0.01 * times[-1]
    if keeps_falling or _average_still_falls(lines) or _falls_as_a_mean(lines):
        return "its times keep falling, as a running average or the time that remains does. Read each step's own time"
    return None


def _average_still_falls(lines: Sequence[StepLine]) -> bool:
    """Where the line says that its time is an average, a few steps show that the slow first one is still in it."""
    epoch = list(takewhile(lambda line: line.averaged and not line.after_break, lines))
    late = epoch[default_warmup(len(epoch)) :]
    moves = _moves(late)
    return len(moves) > 1 and max(moves) < 0 and sum(moves) < -0.05 * max(line.step.seconds or 0 for line in late)


def _falls_as_a_mean(lines: Sequence[StepLine]) -> bool:
    """A mean times its count of steps is a total, which grows evenly. A real warm-up does not fit that so closely."""
    epoch = [line.step for line in takewhile(lambda line: not line.after_break, lines)]
    if len(epoch) < _FEWEST_MEANS:
        return False
    uncounted = epoch[-1].step - count_epoch([step.step for step in epoch], Count()).made
    means = [(step.step - uncounted, step.seconds) for step in epoch if step.seconds]
    for start in range(min(3, len(means) - _FEWEST_MEANS + 1)):  # The second and third steps may be slow as well.
        own = [(end * two - begin * one) / (end - begin) for (begin, one), (end, two) in pairwise(means[start:])]
        second, last = means[start + 1][1], means[-1][1]
        if max(own) - min(own) < 0.2 * (second - last) and last > 1.05 * median(own):
            return True
    return False


def _stride(lines: Sequence[StepLine]) -> float:
    return median([two.step.step - one.step.step for one, two in pairwise(lines)] or [1])


def _is_interval(pace: _Pace, lines: Sequence[StepLine]) -> bool:
    return (stride := _stride(lines)) > 1 and pace.between(0.85 * stride, 1.15 * stride)


def _clock_pace(lines: Sequence[StepLine]) -> _Pace | None:
    """Return the comparison that is kindest to the series: by either clock, and by medians or by means."""
    clocks = ([line.beside.stamp for line in lines], [line.beside.elapsed for line in lines])
    paces = (pace for each in clocks if any(each) for pace in _paces(lines, each))
    return min(paces, key=lambda pace: abs(math.log(pace.claimed / pace.seconds)), default=None)


def _paces(lines: Sequence[StepLine], clocks: Sequence[Clock | None]) -> Iterator[_Pace]:
    clocked = [replace(timed(line, None, None), clock=clock) for line, clock in zip(lines, clocks, strict=True)]
    by_clock = from_clock(clocked)
    both = [
        (own.step.seconds, other.step.seconds, other.resolution or 0)
        for own, other in list(zip(lines, by_clock, strict=True))[max(2, default_warmup(len(lines)) // 2) :]
        if own.step.seconds and other.step.seconds
    ]
    if len(both) < 2 or _clock_falls(clocked) or not has_own_pace(by_clock):
        return
    claimed, seconds, ticks = zip(*both, strict=True)
    rounding = median(line.resolution or 0 for line in lines) / median(claimed) / 2
    if (error := median(ticks) / median(seconds)) <= 2 * _COARSEST:
        yield _Pace(median(claimed), median(seconds), error + rounding)
        yield _Pace(fmean(claimed), fmean(seconds), error + rounding)


def _rate_pace(lines: Sequence[StepLine]) -> _Pace | None:
    both = [(line.step.seconds, 1 / line.beside.rate) for line in lines if line.step.seconds and line.beside.rate]
    return _Pace(median(own for own, _ in both), median(other for _, other in both), 0) if both else None


def _contradicting_rate(lines: Sequence[StepLine]) -> _Pace | None:
    """A rate may be a running average, or count micro-batches. Neither explains an interval, or a wrong unit."""
    pace = _rate_pace(lines)
    return pace if pace and (_is_interval(pace, lines) or pace.between(500, 2000)) else None
