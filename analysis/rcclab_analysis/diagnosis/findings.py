"""Collect the error lines of one log, and drop those that the run recovered from."""

import re
from collections import deque
from dataclasses import dataclass, replace
from functools import partial

from rcclab_analysis.diagnosis import tracebacks
from rcclab_analysis.diagnosis.launcher import FirstExit
from rcclab_analysis.diagnosis.signatures import HARMLESS, RELAYED, RETRIED, SIGNATURES
from rcclab_analysis.diagnosis.signatures.base import Depth, Signature
from rcclab_analysis.diagnosis.signatures.frameworks import CPU_FALLBACK
from rcclab_analysis.logs import nans, waits
from rcclab_analysis.logs.facts import Transport
from rcclab_analysis.logs.formats.base import Format
from rcclab_analysis.logs.lines import Line, excerpt
from rcclab_analysis.logs.prefixes import Origin, clock, origin, rank_at
from rcclab_analysis.logs.scan import Topic
from rcclab_analysis.logs.steps import StepLog
from rcclab_analysis.logs.tables import Table

_LATE_STEPS = 2  # MaxText prints a step one step late, and another rank's line may be later still.
_MOST_WAITS = 4096
_MOST_EVIDENCE = 3
_EVIDENCE_LENGTH = 500
_CONTEXT = 1000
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


@dataclass
class Finding:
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
    losses: int = 0
    """How many lines with a loss came before, in a log with no steps of a known format."""


