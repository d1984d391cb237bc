"""Collect the error lines of one log, and drop those that the run recovered from."""

import math
import re
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from rcclab_analysis.diagnosis import tracebacks
from rcclab_analysis.diagnosis.launcher import FirstExit
from rcclab_analysis.diagnosis.matching import Matcher
from rcclab_analysis.diagnosis.signatures import RELAYED, SIGNATURES
from rcclab_analysis.diagnosis.signatures.base import Depth, Signature
from rcclab_analysis.diagnosis.signatures.frameworks import CPU_FALLBACK
from rcclab_analysis.logs import nans, waits
from rcclab_analysis.logs.facts import Transport
from rcclab_analysis.logs.lines import Line, excerpt
from rcclab_analysis.logs.prefixes import Origin, clock, origin, rank_at
from rcclab_analysis.logs.scan import Topic
from rcclab_analysis.logs.steps import Reach, StepLog
from rcclab_analysis.logs.tables import TableLog

_LATE_STEPS = 2  # MaxText prints a step one step late, and another rank's line may be later still.
_MOST_WAITS = 4096
_MOST_EVIDENCE = 3
_EVIDENCE_LENGTH = 500
_ENDINGS = (
    "Training complete",
    "after training is done",
    "Shutdown barrier",
    "Shutdown::",
    'run_stop"',
    "train_runtime",
    "Trainer.fit` stopped",
)
_FEWEST_LOSSES = 3
_START_UP_CAUSES = ("missing-library", "no-gpu", "container-error", "launch-failure", "bad-setting", "memlock")
_IMPORT_ERROR = re.compile(r"(Import|ModuleNotFound)Error: ")
_LIBRARY_LINE = re.compile(r"CCL (WARN|INFO) ")
_ERROR_RETURN = re.compile(r"CCL INFO \S+ (\(\w+\) )?-> \d")
"""The library logs each function that an error is returned through."""


@dataclass
class ErrorLine:
    cause: str
    depth: Depth
    offset: int
    progress: int
    """How many steps or table rows came before."""
    rank: int | None
    """The rank in the line's prefix."""
    seconds: float | None
    evidence: list[str]
    accused: int | None = None
    """Another rank, which the line names as the one at fault."""
    lasting: bool = False
    warning: bool = False
    """It is a warning that a wait goes on, not an error."""
    advice: str | None = None
    may_end: bool = False
    """It is a hint, and nothing after it shows the run going on."""
    transient: bool = False
    """The program may get past it."""
    losses: int = 0
    """How many lines with a loss came before, in a log with no steps of a known format."""
    at_shutdown: bool = False
    """It came after the program said that it was ending, with no planned step left."""


class LogErrors(NamedTuple):
    """What one log shows of a failure, and how far its run had come."""

    found: list[ErrorLine]
    """The errors that the run did not recover from, in the log's order."""
    before_restarts: list[ErrorLine]
    """The errors that ended an attempt, after which a wrapper started the trainer again."""
    socket_fallback: ErrorLine | None
    transport: str | None
    first_exit: int | None
    """The rank that a launcher saw fail first."""
    has_steps: bool
    has_rows: bool
    has_losses: bool
    reach: Reach
    trains: bool
    tested: bool
    """It holds a whole rccl-tests table."""
    name: str = ""
    rank: int | None = None
    """The rank in the file's name."""
    position: int | None = None
    """The file's place among several, when none has a rank in its name."""

    @property
    def has_progress(self) -> bool:
        return self.has_steps or self.has_rows

    def only(self, wanted: Callable[[ErrorLine], bool]) -> "LogErrors":
        return self._replace(found=list(filter(wanted, self.found)))


