"""Turn what the step lines print into step times: a time, a rate, or the readings of a clock."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from rcclab_analysis.logs.formats.base import Setup, StepLine, timed
from rcclab_analysis.logs.labels import Meaning
from rcclab_analysis.logs.prefixes import Clock
from rcclab_analysis.logs.quantities import Quantity

TIMES = ("seconds", "ms", "steps_per_second", "elapsed", "interval")
AMOUNTS = {
    "tokens_per_second": (1e6, "a million tokens"),
    "samples_per_second": (1e3, "a thousand samples"),
    "frames_per_second": (1e3, "a thousand frames"),
    "tflops": (1e3, "a thousand TFLOP"),
}
"""A rate of these gives no step time, but the time for a fixed amount of work changes by the same factor."""

_FEWEST_TICKS = 20  # A clock that ticks less often between two lines is read over several lines.


def with_time(line: StepLine, group: str, printed: Quantity, said: Meaning) -> StepLine:
    """Give a line the time that it prints. A printed unit comes before the one in the name of the group."""
    if group in AMOUNTS:
        return replace(line, step=replace(line.step, **{group: printed.value}), resolution=printed.place)
    if said.kind == "steps_per_second" or (group == "steps_per_second" and not said.unit_seconds):
        rate = printed.value
        return timed(line, round(1 / rate, 12), printed.place / rate**2) if rate else line
    unit = said.unit_seconds or (1e-3 if group == "ms" else 1)
    seconds, place = round(printed.value * unit, 12), float(f"{printed.place * unit:.6g}")
    if group in ("elapsed", "interval"):
        return replace(line, clock=Clock(seconds, place))
    return timed(line, seconds, place)


class _Gap(NamedTuple):
    """From one reading of a clock to the next, which is on the line at `index`."""

    index_: int
    steps: int
    seconds: float
    tick: float


def from_clock(lines: Sequence[StepLine], _setup: Setup | None = None) -> list[StepLine]:
    """Time each line by the gap since the line before. Lines that the clock is too coarse for share their mean."""
    found = list(lines)
    for block in _blocks(list(_gaps(lines))):
        steps = sum(gap.steps for gap in block)
        seconds = round(sum(gap.seconds for gap in block) / steps, 9)
        for gap in block if seconds else ():
            found[gap.index_] = timed(lines[gap.index_], seconds, max(block[0].tick, block[-1].tick) / steps)
    return found


def _gaps(lines: Sequence[StepLine]) -> Iterator[_Gap]:
    """A clock that falls was reset, or its line was cut."""
    before = None
    for index, line in enumerate(lines):
        if before and before.clock and line.clock and not line.after_break:
            seconds, tick = line.clock.seconds - before.clock.seconds, line.clock.resolution
            if seconds >= 0:
                yield _Gap(index, line.step.step - before.step.step, seconds, max(tick, before.clock.resolution))
            elif line.open_ended:
                continue
        if line.clock or line.after_break:
            before = line


def _blocks(gaps: Sequence[_Gap]) -> list[list[_Gap]]:
    """A slow step, such as the first, stays apart from its neighbours."""
    usual = median(gap.seconds / gap.steps for gap in gaps) if gaps else 0
    stretches: list[list[_Gap]] = []
    follows = None
    for gap in gaps:
        is_slow = gap.seconds > 1.25 * usual * gap.steps + 2 * gap.tick
        if is_slow or gap.index_ != follows:
            stretches.append([])
        stretches[-1].append(gap)
        follows = None if is_slow else gap.index_ + 1
    blocks: list[list[_Gap]] = []
    for stretch in stretches:
        ends, seconds = [0], 0.0
        for count, gap in enumerate(stretch, 1):
            seconds += gap.seconds
            if seconds >= _FEWEST_TICKS * gap.tick:
                ends.append(count)
                seconds = 0
        ends[max(len(ends) - 1, 1) :] = [len(stretch)]  # What is left over joins the last block.
        blocks += [stretch[start:end] for start, end in pairwise(ends)]
    return blocks


def _from_intervals(lines: Sequence[StepLine], _setup: Setup) -> list[StepLine]:
    found = list(lines[:1])
    for before, line in pairwise(lines):
        steps, total = line.step.step - before.step.step, None if line.after_break else line.clock
        found.append(timed(line, round(total.seconds / steps, 9), total.resolution / steps) if total else line)
    return found


def _from_amounts(group: str, lines: Sequence[StepLine], _setup: Setup) -> list[StepLine]:
    amount = AMOUNTS[group][0]
    return [
        timed(line, round(amount / rate, 9), amount * (line.resolution or 1) / rate**2)
        if (rate := getattr(line.step, group))
        else replace(line, resolution=None)
        for line in lines
    ]


ADD_TIMES: dict[str, Callable[[Sequence[StepLine], Setup], list[StepLine]]] = {
    "elapsed": from_clock,
    "interval": _from_intervals,
    **{group: partial(_from_amounts, group) for group in AMOUNTS},
}
"""For each group that holds no step time: how to work the times out from one rank's lines."""
