"""Collect the steps of one log."""

import re
from collections import Counter
from functools import partial
from typing import NamedTuple

from rcclab_analysis.logs import nans
from rcclab_analysis.logs.attempts import Attempts
from rcclab_analysis.logs.count import Count
from rcclab_analysis.logs.formats import probe
from rcclab_analysis.logs.formats.base import Format, Setup, StepLine
from rcclab_analysis.logs.lines import Line
from rcclab_analysis.logs.passes import Context, Copies, Expected
from rcclab_analysis.logs.prefixes import Origin, clock, origin
from rcclab_analysis.logs.rank_steps import RankSteps, rank_steps
from rcclab_analysis.logs.scan import Topic
from rcclab_analysis.logs.setup import statement_topics
from rcclab_analysis.wording import counted

_MOST_ORIGINS = 4096
_EPOCH = re.compile(r"""(?i)(?<![a-z_-])epoch['"]?[ :=#\[]{0,8}(\d{1,9})(?!\d|\.\d)""")
_EVALUATION_HEADING = re.compile(r"(?i)\b(?:evaluat|validat)(?:ing|ion|e)\b")


class Reach(NamedTuple):
    """How far a log's last run came, by the plan that the log itself states."""

    planned: bool
    """The log says how many steps the run was to take."""
    finished: bool
    """It printed the last of them."""
    stopped_short: bool
    """It should have printed another step."""
    started_again: bool
    """A run began after the last step line."""


