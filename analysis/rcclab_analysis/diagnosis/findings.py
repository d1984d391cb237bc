"""Collect what looks like trouble in one log, and drop what the run outlived."""

import re
from collections import deque
from dataclasses import dataclass
from functools import partial

from rcclab_analysis.diagnosis.signatures import HARMLESS, SIGNATURES, Depth, Signature
from rcclab_analysis.logs import waits
from rcclab_analysis.logs.facts import Transport
from rcclab_analysis.logs.formats.base import Format
from rcclab_analysis.logs.lines import Line, excerpt
from rcclab_analysis.logs.prefixes import Origin, clock, origin
from rcclab_analysis.logs.scan import Topic
from rcclab_analysis.logs.steps import StepLog
from rcclab_analysis.logs.tables import Table

_LATE_STEPS = 2  # MaxText prints a step one step late, and another rank's line may be later still.
_MOST_OPEN = 4096
_MOST_EVIDENCE = 3
_EVIDENCE_LENGTH = 500
_EXCEPTION = re.compile(
    r"(?:^|[:\])] ?)((?:[a-z_]\w{0,40}\.){0,8}[A-Z]\w{0,60}(?:Error|Exception)|Exception)(?:: |:?$)"
)
_BARE_EXCEPTION = re.compile(r"(?: *\d+: )?(?:\[\w+\]: ?){0,2}[\w.]{1,200}(?:Error|Exception): ")
_RELAYED = re.compile(
    r"ChildFailedError|CalledProcessError|SignalException|Dist\w+Error|Rendezvous\w+Error|BrokenPipeError"
)


@dataclass
class Finding:
    cause: str
    depth: Depth
    offset: int
    progress: int
    rank: int | None
    """From the line's own prefix."""
    seconds: float | None
    evidence: list[str]
    lasting: bool = False


