"""Step numbers repeat when they start over, and when several ranks share a log. Tell the two apart."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import median

from msgspec.structs import astuple, replace

from rcclab_analysis.logs.formats.base import Format, StepLine
from rcclab_analysis.logs.lines import Line, excerpt
from rcclab_analysis.logs.passes import Context, Expected, Joiner, Pass, StepSeries
from rcclab_analysis.logs.prefixes import Origin
from rcclab_analysis.results.records import Step

_LAG = 2  # Ranks wait for each other every step, so their lines lie at most this many steps apart.
_REPLAYED = 256
_MOST_COPIES = 64


class Attempts:
    """The step lines under one prefix, split into passes wherever the numbers fall back."""

    def __init__(self, origin: Origin, form: Format, expected: Expected) -> None:
        self.origin, self._format, self._expected = origin, form, expected
        self._series: StepSeries | None = None
        self._head: list[tuple[int, StepLine, Context]] = []
        self._shared = False
        """Several ranks print under this prefix, or one prints each step twice."""
        self._small_falls = 0
        self._previous = -1
        self._passes: list[Pass] = []
        self.ended = 0
        """Offset of the last step line."""
        self.nan: Line | None = None
        """The first line with a loss of NaN, in the last pass that has one."""
        self._more_copies: Counter[int] = Counter()
        self._first = self._highest = 0
        self._falls = self._replays = 0
        """`Count` explains these two."""
        self._epoch_first = self._furthest = 0

    def add(self, printed: Line, line: StepLine, context: Context) -> None:
        replayable = len(self._head) < _REPLAYED
        if not self._shared and self._shows_sharing(line.step.step):
            self._shared = True
            if replayable:  # What looked like reruns so far may have been other ranks.
                self._passes, self.ended, self._falls, self._replays = [], 0, 0, 0
                for earlier in self._head:
                    self._place(*earlier)
        if replayable:
            self._head.append((printed.offset, line, context))
        self._place(printed.offset, line, context)
        if line.nan and (not self.nan or self.nan.offset < self._passes[-1].started):
            self.nan = Line(printed.offset, excerpt(printed.text, limit=500))
        self._series = None

    @property
    def series(self) -> StepSeries:
        """The steps that count, of the lines so far."""
        if self._series is None:
            self._series = series = Joiner(self._passes, self._expected, own_pattern=self._format.own).series
            lines = sum(len(each.lines) for each in self._passes)
            attempted = series.count.made * lines // len(series.steps)
            series.count = replace(
                series.count, lines=lines, attempted=attempted, falls=self._falls, replays=self._replays
            )
        return self._series

    def _shows_sharing(self, step: int) -> bool:
        if not self._passes or step <= self._head[0][1].step.step:
            return False
        self._small_falls += 0 < self._previous - step <= _LAG
        return step == self._previous or self._small_falls > 1

    def _place(self, offset: int, line: StepLine, context: Context) -> None:
        step = line.step.step
        if self._ends_pass_before(step):
            self._passes[-2].lines[step].append(line)
            return
        restarts = bool(self._passes) and self._restarts(step)
        self._follow(step, fell=restarts and step < self._previous)
        if not self._passes or (restarts and not self._echoes(line, context)):
            self._passes.append(Pass(context, offset, self.ended))
            self._first, self._highest, self._more_copies = step, step, Counter()
        self.ended, self._previous, self._highest = offset, step, max(step, self._highest)
        lines = self._passes[-1].lines
        if step not in lines:
            lines[step] = [line]
        elif len(lines[step]) < _MOST_COPIES:
            lines[step].append(line)
        else:
            self._more_copies[step] += 1

    def _ends_pass_before(self, step: int) -> bool:
        """One rank may begin a new epoch before another has printed the last step of the old one."""
        if not self._shared or len(self._passes) < 2 or len(self._passes[-1].lines) > 1 or step - self._highest <= _LAG:
            return False
        before = self._passes[-2].lines
        return 0 < len(before.get(step, ())) < len(next(iter(before.values())))

    def _follow(self, step: int, *, fell: bool) -> None:
        self._falls += fell
        if not self._passes or (fell and step <= self._epoch_first):
            self._epoch_first = self._furthest = step
        elif step > self._furthest:
            self._furthest, self._replays = step, 0
        else:
            self._replays += fell

    def _copies(self, step: int) -> int:
        return len(self._passes[-1].lines.get(step, ())) + self._more_copies[step]

    def _restarts(self, step: int) -> bool:
        if not self._shared:
            late = self._first < step and not self._copies(step) and self._highest - step <= _LAG
            return step < self._highest and not late
        every_rank_printed_it = step < self._first or self._copies(step) >= self._copies(self._first)
        return every_rank_printed_it and self._highest - step > _LAG

    def _echoes(self, line: StepLine, context: Context) -> bool:
        """A launcher may print the tail of the log again. After a crash, only the `Joiner` can tell that."""
        current = self._passes[-1]
        if context.starts != current.context.starts:
            return False
        return line.step.step != self._first and line in current.lines.get(line.step.step, ())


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