class StepLog:
    """The steps of one log's last run, and what the log says of that run."""

    def __init__(self, formats: tuple[Format, ...], expected: Expected | None = None) -> None:
        self._expected = expected or Expected()
        self._formats = (probe.FORMAT,) if self._expected.by_probe else formats
        self._found: dict[Format, dict[Origin, Attempts]] = {}
        self._epoch, self._starts, self._evaluating = -1, 0, False
        """`Context` explains these three."""
        self.evaluations = 0
        """How many lines of the user's pattern were those of an evaluation."""
        self._damaged: Counter[str] = Counter()
        self._planned_at = -1
        self._last: StepLine | None = None
        self._first_text = self._last_text = ""
        self.last_at = -1
        """Offset of the last step line."""
        self._other_nans = nans.NanWatch()
        self.misread: str | None = None
        """The error about the first line that the user's pattern misread, or took too long on."""
        self.setup: dict[str, str] = {}
        self._setup_at_last_step = self.setup
        self.progress = 0
        """How often the step number has changed so far."""

    def topics(self) -> list[Topic]:
        return [
            *statement_topics(self._stated),
            Topic(("Traceback (most",), self._crashed, repetitive=True),
            Topic(("epoch", "Epoch", "EPOCH"), self._epoch_line),
            *([Topic(("valuat", "alidat", "EVAL"), self._heading)] if self._formats[0].own else []),
            *(
                Topic(form.literals, partial(self._take, form), wants_all=(lambda: True) if form.own else None)
                for form in self._formats
            ),
            Topic(nans.LITERALS, self._maybe_nan),
        ]

    def _stated(self, stated: dict[str, str], line: Line) -> None:
        self.setup = self.setup | stated
        if "steps" in stated:  # A new process says so.
            self._planned_at = line.offset
            self._starts += 1

    def _crashed(self, _line: Line) -> None:
        self._starts += 1

    def _epoch_line(self, line: Line) -> None:
        if match := _EPOCH.search(line.text):
            self._epoch = int(match[1])

    def _heading(self, line: Line) -> None:
        if _EVALUATION_HEADING.search(line.text):
            self._evaluating = True

    def _maybe_nan(self, line: Line) -> None:
        if line.offset != self.last_at or self._formats[0].own:  # A known format judges its own lines.
            self._other_nans.take(line)

    def take_probe_line(self, line: Line) -> None:
        self._take(probe.FORMAT, line)

    @property
    def by_probe(self) -> bool:
        """Whether the steps so far are the probe's. The trainer's own first step line ends that."""
        return probe.FORMAT in self._found

    def _take(self, form: Format, line: Line) -> None:
        if any(other.trust > form.trust for other in self._found):
            return
        found = form.parse(line.text, self.setup)
        if form.pattern and form.pattern.error:
            self.misread = self.misread or form.pattern.error
        for parsed in found:
            if parsed is None or (parsed.open_ended and not line.ended and self._lost_digits(parsed)):
                self._damaged[form.unreadable] += 1
            elif self._last and parsed.evaluation > self._last.evaluation:
                self.evaluations += 1
            else:
                self._add(form, parsed, line)

    def _add(self, form: Format, parsed: StepLine, line: Line) -> None:
        if self._last and parsed.evaluation < self._last.evaluation:  # The run began with an evaluation.
            self.evaluations += self.progress
            self._found, self.misread = {}, None
        if any(other.trust < form.trust for other in self._found):
            self._found, self._last, self._first_text = {}, None, ""
        origins = self._found.setdefault(form, {})
        who = origin(line.text)
        if who not in origins and len(origins) >= _MOST_ORIGINS:
            who = Origin()
        if who not in origins:
            origins[who] = Attempts(who, form, self._expected)
        origins[who].add(line, parsed, Context(self._epoch, self._starts, self._evaluating, self.progress))
        self._evaluating = False
        self.progress += self._last is None or parsed.step.step != self._last.step.step
        self.misread = self.misread or parsed.misread
        self._first_text, self._last_text = self._first_text or line.text, line.text
        self._last, self.last_at, self._setup_at_last_step = parsed, line.offset, self.setup

    def _lost_digits(self, parsed: StepLine) -> bool:
        return self._last is None or (parsed.resolution or 0) > (self._last.resolution or 0)

    @property
    def format(self) -> Format | None:
        """The format that most steps came in. A log may echo another, such as its own metrics file."""
        if len(self._found) == 1:
            return next(iter(self._found))
        counts = {form: max(len(each.series.steps) for each in found.values()) for form, found in self._found.items()}
        return max(counts, key=counts.__getitem__, default=None)

    def _processes(self) -> list[Attempts]:
        return list(self._found[form].values()) if (form := self.format) else []

    @property
    def rerun_start(self) -> int:
        """Offset of the last run's first step line, or 0 if no run came before."""
        return min((each.series.first.started for each in self._processes() if each.series.runs > 1), default=0)

    def last_run(self) -> list[Attempts]:
        """Return the processes that printed a step in the last run."""
        start = self.rerun_start
        return [each for each in self._processes() if each.ended >= start]

    def furthest(self) -> tuple[Count, list[Copies]]:
        """Return the count and the steps so far of the process that has made most."""
        counted = ((each.series.count, each.series.steps) for each in self.last_run())
        return max(counted, key=lambda each: (each[0].made, each[0].lines), default=(Count(), []))

    @property
    def run_setup(self) -> Setup:
        """What the log says of the run that printed the steps. A later one may have another batch or precision."""
        return self._setup_at_last_step if self._started_again else self.setup

    @property
    def maybe_evaluation(self) -> bool:
        """Whether every step line so far has a word like `eval`. The count starts again at a line without one."""
        return bool(self._last and self._last.evaluation)

    def by_rank(self) -> list[RankSteps]:
        if not (form := self.format):
            return []
        run = sorted(self.last_run(), key=lambda each: each.origin)
        return [rank_steps(form, each, self.run_setup) for each in run]

    def first_nan(self) -> Line | None:
        """Return the first step line of the last run whose loss is NaN."""
        found = (each.nan for each in self.last_run() if each.nan and each.nan.offset >= each.series.first.started)
        return min(found, default=None)

    def other_nan(self) -> Line | None:
        """A NaN in lines that no format reads. Where the steps have a loss of their own, that one decides."""
        line = self._other_nans.first()
        has_own_loss = self._last and self._last.step.loss is not None and not self._formats[0].own
        return line if line and line.offset >= self.rerun_start and not has_own_loss else None

    def restarts(self) -> list[tuple[int, int]]:
        """The offset and the progress at which each restarted trainer printed its first step."""
        return [(one.started, one.context.progress) for each in self.last_run() for one in each.series.restarted]

    def time_span(self) -> tuple[float, float] | None:
        """The time stamps of the first and last step lines, if they have any."""
        first, last = clock(self._first_text[:200]), clock(self._last_text[:200])
        return (first.seconds, last.seconds) if first and last else None

    @property
    def _started_again(self) -> bool:
        return self._planned_at > self.last_at >= 0

    def reach(self) -> Reach:
        left = []  # For each rank that knows its plan: the steps that remain, and how many lie between two lines.
        for each in self.last_run():
            ends = [same[0] for same in each.series.steps[-2:]]
            if (remaining := ends[-1].remaining) is not None:
                left.append((remaining, ends[-1].step.step - ends[0].step.step))
        return Reach(
            planned=bool(left),
            finished=any(remaining <= 0 for remaining, _ in left) and not self._started_again,
            stopped_short=bool(left) and all(remaining >= max(stride, 1) for remaining, stride in left),
            started_again=self._started_again,
        )

    @property
    def earlier_runs_end(self) -> int:
        """Offset of the last step line of the runs before. The last run's start-up lines come after it."""
        return max((each.series.first.after for each in self.last_run()), default=0)

    @property
    def later_runs_start(self) -> int:
        """Offset of the last step line that counts, if a run may follow it whose steps do not. Otherwise 0."""
        end = self.last_at if self._started_again else 0
        return max((each.series.left_out_after or end for each in self.last_run()), default=0)

    def notes(self) -> list[str]:
        """What a reader of the times must know about how they were put together."""
        run, found = [each.series for each in self.last_run()], []
        if (form := self.format) and form.amount:
            found.append(
                f"the pattern gives only a rate, so each time is the seconds for {form.amount}, not for a step"
            )
        if (runs := max((series.runs for series in run), default=0)) > 1:
            found.append(
                f"the trainer started over {counted(runs - 1, 'time')}; only its last attempt was read"
                if self._expected.one_run
                else f"the step numbers start over, so it holds {runs} runs; only the last was read "
                "(if these are ranks, give each its own file)"
            )
        if restarts := max((series.restarts for series in run), default=0):
            found.append(
                f"the trainer went back to a checkpoint {counted(restarts, 'time')}; "
                "a step that it repeated has its first time"
            )
        if left_out := max((series.left_out for series in run), default=0):
            found.append(
                f"left out {counted(left_out, 'step')} whose numbers start over: an evaluation, or a shorter rerun"
            )
        return found

    def warnings(self, printed: list[RankSteps]) -> list[str]:
        found = self.notes()
        if self.evaluations:
            found.append(f"left out {counted(self.evaluations, 'evaluation line')} that the step pattern matches too")
        if self._started_again:
            found.append("a later run starts in it and prints no steps; the steps are those of the run before")
        if others := sum(each.other_kind for each in printed):
            found.append(f"left out {counted(others, 'line')} in other words that gave a step a second, different time")
        if (pattern := self._formats[0].pattern) and pattern.skipped:
            found.append(f"skipped {counted(pattern.skipped, 'line')} on which the step pattern took too long")
        cut = Counter({form.unreadable: sum(each.cut for each in printed)} if (form := self.format) else {})
        found += [f"left out {count} {what}" for what, count in (self._damaged + cut).items()]
        if len(self._found) > 1 and (form := self.format):
            found.append(f"has step lines of several formats; only those of {form.name(self.run_setup)} were read")
        return found
