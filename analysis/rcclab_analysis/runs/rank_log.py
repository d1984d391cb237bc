"""The one reader of a rank's log. The agent feeds it the workload's pipe, and everything else feeds it files."""

from collections import deque
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rcclab_analysis.logs import waits
from rcclab_analysis.logs.facts import Facts, LibraryFacts, Transport
from rcclab_analysis.logs.formats import step_formats
from rcclab_analysis.logs.formats.base import Format, Setup
from rcclab_analysis.logs.joins import Join, Joins
from rcclab_analysis.logs.lines import Line, excerpt
from rcclab_analysis.logs.passes import Expected
from rcclab_analysis.logs.rank_steps import RankSteps
from rcclab_analysis.logs.scan import KeptLines, Scan, Topic
from rcclab_analysis.logs.sources import STDIN, LogEnds
from rcclab_analysis.logs.steps import StepLog
from rcclab_analysis.logs.tables import TableLog

if TYPE_CHECKING:
    from rcclab_analysis.diagnosis.error_lines import ErrorScanner, LogErrors

_MOST_WAITS = 1024


class LogReading(NamedTuple):
    """What a whole log said. It keeps none of the lines, so that a run's files need little more memory than one."""

    printed: list[RankSteps]
    """The steps of each process that printed some."""
    table: TableLog
    format: Format | None
    setup: Setup
    facts: LibraryFacts
    errors: "LogErrors"
    joins: tuple[Join, ...]
    markers: tuple[str, ...]
    marked_after_steps: bool
    nan: bool
    """A line of no step format shows that the loss became NaN."""
    epochs: int
    restarts: int
    time_span: tuple[float, float] | None
    pattern_error: str | None
    warnings: list[str]
    notes: list[str]
    last_lines: tuple[str, ...]
    sample: LogEnds | None
    """The start and the end of a log in which no step time was found."""
    path: Path = STDIN
    rank: int = 0
    file_warnings: tuple[str, ...] = ()


class RankLog:
    """Feed it a log's bytes, split anywhere. Its attributes are up to date after each chunk.

    Without `facts`, `errors` and `joins`, those parts of the reading stay empty, and a big log reads faster.
    `more` are topics of the caller's own.
    """

    def __init__(
        self,
        step_pattern: str | None = None,
        expected: Expected | None = None,
        markers: Sequence[str] = (),
        *,
        facts: bool = True,
        errors: bool = True,
        joins: bool = True,
        more: Sequence[Topic] = (),
    ) -> None:
        self.steps, self.table = StepLog(step_formats(step_pattern), expected), TableLog()
        self.markers: dict[str, int] = {}
        """The offset of the last line with each marker that has come."""
        self.joins = Joins()
        self._waits: deque[tuple[waits.Wait, Line]] = deque(maxlen=_MOST_WAITS)
        self._sample = LogEnds()
        self._transport_lines = KeptLines(Transport().topics())
        self._fact_lines = KeptLines(Facts(Transport()).topics())
        self.topics = [
            *self.steps.topics(),
            *self.table.topics(),
            Topic(waits.LITERALS, self._wait),
            *(self.joins.topics() if joins else ()),
            *(Topic((marker,), partial(self._marker, marker), repetitive=True) for marker in markers if marker),
            *(self._transport_lines.topics if facts or errors else ()),
            *(self._fact_lines.topics if facts else ()),
            *(self._errors.topics() if errors else ()),
            *more,
        ]
        self._scan, self._size = Scan(self.topics), 0

    @cached_property
    def _errors(self) -> "ErrorScanner":
        from rcclab_analysis.diagnosis.error_lines import ErrorScanner  # The agent starts faster without it.

        return ErrorScanner(self.steps, self.table)

    def feed(self, chunk: bytes) -> None:
        self._scan.feed(chunk)
        self._sample.add(chunk)
        self._size += len(chunk)

    def feed_probe_line(self, text: str) -> None:
        """Take a step of the probe's at once. In the file, it has to wait until the workload ends its own line."""
        self.steps.take_probe_line(Line(max(self._size - 1, self.steps.last_at, 0), text))

    def close(self) -> None:
        """Read a last line that has no ending."""
        self._scan.close()

    def take_clique_waits(self) -> list[tuple[waits.Wait, str]]:
        """Return XLA's warnings and all-clears since the last call and the last step, each with its line."""
        found = [(wait, excerpt(line.text, wait.at)) for wait, line in self._waits if line.offset > self.steps.last_at]
        self._waits.clear()
        return found

    def reading(self) -> LogReading:
        steps, printed = self.steps, self.steps.by_rank()
        series, last_lines = [each.series for each in steps.last_run()], self._sample.last_lines()
        has_times = any(step.seconds is not None for each in printed for step in each.steps)
        return LogReading(
            printed=printed,
            table=self.table,
            format=steps.format,
            setup=steps.run_setup,
            facts=self._facts(steps.earlier_runs_end, steps.later_runs_start or self._size),
            errors=self._errors.result(last_lines, self._transport(steps.earlier_runs_end, self._size)),
            joins=self.joins.latest(),
            markers=tuple(self.markers),
            marked_after_steps=any(offset >= steps.last_at for offset in self.markers.values()),
            nan=steps.other_nan() is not None,
            epochs=max((each.epochs for each in series), default=1),
            restarts=max((each.restarts + each.runs - 1 for each in series), default=0),
            time_span=steps.time_span(),
            pattern_error=steps.misread or next((each.ambiguous for each in printed if each.ambiguous), None),
            warnings=steps.warnings(printed) + self.table.warnings(),
            notes=steps.notes(),
            last_lines=last_lines,
            sample=None if has_times or self.table.rows_seen else self._sample,
        )

    def _transport(self, since: int, until: int) -> Transport:
        transport = Transport()
        self._transport_lines.replay(transport.topics(), since, until)
        return transport

    def _facts(self, since: int, until: int) -> LibraryFacts:
        """Steps that start over with no new banner may be those of the same process, whose library is still loaded."""
        for start in (since, 0) if since else (0,):
            facts = Facts(self._transport(since, until))
            self._fact_lines.replay(facts.topics(), start, until)
            if (found := facts.result()).banner_version:
                break
        return found

    def _wait(self, line: Line) -> None:
        self._waits.extend((wait, line) for wait in waits.parse_waits(line.text) if wait.clique)

    def _marker(self, marker: str, line: Line) -> None:
        self.markers[marker] = line.offset
