"""Make one series of steps from a log whose step numbers fall back.

A pass is a stretch of rising numbers. The next one may be a new epoch, a restart from a checkpoint, an evaluation that
prints like training, or another run.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from rcclab_analysis.logs.count import Count, count_epoch
from rcclab_analysis.logs.formats.base import StepLine

Copies = list[StepLine]
"""The lines that report one step."""

_EVALUATION_SHARE = 0.6  # Of a training step's time.
_RECENT = 100
_FEWEST_TIMES = 3  # The first step of a pass is often slow.


class Context(NamedTuple):
    """What the log had said when a pass began."""

    epoch: int
    """The last epoch number that it printed."""
    starts: int
    """How many lines had shown that a process started or crashed."""
    evaluating: bool
    """Whether it had announced an evaluation since the step line before."""
    progress: int
    """How often the step number had changed."""


class Expected(NamedTuple):
    """What the caller knows of the log."""

    one_run: bool = False
    """It holds one run, so no pass is a rerun that was appended."""
    steps: int | None = None
    by_probe: bool = False
    """Its steps are those that the probe saw, whatever else it prints."""


@dataclass
class Pass:
    context: Context
    started: int
    """The offset of its first line."""
    after: int
    """The offset of the step line before that."""
    lines: dict[int, Copies] = field(default_factory=dict)


@dataclass
class StepSeries:
    """The steps that count, with unique and rising numbers."""

    first: Pass
    steps: list[Copies] = field(default_factory=list)
    count: Count = field(default_factory=Count)
    epochs: int = 1
    restarts: int = 0
    """From a checkpoint."""
    runs: int = 1
    """How many separate runs came before it, and itself."""
    restarted: list[Pass] = field(default_factory=list)
    """The pass that each restart or rerun began with."""
    left_out: int = 0
    """How many steps came in other passes that are not training, or that did not get as far."""
    left_out_after: int = 0
    """The offset of its last step line, if only such passes follow."""


def _is_echo(later: Pass, before: Pass) -> bool:
    """Whether it only repeats the tail of the pass before, as a launcher does when a run has failed."""
    repeats = all(copies[0] in before.lines.get(number, ()) for number, copies in later.lines.items())
    return repeats and min(later.lines) > min(before.lines)


def _median_seconds(steps: Iterable[Copies]) -> float:
    return median([copies[0].step.seconds or 0 for copies in steps])


class Joiner:
    """Joins passes into its `series`. With `own_pattern`, lines of an evaluation may have matched too."""

    def __init__(self, passes: Sequence[Pass], expected: Expected, *, own_pattern: bool) -> None:
        self._one_run, self._planned, self._own_pattern = expected.one_run, expected.steps or 0, own_pattern
        before = passes[0]
        self.series = StepSeries(before)
        self._begin(before, shift=0)
        for each in passes[1:]:
            if not _is_echo(each, before):
                self._add(each)
                before = each

    def _begin(self, first: Pass, shift: int) -> None:
        self._context, self._shift, self._earlier = first.context, shift, self.series.count
        self._numbers: list[int] = []
        """Those of the current epoch, as printed."""
        self._append(first, sorted(first.lines))

    def _append(self, source: Pass, numbers: list[int]) -> None:
        for index, number in enumerate(numbers):
            copies = source.lines[number]
            if self._shift or (not index and self.series.steps):
                step = number + self._shift
                copies = [replace(each, step=replace(each.step, step=step), after_break=not index) for each in copies]
            self.series.steps.append(copies)
        self._numbers += numbers
        self.series.left_out_after = 0
        self.series.count = count_epoch(self._numbers, self._earlier)

    @property
    def _stride(self) -> int:
        return self._numbers[-1] - self._numbers[-2] if len(self._numbers) > 1 else 1

    def _add(self, later: Pass) -> None:
        numbers, series = sorted(later.lines), self.series
        first, last = self._numbers[0], self._numbers[-1]
        beyond = [number for number in numbers if number > last]
        from_checkpoint = numbers[0] > first and later.context.epoch >= self._context.epoch
        if self._began_with_evaluation(later):
            self.series = StepSeries(Pass(later.context, later.started, series.first.after), left_out=len(series.steps))
            self._begin(later, shift=0)
        elif self._is_new_epoch(later, numbers) and not self._is_announced_evaluation(later):
            series.epochs += 1
            if series.count.guessed or later.context.epoch == self._context.epoch:
                series.count = replace(series.count, guessed=series.count.made)
            self._begin(later, self._shift + last + self._stride - numbers[0])
        elif self._resumes(numbers, beyond):
            series.left_out += len(numbers) - len(beyond)
            self._append(later, beyond)
        elif from_checkpoint and (beyond or self._one_run):
            # The first times of the repeated steps stay: the second ones hold the new process's compilation.
            series.restarts += 1
            series.restarted.append(later)
            self._append(later, beyond)
        elif self._is_lesser(numbers) or self._is_announced_evaluation(later):
            series.left_out += len(numbers)
            series.left_out_after = series.left_out_after or later.after
        else:
            self.series = StepSeries(later, runs=series.runs + 1, restarted=[*series.restarted, later])
            self._begin(later, shift=0)

    def _is_new_epoch(self, later: Pass, numbers: list[int]) -> bool:
        if later.context.starts != self._context.starts or numbers[0] > self._numbers[0] + self._stride:
            return False
        if later.context.epoch != self._context.epoch:
            return later.context.epoch > self._context.epoch
        # With no epoch number to go by, it takes a run that still owes steps, and an epoch no longer than the last.
        owes_steps = self._one_run and not self.series.count.printed_last(self._planned)
        return owes_steps and numbers[-1] <= self._numbers[-1] and not self._is_short(numbers)

    def _is_short(self, numbers: list[int]) -> bool:
        """A last epoch may be cut short, but only by reaching the planned steps."""
        reaches_plan = count_epoch(numbers, self.series.count).printed_last(self._planned)
        return numbers[-1] < self._numbers[-1] and not reaches_plan

    def _resumes(self, numbers: list[int], beyond: list[int]) -> bool:
        """Whether the numbers jump back to where training was, as after an evaluation with numbers of its own."""
        if not beyond or len(beyond) == len(numbers) or beyond[0] != self._numbers[-1] + self._stride:
            return False
        head = numbers[: -len(beyond)]
        gaps = [after - before for before, after in pairwise(head)]
        return beyond[0] - head[-1] > max([*gaps, self._stride])

    def _began_with_evaluation(self, later: Pass) -> bool:
        """A trainer may evaluate before it trains. A config may speak of evaluation too, so much has to agree."""
        began, now, series = self._context, later.context, self.series
        if not began.evaluating or now.evaluating or now.starts != began.starts or len(later.lines) < _FEWEST_TIMES:
            return False
        if series.epochs > 1 or 0 <= began.epoch < now.epoch or min(later.lines) > self._numbers[0] + self._stride:
            return False  # An epoch has ended, or it went back to a checkpoint.
        return 0 < _median_seconds(series.steps) < _EVALUATION_SHARE * _median_seconds(later.lines.values())

    def _is_announced_evaluation(self, later: Pass) -> bool:
        """A rerun may speak of evaluation at its start too, but only an evaluation skips the backward pass."""
        if not later.context.evaluating or later.context.starts != self._context.starts:
            return False
        before, after = _median_seconds(self.series.steps[-_RECENT:]), _median_seconds(later.lines.values())
        return 0 < after < _EVALUATION_SHARE * before

    def _is_lesser(self, numbers: list[int]) -> bool:
        if self._one_run and 0 < self._planned <= self.series.count.made:
            return True
        return (self._one_run or self._own_pattern) and len(numbers) < len(self._numbers)