class ErrorScanner:
    """Collects the error lines of one log. Its steps and table show which of them the run got past."""

    def __init__(self, steps: StepLog, table: TableLog) -> None:
        self._steps, self._table = steps, table
        self._found: dict[tuple[str, Depth, bool, bool, bool], deque[ErrorLine]] = {}
        self._waits: dict[tuple[Origin, str | None], ErrorLine] = {}
        self._tracebacks = tracebacks.Tracebacks()
        self._first_exit = FirstExit()
        self._matcher = Matcher()
        self._communicator_at = -1
        """Offset of the last line in which the library finished a communicator, which takes a GPU."""
        self._losses = 0
        self._says_success = False
        self._went_on_at = -1
        """Offset of the last line with a loss or a finished communicator."""
        self._matched_offset = -1
        self._ending: tuple[int, int, int] | None = None
        """The progress, the losses and the offset at which the program said that it was ending."""

    def topics(self) -> list[Topic]:
        return [
            Topic(_ENDINGS, self._ends, repetitive=True),
            Topic(waits.LITERALS, self._wait),
            *self._first_exit.topics(),
            *self._matcher.topics(),
            Topic(("Init COMPLETE",), self._communicator, repetitive=True),
            Topic(nans.LOSS_LITERALS, self._loss),
            *(self._topic(each) for each in SIGNATURES if each.depth < Depth.HINT),
            Topic(tracebacks.LITERALS, self._python, repetitive=True),
            *(self._topic(each) for each in SIGNATURES if each.depth == Depth.HINT),
        ]

    def _topic(self, signature: Signature) -> Topic:
        return Topic(signature.literals, partial(self._signature, signature), repetitive=True)

    def _communicator(self, line: Line) -> None:
        self._communicator_at = self._went_on_at = line.offset

    def _loss(self, line: Line) -> None:
        if not self._progress and nans.has_finite_loss(line.text):
            self._losses += 1
            self._went_on_at = line.offset

    @property
    def _progress(self) -> int:
        return self._steps.progress + self._table.rows_seen

    def result(self, last_lines: Sequence[str], transport: Transport) -> LogErrors:
        steps = self._steps
        sockets = sorted(transport.socket_lines.values()) if transport.name() == "socket" else None
        found, reach = _settled(self._unrecovered(), last_lines), steps.reach()
        shutdown = self._shutdown_start(reach)
        return LogErrors(
            found=[replace(error, at_shutdown=error.offset >= shutdown) for error in found],
            before_restarts=self._before_restarts(),
            socket_fallback=self._error("socket-fallback", Depth.ROOT, sockets) if sockets else None,
            transport=transport.name(),
            first_exit=self._first_exit.rank,
            has_steps=bool(steps.progress),
            has_rows=bool(self._table.rows_seen),
            has_losses=bool(self._losses),
            reach=reach,
            trains=bool(steps.progress) or "steps" in steps.setup,
            tested=self._table.bus_bandwidth is not None,
        )

    def _ends(self, line: Line) -> None:
        self._says_success |= '"status": "success"' in line.text
        if not self._ending or self._ending[0] != self._progress or self._trained_since(self._ending[1]):
            self._ending = self._progress, self._losses, line.offset

    def _trained_since(self, losses: int) -> bool:
        return self._losses - losses >= _FEWEST_LOSSES

    def _shutdown_start(self, reach: Reach) -> float:
        """Return the offset at which the program said that it was ending, or infinity if that was not its end."""
        if not self._ending or not (self._progress or self._losses or self._says_success):
            return math.inf
        progress, losses, offset = self._ending
        went_on = progress != self._progress or self._trained_since(losses) or reach.started_again
        return math.inf if went_on or reach.stopped_short else offset

    def _error(self, cause: str, depth: Depth, lines: list[Line], at: int = 0) -> ErrorLine:
        line, stamp = lines[-1], clock(lines[-1].text[:120])
        evidence = [excerpt(each.text, at, _EVIDENCE_LENGTH) for each in lines]
        rank, seconds = rank_at(line.text, at), stamp and stamp.seconds
        return ErrorLine(cause, depth, line.offset, self._progress, rank, seconds, evidence, losses=self._losses)

    def _keep(self, error: ErrorLine) -> None:
        """Keep the first of each kind since each of the last few steps, so a flood of errors takes little memory."""
        kind = error.cause, error.depth, error.lasting, error.may_end, error.transient
        kept = self._found.setdefault(kind, deque(maxlen=_LATE_STEPS + 1))
        if (
            not kept
            or (kept[-1].progress, bool(kept[-1].losses)) != (error.progress, bool(error.losses))
            or ((error.may_end or error.transient) and kept[-1].offset < self._went_on_at)
        ):
            kept.append(error)
            return
        first = kept[-1]
        if error.rank != first.rank:
            return
        if first.accused is None:
            first.accused = error.accused
        # A traceback that the program caught may come before the one that ended it, so the last is shown too.
        if error.cause == "python-exception" and error.evidence[-1] not in first.evidence:
            first.evidence[_MOST_EVIDENCE:] = error.evidence[-2:]
        elif len(first.evidence) < _MOST_EVIDENCE and error.evidence[-1] not in first.evidence:
            first.evidence += error.evidence

    def _signature(self, signature: Signature, line: Line) -> None:
        if self._matched_offset == line.offset or not (match := self._matcher.match(signature, line)):
            return
        self._matched_offset = line.offset
        if signature.cause == "launch-failure" and signature.depth > Depth.ROOT and self._progress:
            signature = signature._replace(cause="unknown", depth=Depth.EXIT)  # It did start, so MPI only lost a peer.
        if not self._tracebacks.ignores(line):
            error = self._error(signature.cause, signature.depth, [line], match.at)
            error.lasting, error.advice, error.may_end = signature.lasting, signature.advice, signature.may_end
            error.accused, error.transient = match.accused, signature.transient
            self._keep(error)

    def _wait(self, line: Line) -> None:
        who = origin(line.text)
        for wait in waits.parse_waits(line.text):
            if wait.stuck:
                cause = "clique-stall" if wait.clique else "collective-timeout"
                self._waits[who, wait.key] = replace(self._error(cause, Depth.WAIT, [line], wait.at), warning=True)
                if len(self._waits) > _MOST_WAITS:
                    del self._waits[next(iter(self._waits))]
            elif wait.key:
                self._waits.pop((who, wait.key), None)
            else:
                self._waits = {key: error for key, error in self._waits.items() if key[0] != who}

    def _python(self, line: Line) -> None:
        lines = self._tracebacks.take(line)
        if lines and self._matched_offset != line.offset:
            self._matched_offset = line.offset
            depth = Depth.EXIT if RELAYED.search(lines[-1].text) else Depth.CRASH
            self._keep(self._error("python-exception", depth, lines))

    def _unfinished(self, found: list[ErrorLine]) -> list[ErrorLine]:
        last = max((error.offset for error in found if error.depth < Depth.EXIT), default=-1)
        unfinished = []
        for lines in self._tracebacks.unfinished():
            # A later error, such as KeyboardInterrupt, may be this traceback's last line.
            error = self._error("python-exception", Depth.EXIT if last > lines[0].offset else Depth.CRASH, lines)
            if error.offset > self._steps.last_at:
                unfinished.append(error)
        return unfinished

    def _unrecovered(self) -> list[ErrorLine]:
        found = [error for kept in self._found.values() for error in kept] + list(self._waits.values())
        found = [self._without_cause_if_passed(error) for error in found]
        found += self._unfinished(found)
        if nan := self._steps.first_nan() or self._steps.other_nan():
            found.append(self._error("nan-loss", Depth.ROOT, [nan]))
        if self._table.wrong_lines:
            found.append(replace(self._error("wrong-values", Depth.ROOT, self._table.wrong_lines), lasting=True))
        found = [error for error in found if not self._is_another_librarys_fallback(error)]
        earlier, rerun = self._steps.earlier_runs_end, self._steps.rerun_start
        unrecovered = [
            error
            for error in found
            if (error.offset >= earlier if error.lasting else error.offset >= rerun and not self._recovered_from(error))
        ]
        return sorted(unrecovered, key=lambda error: error.offset)

    def _without_cause_if_passed(self, error: ErrorLine) -> ErrorLine:
        """A hint that the run went on from may still be evidence, since the lines of ranks come out of order."""
        if error.may_end and error.offset < self._went_on_at:
            return replace(error, cause="unknown", advice=None, may_end=False)
        return error

    def _before_restarts(self) -> list[ErrorLine]:
        found = [error for kept in self._found.values() for error in kept if not (error.lasting or error.transient)]
        restarts = self._steps.restarts()
        return [
            error
            for error in sorted(found, key=lambda error: error.offset)
            if error.progress
            and any(error.offset < at and made - error.progress <= _LATE_STEPS for at, made in restarts)
        ]

    def _is_another_librarys_fallback(self, error: ErrorLine) -> bool:
        """JAX says that it falls back to the CPU, but the trainer is not JAX, and does have its GPUs."""
        if (error.cause, error.lasting) != (CPU_FALLBACK.cause, CPU_FALLBACK.lasting):
            return False
        form = self._steps.format
        # A communicator before the warning may be that of a network test, or of MaxText's launcher.
        own_before = self._communicator_at >= 0 and not self._table.rows_seen and "dtype" not in self._steps.setup
        return bool(form and form.pytorch) or self._communicator_at > error.offset or own_before

    def _recovered_from(self, error: ErrorLine) -> bool:
        if error.transient:
            return self._progress > error.progress or error.offset < self._went_on_at
        # Buffered losses may be printed after the error that ended the run, so they rule out only start-up errors.
        at_start = error.cause in _START_UP_CAUSES or _IMPORT_ERROR.search(error.evidence[-1])
        if at_start and not error.losses and self._trained_since(0):
            return True
        return self._progress - error.progress > (_LATE_STEPS if error.progress and not error.warning else 0)


def _settled(found: list[ErrorLine], last_lines: Sequence[str]) -> list[ErrorLine]:
    """Judge the lines that a healthy run prints too, by how the log goes on from them."""
    if any(error.depth < Depth.HINT and not (error.transient or error.warning) for error in found):
        return found
    ends_in_library = any(map(_LIBRARY_LINE.search, last_lines[-1:])) or any(map(_ERROR_RETURN.search, last_lines))

    def settle(error: ErrorLine) -> ErrorLine:
        if error.cause == "unknown" and "CCL WARN" in error.evidence[0] and not ends_in_library:
            return replace(error, may_end=False)
        return replace(error, warning=True) if error.transient else error

    return list(map(settle, found))
