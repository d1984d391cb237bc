"""Collect the steps of one log."""

import re
from functools import partial
from statistics import median_high
from typing import NamedTuple

from rcclab_analysis.logs.attempts import Attempts, merge_steps
from rcclab_analysis.logs.cuts import without_cut_times
from rcclab_analysis.logs.formats.base import Format, StepLine
from rcclab_analysis.logs.lines import Line, excerpt
from rcclab_analysis.logs.prefixes import Origin, origin
from rcclab_analysis.logs.scan import Topic
from rcclab_analysis.logs.setup import STATEMENTS
from rcclab_analysis.results.records import Step

_MOST_ORIGINS = 4096


class RankSteps(NamedTuple):
    """The steps of one rank, which is known by its line prefix."""

    origin: Origin
    steps: tuple[Step, ...]
    resolution: float | None
    nan: bool
    cut: int
    """How many lines seem to have lost digits."""


class StepLog:
    """The steps of one log's last run, and what the log says of that run."""

    def __init__(self, formats: tuple[Format, ...]) -> None:
        self._formats = formats
        self._found: dict[Format, dict[Origin, Attempts]] = {}
        self._damaged = 0
        self._planned_at = -1
        self._last: StepLine | None = None
        self.last_at = -1
        """Offset of the last step line."""
        self._nans: dict[tuple[Format, Origin], tuple[int, Line]] = {}
        self.setup: dict[str, str] = {}
        self.progress = 0
        """How often the step number has changed so far."""

    def topics(self) -> list[Topic]:
        setup = [Topic(literals, partial(self._statement, pattern)) for literals, pattern in STATEMENTS.items()]
        return setup + [Topic(form.literals, partial(self._take, form), also=form.accepts) for form in self._formats]

    def _statement(self, pattern: re.Pattern[str], line: Line) -> None:
        if match := pattern.search(line.text):
            stated = {name: value for name, value in match.groupdict().items() if value is not None}
            self.setup |= stated
            if "steps" in stated:
                self._planned_at = line.offset

    def _take(self, form: Format, line: Line) -> None:
        for parsed in form.parse(line.text, self.setup):
            if parsed is None or (parsed.open_ended and not line.ended and self._lost_digits(parsed)):
                self._damaged += 1
                continue
            origins = self._found.setdefault(form, {})
            who = origin(line.text)
            if who not in origins and len(origins) >= _MOST_ORIGINS:
                who = Origin()
            attempts = origins.get(who) or origins.setdefault(who, Attempts())
            attempts.add(line.offset, parsed)
            if parsed.nan and self._nans.get((form, who), (0,))[0] < attempts.count:
                self._nans[form, who] = attempts.count, Line(line.offset, excerpt(line.text, limit=500))
            self.progress += self._last is None or parsed.step.step != self._last.step.step
            self._last, self.last_at = parsed, line.offset

    def _lost_digits(self, parsed: StepLine) -> bool:
        return self._last is None or (parsed.resolution or 0) > (self._last.resolution or 0)

    @property
    def format(self) -> Format | None:
        """The format that most steps came in. A log may echo another, such as its own metrics file."""
        counts = {form: max(len(each.lines()) for each in origins.values()) for form, origins in self._found.items()}
        return max(counts, key=counts.__getitem__, default=None)

    def _last_run(self) -> dict[Origin, Attempts]:
        origins = self._found[form] if (form := self.format) else {}
        restart = min((attempts.started for attempts in origins.values() if attempts.count > 1), default=0)
        return {who: attempts for who, attempts in origins.items() if attempts.ended >= restart}

    def by_rank(self) -> list[RankSteps]:
        form, found = self.format, []
        for who, attempts in sorted(self._last_run().items()):
            copies = attempts.lines()
            lines, cut = without_cut_times([line for same in copies for line in same])
            if form and form.add_times:
                lines = list(form.add_times([same[0] for same in copies], self.setup))
            places = [line.resolution for line in lines if line.resolution]
            # A printed time may have lost trailing zeros, so the finest one counts. A derived time has its own error.
            resolution = (median_high if form and form.add_times else min)(places) if places else None
            steps = merge_steps([[line.step for line in lines]])
            found.append(RankSteps(who, steps, resolution, any(line.nan for line in lines), cut))
        return found

    def first_nan(self) -> Line | None:
        run, form = self._last_run(), self.format
        nans = [(run[who], line) for (of, who), (_, line) in self._nans.items() if of == form and who in run]
        return min((line for attempts, line in nans if line.offset >= attempts.started), default=None)

    @property
    def started_again(self) -> bool:
        """Whether a run began after the last step line."""
        return self._planned_at > self.last_at >= 0

    def _steps_left(self) -> list[tuple[int, int]]:
        """For each rank that knows its plan: the steps that it has left, and how many it takes between two lines."""
        left = []
        for attempts in self._last_run().values():
            ends = [same[0] for same in attempts.lines()[-2:]]
            if (remaining := ends[-1].remaining) is not None:
                left.append((remaining, ends[-1].step.step - ends[0].step.step))
        return left

    @property
    def planned(self) -> bool:
        """Whether the log says how many steps the run was to take."""
        return bool(self._steps_left())

    @property
    def finished(self) -> bool:
        """Whether the last run printed the last step that it planned."""
        return any(remaining <= 0 for remaining, _ in self._steps_left()) and not self.started_again

    @property
    def stopped_short(self) -> bool:
        """Whether the last run should have printed another step."""
        return self.planned and all(remaining >= max(stride, 1) for remaining, stride in self._steps_left())

    @property
    def rerun_start(self) -> int:
        """Offset of the last run's first step line, or 0 if no run came before."""
        return min((attempts.started for attempts in self._last_run().values() if attempts.count > 1), default=0)

    @property
    def earlier_runs_end(self) -> int:
        """Offset of the last step line of the runs before. The last run's start-up lines come after it."""
        return max((attempts.earlier_ended for attempts in self._last_run().values()), default=0)

    def warnings(self, printed: list[RankSteps]) -> list[str]:
        found = []
        if (runs := max((attempts.count for attempts in self._last_run().values()), default=0)) > 1:
            found.append(
                f"the step numbers start over, so it holds {runs} runs; only the last was read "
                "(if these are ranks, give each its own file)"
            )
        if self.started_again:
            found.append("a later run starts in it and prints no steps; the steps are those of the run before")
        if damaged := self._damaged + sum(each.cut for each in printed):
            found.append(f"left out {damaged} cut or spliced step line(s)")
        if len(self._found) > 1 and (form := self.format):
            found.append(f"has step lines of several formats; only those of {form.name(self.setup)} were read")
        return found