class Trouble:
    """The findings of one log, with its steps, table and transport to judge them by."""

    def __init__(self, formats: tuple[Format, ...]) -> None:
        self.steps, self.table, self.transport = StepLog(formats), Table(), Transport()
        self._found: dict[tuple[str, Depth, bool], deque[Finding]] = {}
        self._waits: dict[tuple[Origin, str | None], Finding] = {}
        self._tracebacks: dict[Origin, Finding | None] = {}
        """Those still being printed. None for one that Python says it ignores."""
        self._explained = -1
        self._done_at: int | None = None
        self.shutdown_at: int | None = None

    def topics(self) -> list[Topic]:
        signatures = [
            Topic(
                signature.literals, partial(self._signature, signature, re.compile(signature.pattern)), repetitive=True
            )
            for signature in SIGNATURES
        ]
        return [
            *self.steps.topics(),
            *self.table.topics(),
            *self.transport.topics(),
            Topic(("Training completed", "after training is done"), self._done),
            Topic(("Shutdown barrier", "Shutdown::"), self._shutdown, repetitive=True),
            Topic(waits.LITERALS, self._wait),
            *signatures,
            Topic(("Traceback (most", "Exception", "Error", 'File "'), self._python, repetitive=True),
        ]

    @property
    def progress(self) -> int:
        return self.steps.progress + self.table.rows_seen

    @property
    def finished(self) -> bool:
        said_so = self._done_at == self.progress and not self.steps.started_again
        return said_so or self.steps.finished or self.table.bus_bandwidth is not None

    def _done(self, _line: Line) -> None:
        self._done_at = self.progress

    def _shutdown(self, line: Line) -> None:
        if self.shutdown_at is None:
            self.shutdown_at = line.offset

    def finding(self, cause: str, depth: Depth, line: Line, at: int = 0) -> Finding:
        stamp = clock(line.text[:120])
        evidence = [excerpt(line.text, at, _EVIDENCE_LENGTH)]
        return Finding(
            cause, depth, line.offset, self.progress, origin(line.text).rank, stamp and stamp.seconds, evidence
        )

    def _keep(self, finding: Finding) -> None:
        """Keep the first of each kind since each of the last few steps, which bounds a flood."""
        kept = self._found.setdefault((finding.cause, finding.depth, finding.lasting), deque(maxlen=_LATE_STEPS + 1))
        if not kept or kept[-1].progress != finding.progress:
            kept.append(finding)
        elif len(kept[-1].evidence) < _MOST_EVIDENCE and finding.rank == kept[-1].rank:
            kept[-1].evidence += [text for text in finding.evidence if text not in kept[-1].evidence]

    def _signature(self, signature: Signature, pattern: re.Pattern[str], line: Line) -> None:
        at = min(found for literal in signature.literals if (found := line.text.find(literal)) >= 0)
        if self._explained == line.offset or not pattern.search(line.text[max(at - 1000, 0) : at + 1000]):
            return
        # Another rank's INFO line is often spliced onto the end of an error, so only what comes before can excuse it.
        before = line.text[max(at - 1000, 0) : at]
        if HARMLESS.search(before) and "CCL WARN" not in before:
            return
        self._explained = line.offset
        finding = self.finding(signature.cause, signature.depth, line, at)
        finding.lasting = signature.lasting
        if self._tracebacks.get(origin(line.text), finding) is not None:
            self._keep(finding)

    def _wait(self, line: Line) -> None:
        who = origin(line.text)
        for wait in waits.parse_waits(line.text):
            if wait.stuck:
                cause = "clique-stall" if wait.clique else "collective-timeout"
                self._waits[who, wait.key] = self.finding(cause, Depth.WAIT, line, wait.at)
                if len(self._waits) > _MOST_OPEN:
                    del self._waits[next(iter(self._waits))]
            elif wait.key:
                self._waits.pop((who, wait.key), None)
            else:
                self._waits = {key: finding for key, finding in self._waits.items() if key[0] != who}

    def _python(self, line: Line) -> None:
        who, text = origin(line.text), line.text[:2000]
        if "Exception ignored" in text or "Error in atexit" in text or "--- Logging error" in text:
            self._open(who, None)
        elif "Traceback (most" in text:
            if self._tracebacks.get(who, True) is not None:
                self._open(who, self.finding("python-exception", Depth.CRASH, line))
        elif 'File "' in text:
            if traceback := self._tracebacks.get(who):
                traceback.evidence[1:] = [excerpt(text)]
        elif self._explained == line.offset:
            self._tracebacks.pop(who, None)
        elif (raised := _EXCEPTION.search(text)) and (who in self._tracebacks or _BARE_EXCEPTION.match(text)):
            self._raised(who, line, raised)

    def _open(self, who: Origin, traceback: Finding | None) -> None:
        if len(self._tracebacks) < _MOST_OPEN:
            self._tracebacks[who] = traceback

    def _raised(self, who: Origin, line: Line, raised: re.Match[str]) -> None:
        finding = self.finding("python-exception", Depth.CRASH, line, raised.start())
        traceback = self._tracebacks.pop(who, finding)
        if traceback is None:
            return
        if traceback is not finding:
            finding.evidence[:0] = traceback.evidence
        if _RELAYED.search(raised[1]) or re.search(r"NCCL (error|operation|communicator)", line.text):
            finding.depth = Depth.EXIT  # It reports a failure elsewhere, which other lines may name.
        self._keep(finding)

    def findings(self) -> list[Finding]:
        """All that was found, in the log's order."""
        found = [finding for kept in self._found.values() for finding in kept] + list(self._waits.values())
        for traceback in filter(None, self._tracebacks.values()):
            # No line named the exception, so one that a signature found later may be its message.
            explained = any(other.offset > traceback.offset and other.depth < Depth.EXIT for other in found)
            traceback.depth = Depth.EXIT if explained else Depth.CRASH
            found.append(traceback)
        if nan := self.steps.first_nan():
            found.append(self.finding("nan-loss", Depth.ROOT, nan))
            found[-1].lasting = True
        return sorted(found, key=lambda finding: finding.offset)

    def outlived(self, finding: Finding) -> bool:
        """Whether the run went on to make progress, so that the finding did not end it."""
        return not finding.lasting and self.progress - finding.progress > (_LATE_STEPS if finding.progress else 0)
