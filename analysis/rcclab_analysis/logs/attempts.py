"""Step numbers repeat when a rerun is appended to a log, and when several ranks share it. Tell the two apart."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import median

from msgspec.structs import astuple

from rcclab_analysis.logs.formats.base import StepLine
from rcclab_analysis.results.records import Step

_LAG = 2  # Ranks wait for each other every step, so their lines lie at most this many steps apart.
_REPLAYED = 256
_MOST_COPIES = 64


class Attempts:
    """The step lines under one prefix. It keeps those of the last attempt."""

    def __init__(self) -> None:
        self._head: list[tuple[int, StepLine]] = []
        self._shared = False
        """Several ranks print under this prefix, or one prints each step twice."""
        self._small_falls = 0
        self._previous = -1
        self.count = 0
        self.started = self.ended = 0
        """Offsets of the last attempt's first and last step lines."""
        self.earlier_ended = 0
        """Offset of the last step line of the attempt before."""
        self._lines: dict[int, list[StepLine]] = {}
        self._copies: Counter[int] = Counter()
        self._first = self._highest = 0

    def add(self, offset: int, line: StepLine) -> None:
        replayable = len(self._head) < _REPLAYED
        if not self._shared and self._shows_sharing(line.step.step):
            self._shared = True
            if replayable:  # What looked like reruns so far may have been other ranks.
                self.count = self.ended = 0
                for earlier in self._head:
                    self._place(*earlier)
        if replayable:
            self._head.append((offset, line))
        self._place(offset, line)

    def _shows_sharing(self, step: int) -> bool:
        if not self.count or step <= self._head[0][1].step.step:
            return False
        self._small_falls += 0 < self._previous - step <= _LAG
        return step == self._previous or self._small_falls > 1

    def _place(self, offset: int, line: StepLine) -> None:
        step = line.step.step
        if not self.count or (self._restarts(step) and not self._echoes(line)):
            self.count += 1
            self.earlier_ended = self.ended
            self.started, self._first, self._highest = offset, step, step
            self._lines, self._copies = {}, Counter()
        self.ended, self._previous, self._highest = offset, step, max(step, self._highest)
        self._copies[step] += 1
        if self._copies[step] <= _MOST_COPIES:
            self._lines.setdefault(step, []).append(line)

    def _restarts(self, step: int) -> bool:
        if not self._shared:
            late = self._first < step and step not in self._lines and self._highest - step <= _LAG
            return step < self._highest and not late
        every_rank_printed_it = step < self._first or self._copies[step] >= self._copies[self._first]
        return every_rank_printed_it and self._highest - step > _LAG

    def _echoes(self, line: StepLine) -> bool:
        """A launcher may print the tail of the log again when the run ends."""
        return line.step.step != self._first and line in self._lines.get(line.step.step, ())

    def lines(self) -> list[list[StepLine]]:
        """The copies of each step, in step order."""
        return [self._lines[step] for step in sorted(self._lines)]


def merge_steps(ranks: Iterable[Iterable[Step]]) -> tuple[Step, ...]:
    """Each distinct step once, with the median of each value over the ranks that gave one."""
    copies: dict[int, list[Step]] = {}
    for steps in ranks:
        for step in steps:
            copies.setdefault(step.step, []).append(step)
    return tuple(_median_step(copies[number]) for number in sorted(copies))


def _median_step(copies: Sequence[Step]) -> Step:
    if len(copies) == 1:
        return copies[0]
    columns = list(zip(*map(astuple, copies), strict=True))[1:]
    known = ([value for value in column if value is not None] for column in columns)
    return Step(copies[0].step, *(round(median(values), 12) if values else None for values in known))
