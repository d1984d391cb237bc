"""Read a log as it is written, for the agent that watches a rank."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Literal

from msgspec import Struct

from rcclab_analysis.logs import tables, waits
from rcclab_analysis.logs.formats.base import Format
from rcclab_analysis.logs.lines import Line, excerpt
from rcclab_analysis.logs.patterns import step_formats
from rcclab_analysis.logs.prefixes import Origin, origin
from rcclab_analysis.logs.scan import Scan, Topic
from rcclab_analysis.logs.setup import statement_topics

_LIBRARY = re.compile(rb"CCL (?:INFO|WARN|version)")
_OVERLAP = len("CCL version") - 1


class Sign(Struct, frozen=True, omit_defaults=True):
    """Something that a rank printed."""

    kind: Literal["step", "evaluation", "transfer", "marker", "stuck", "unstuck", "nccl", "nan", "misread"]
    step: int | None = None
    seconds: float | None = None
    """None for a format that prints no time."""
    key: str | None = None
    """The marker, or what pairs a clique wait with its own unstuck. None when the unstuck line names no clique."""
    line: str = ""
    origin: Origin = Origin()
    """Who printed a step, where a launcher's prefix says."""
    evaluation: int = 0
    """How many words like `eval` a step's line has. Lines with fewer, if any come, are the real steps."""


class LiveScanner:
    """Turns a rank's output into signs, in bounded memory. Each marker is reported once."""

    def __init__(self, step_pattern: str | None = None, markers: Sequence[str] = ()) -> None:
        self._signs: list[Sign] = []
        self._unseen = set(filter(None, markers))
        self._tail = b""
        self._setup: dict[str, str] = {}
        self._fewest_eval_words: int | None = None
        steps = [
            Topic(form.literals, partial(self._step, form), also=form.accepts) for form in step_formats(step_pattern)
        ]
        marks = [Topic((marker,), partial(self._marker, marker), repetitive=True) for marker in self._unseen]
        others = [Topic(tables.ROW_LITERALS, self._row), Topic(waits.LITERALS, self._wait)]
        self._scan = Scan([*statement_topics(self._setup), *steps, *others, *marks])

    def feed(self, chunk: bytes) -> list[Sign]:
        """The signs in the lines that `chunk` completes."""
        if _LIBRARY.search(self._tail + chunk[:_OVERLAP]) or _LIBRARY.search(chunk):
            self._signs.append(Sign("nccl"))
        self._tail = (self._tail + chunk[-_OVERLAP:])[-_OVERLAP:]
        if _LIBRARY.search(self._tail):
            self._tail = b""
        self._scan.feed(chunk)
        return self._drain()

    def close(self) -> list[Sign]:
        """The signs in a last line that has no ending."""
        self._scan.close()
        return self._drain()

    def _drain(self) -> list[Sign]:
        signs, self._signs = self._signs, []
        return signs

    def _step(self, form: Format, line: Line) -> None:
        for parsed in filter(None, form.parse(line.text, self._setup)):
            if self._fewest_eval_words is not None and parsed.evaluation > self._fewest_eval_words:
                self._signs.append(Sign("evaluation"))
                continue
            self._fewest_eval_words = parsed.evaluation
            if parsed.misread and line.ended and not parsed.evaluation:
                self._signs.append(Sign("misread", line=parsed.misread))
            seconds = None if parsed.open_ended and not line.ended else parsed.step.seconds
            self._signs.append(
                Sign("step", parsed.step.step, seconds, origin=origin(line.text), evaluation=parsed.evaluation)
            )
            if parsed.nan:
                self._signs.append(Sign("nan", parsed.step.step, line=excerpt(line.text)))

    def _row(self, line: Line) -> None:
        if row := tables.parse_row(line.text):
            self._signs.append(Sign("transfer", seconds=row.transfer.seconds))

    def _wait(self, line: Line) -> None:
        for wait in waits.parse_waits(line.text):
            if wait.clique and wait.stuck:
                self._signs.append(Sign("stuck", key=wait.key, line=excerpt(line.text, wait.at)))
            elif wait.clique:
                self._signs.append(Sign("unstuck", key=wait.key))

    def _marker(self, marker: str, _line: Line) -> None:
        if marker in self._unseen:
            self._unseen.remove(marker)
            self._signs.append(Sign("marker", key=marker))