class LogFindings:
    """The findings of one log, with its steps, table and transport to judge them by."""

    def __init__(self, formats: tuple[Format, ...]) -> None:
        self.steps, self.table, self._transport = StepLog(formats), Table(), Transport()
        self._found: dict[tuple[str, Depth, bool, bool], deque[Finding]] = {}
        self._waits: dict[tuple[Origin, str | None], Finding] = {}
        self._tracebacks = tracebacks.Tracebacks()
        self.first_exit = FirstExit()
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
            *self.steps.topics(),
            *self.table.topics(),
            *self._transport.topics(),
            Topic(_ENDINGS, self._ends, repetitive=True),
            Topic(waits.LITERALS, self._wait),
            *self.first_exit.topics(),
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
        if not self.progress and nans.has_finite_loss(line.text):
            self._losses += 1
            self._went_on_at = line.offset

    @property
    def progress(self) -> int:
        return self.steps.progress + self.table.rows_seen

    @property
    def has_losses(self) -> bool:
        return bool(self._losses)

    @property
    def transport(self) -> str | None:
        return self._transport.name(self.steps.earlier_runs_end)

    def _ends(self, line: Line) -> None:
        self._says_success |= '"status": "success"' in line.text
        if not self._ending or self._ending[0] != self.progress or self._trained_since(self._ending[1]):
            self._ending = self.progress, self._losses, line.offset

    def _trained_since(self, losses: int) -> bool:
        return self._losses - losses >= _FEWEST_LOSSES

    def at_shutdown(self, finding: Finding) -> bool:
        """Whether it came after the program said that it was ending, with no planned step left."""
        if not self._ending or not (self.progress or self._losses or self._says_success) or self.steps.started_again:
            return False
        progress, losses, offset = self._ending
        went_on = progress != self.progress or self._trained_since(losses)
        return not went_on and finding.offset >= offset and not self.steps.stopped_short

    def _finding(self, cause: str, depth: Depth, lines: list[Line], at: int = 0) -> Finding:
        line, stamp = lines[-1], clock(lines[-1].text[:120])
        evidence = [excerpt(each.text, at, _EVIDENCE_LENGTH) for each in lines]
        rank, seconds = rank_at(line.text, at), stamp and stamp.seconds
        return Finding(cause, depth, line.offset, self.progress, rank, seconds, evidence, losses=self._losses)

    def _keep(self, finding: Finding) -> None:
        """Keep the first of each kind since each of the last few steps, so a flood of errors takes little memory."""
        kind = finding.cause, finding.depth, finding.lasting, finding.may_end
        kept = self._found.setdefault(kind, deque(maxlen=_LATE_STEPS + 1))
        if (
            not kept
            or (kept[-1].progress, bool(kept[-1].losses)) != (finding.progress, bool(finding.losses))
            or (finding.may_end and kept[-1].offset < self._went_on_at)
        ):
            kept.append(finding)
            return
        first = kept[-1]
        if finding.rank != first.rank:
            return
        if first.accused is None:
            first.accused = finding.accused
        # A traceback that the program caught may come before the one that ended it, so the last is shown too.
        if finding.cause == "python-exception" and finding.evidence[-1] not in first.evidence:
            first.evidence[_MOST_EVIDENCE:] = finding.evidence[-2:]
        elif len(first.evidence) < _MOST_EVIDENCE and finding.evidence[-1] not in first.evidence:
            first.evidence += finding.evidence

    def _signature(self, signature: Signature, line: Line) -> None:
        if self._matched_offset == line.offset:
            return
        at = min(found for literal in signature.literals if (found := line.text.find(literal)) >= 0)
        start = max(at - _CONTEXT, 0)
        match = re.search(signature.pattern, line.text[start : at + _CONTEXT])
        # Another rank's INFO line is often spliced onto the end of an error, so only the text before the match counts.
        before = line.text[start:at]
        if not match or (HARMLESS.search(before) and "CCL WARN" not in line.text[start : at + len("CCL WARN")]):
            return
        if RETRIED.search(line.text, start, at + _CONTEXT) and "CCL INFO" not in line.text[at:]:
            return
        self._matched_offset = line.offset
        if signature.cause == "launch-failure" and signature.depth > Depth.ROOT and self.progress:
            signature = signature._replace(cause="unknown", depth=Depth.EXIT)  # It did start, so MPI only lost a peer.
        if not self._tracebacks.ignores(line):
            finding = self._finding(signature.cause, signature.depth, [line], at)
            finding.lasting, finding.advice, finding.may_end = signature.lasting, signature.advice, signature.may_end
            finding.accused = int(accused) if (accused := match.groupdict().get("accused")) else None
            self._keep(finding)

    def _wait(self, line: Line) -> None:
        who = origin(line.text)
        for wait in waits.parse_waits(line.text):
            if wait.stuck:
                finding = self._finding(
                    "clique-stall" if wait.clique else "collective-timeout", Depth.WAIT, [line], wait.at
                )
                finding.warning = True
                self._waits[who, wait.key] = finding
                if len(self._waits) > _MOST_WAITS:
                    del self._waits[next(iter(self._waits))]
            elif wait.key:
                self._waits.pop((who, wait.key), None)
            else:
                self._waits = {key: finding for key, finding in self._waits.items() if key[0] != who}

    def _python(self, line: Line) -> None:
        lines = self._tracebacks.take(line)
        if lines and self._matched_offset != line.offset:
            self._matched_offset = line.offset
            self._keep(
                self._finding("python-exception", Depth.EXIT if RELAYED.search(lines[-1].text) else Depth.CRASH, lines)
            )

    def _unfinished(self, found: list[Finding]) -> list[Finding]:
        last = max((finding.offset for finding in found if finding.depth < Depth.EXIT), default=-1)
        unfinished = []
        for lines in self._tracebacks.unfinished():
            # A later finding, such as KeyboardInterrupt, may be this traceback's last line.
            finding = self._finding("python-exception", Depth.EXIT if last > lines[0].offset else Depth.CRASH, lines)
            if finding.offset > self.steps.last_at:
                unfinished.append(finding)
        return unfinished

    def findings(self) -> list[Finding]:
        """The errors that the run did not recover from, in the log's order."""
        found = [finding for kept in self._found.values() for finding in kept] + list(self._waits.values())
        found = [self._without_cause_if_passed(finding) for finding in found]
        found += self._unfinished(found)
        if nan := self.steps.first_nan():
            found.append(self._finding("nan-loss", Depth.ROOT, [nan]))
        if self.table.wrong_lines:
            found.append(replace(self._finding("wrong-values", Depth.ROOT, self.table.wrong_lines), lasting=True))
        found = [finding for finding in found if not self._is_another_librarys_fallback(finding)]
        earlier, rerun = self.steps.earlier_runs_end, self.steps.rerun_start
        unrecovered = [
            finding
            for finding in found
            if (
                finding.offset >= earlier
                if finding.lasting
                else finding.offset >= rerun and not self._recovered_from(finding)
            )
        ]
        return sorted(unrecovered, key=lambda finding: finding.offset)

    def _without_cause_if_passed(self, finding: Finding) -> Finding:
        """A hint that the run went on from may still be evidence, since the lines of ranks come out of order."""
        if finding.may_end and finding.offset < self._went_on_at:
            return replace(finding, cause="unknown", advice=None, may_end=False)
        return finding

    def before_restarts(self) -> list[Finding]:
        """The errors that ended an attempt, after which a wrapper started the trainer again."""
        found = [finding for kept in self._found.values() for finding in kept if not finding.lasting]
        return [
            finding
            for finding in sorted(found, key=lambda finding: finding.offset)
            for offset, progress in self.steps.restarts()
            if finding.offset < offset and finding.progress and progress - finding.progress <= _LATE_STEPS
        ]

    def _is_another_librarys_fallback(self, finding: Finding) -> bool:
        """JAX says that it falls back to the CPU, but the trainer is not JAX, and does have its GPUs."""
        if (finding.cause, finding.lasting) != (CPU_FALLBACK.cause, CPU_FALLBACK.lasting):
            return False
        form = self.steps.format
        # A communicator before the warning may be that of a network test, or of MaxText's launcher.
        own_before = self._communicator_at >= 0 and not self.table.rows_seen and "dtype" not in self.steps.setup
        return bool(form and form.pytorch) or self._communicator_at > finding.offset or own_before

    def _recovered_from(self, finding: Finding) -> bool:
        # Buffered losses may be printed after the error that ended the run, so they rule out only start-up errors.
        at_start = finding.cause in _START_UP_CAUSES or _IMPORT_ERROR.search(finding.evidence[-1])
        if at_start and not finding.losses and self._trained_since(0):
            return True
        return self.progress - finding.progress > (_LATE_STEPS if finding.progress and not finding.warning else 0)

    def socket_fallback(self) -> Finding | None:
        if self.transport != "socket":
            return None
        return self._finding("socket-fallback", Depth.ROOT, sorted(self._transport.socket_lines.values()))
