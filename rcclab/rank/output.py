"""Copy a workload's output to its log, and turn what it says into events."""

import fcntl
import os
import select
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from rcclab.host import logins
from rcclab.protocol import (
    Assignment,
    Event,
    LibraryOutput,
    LogClosed,
    Output,
    Progress,
    StepTime,
    Stuck,
    Trouble,
    Unstuck,
)
from rcclab_analysis.logs.live import LiveScanner, Sign
from rcclab_analysis.logs.prefixes import Origin
from rcclab_analysis.logs.step_count import StepCount

_PIPE_BYTES = 1 << 20
_PAUSE_SECONDS = 0.1
_MOST_WAITS = 256
_MOST_ORIGINS = 256
_OUTPUT_SECONDS = 1.0


class Redactor:
    """Blank the values of secrets in a stream, even when one is split across two reads."""

    def __init__(self, secrets: Iterable[str]) -> None:
        # A value as short as "1" is no secret, and blanking it would rewrite the step times.
        self._secrets = sorted((os.fsencode(value) for value in secrets if len(value) >= 8), key=len, reverse=True)
        self._held = b""

    def feed(self, chunk: bytes, *, last: bool = False) -> bytes:
        text = self._held + chunk
        for secret in self._secrets:
            text = text.replace(secret, b"[secret]")
        begun = (size for secret in self._secrets for size in range(1, len(secret)) if text.endswith(secret[:size]))
        cut = len(text) - (0 if last else max(begun, default=0))
        self._held = text[cut:]
        return text[:cut]


def redactor_for(assignment: Assignment) -> Redactor:
    return Redactor([*(os.environ.get(name, "") for name in assignment.secrets), *logins.secret_values(os.environ)])


class Reporter:
    """Choose the events that the driver needs. Many lines in one read give few events."""

    def __init__(self, rank: int, step_times: int = 0) -> None:
        self._rank, self._step_times_left = rank, step_times
        self._timed = self._eval_words = 0
        self._counts: dict[Origin, StepCount] = {}
        self._leader = StepCount()
        """The count of the process that is furthest, where several print their steps here."""
        self._waits: set[str] = set()
        self._sent_once: set[str] = set()

    def events(self, signs: Iterable[Sign]) -> list[Event]:
        events: list[Event] = []
        times: list[Event] = []
        for sign in signs:
            event = self._event(sign)
            if isinstance(event, Progress) and not event.marker:
                if event.done > self._timed and self._step_times_left > 0 and not event.maybe_evaluation:
                    self._timed, self._step_times_left = event.done, self._step_times_left - 1
                    times.append(StepTime(self._rank, event.done, sign.seconds))
                if events and isinstance(last := events[-1], Progress) and not last.marker:
                    event = replace(event, lines=last.lines + 1)
                    events.pop()
            if event:
                events.append(event)
        return times + events

    def _progress(self, sign: Sign) -> Progress | None:
        if sign.step is not None:
            if sign.evaluation < self._eval_words:  # The run began with an evaluation.
                self._counts, self._leader = {}, StepCount()
            self._eval_words = sign.evaluation
            who = sign.origin if sign.origin in self._counts or len(self._counts) < _MOST_ORIGINS else Origin()
            count = self._counts.setdefault(who, StepCount())
            if not count.add(sign.step) or (count is not self._leader and count.done <= self._leader.done):
                return None
            self._leader = count
        self._waits.clear()
        count = self._leader
        return Progress(
            self._rank,
            count.done,
            count.unprinted,
            count.highest,
            count.restarts,
            count.in_earlier_epochs,
            seconds=sign.seconds,
            marker=sign.kind == "marker",
            maybe_evaluation=self._eval_words > 0,
        )

    def _event(self, sign: Sign) -> Event | None:
        if sign.kind in ("step", "transfer", "marker"):
            return self._progress(sign)
        key = f"{hash(sign.key):x}" if sign.key else None  # A clique's name can run to kilobytes.
        if sign.kind == "stuck" and len(self._waits) < _MOST_WAITS:
            self._waits.add(key or "")
            return Stuck(self._rank, key or "", sign.line)
        if sign.kind == "unstuck" and self._waits:
            self._waits.discard(key)
            return Unstuck(self._rank, key)
        if sign.kind not in ("nccl", "nan", "misread") or sign.kind in self._sent_once:
            return None
        self._sent_once.add(sign.kind)
        if sign.kind == "nan":
            return Trouble(self._rank, "nan-loss", f"the loss is not a number: {sign.line}", recurs=True)
        if sign.kind == "misread":
            return Trouble(self._rank, "no-step-lines", sign.line, recurs=True)
        return LibraryOutput(self._rank)


class Pump:
    """Copies the workload's output from its pipe to the log, and sends the events that it gives."""

    def __init__(self, assignment: Assignment, rank: int, log: Path, send: Callable[[Event], None]) -> None:
        self._rank, self._send, self._path = rank, send, log
        self._log = log.open("wb", buffering=0)
        self._scanner = LiveScanner(assignment.step_pattern, assignment.success_markers)
        self._reporter = Reporter(rank, assignment.step_times)
        self._size, self._output_sent, self._evaluated = 0, 0.0, False
        self._redactor = redactor_for(assignment)
        self._read_end, self.write_end = os.pipe()
        with suppress(OSError):
            fcntl.fcntl(self._read_end, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._capacity = fcntl.fcntl(self._read_end, fcntl.F_GETPIPE_SZ)
        self._exited = threading.Event()
        self._thread = threading.Thread(target=self._copy, daemon=True)

    def start(self) -> None:
        os.close(self.write_end)
        self._thread.start()

    def drain(self) -> None:
        """Read what is left once the workload has exited. A child that keeps the pipe open is not waited for."""
        self._exited.set()
        self._thread.join(timeout=30)

    def _copy(self) -> None:
        deadline = None
        while deadline is None or time.monotonic() < deadline:
            if self._exited.is_set():
                deadline = deadline or time.monotonic() + 1  # Time for a `tee` to pass on the last lines.
            if not select.select([self._read_end], [], [], 0.2)[0]:
                continue
            if not (chunk := os.read(self._read_end, _PIPE_BYTES)):
                break
            self._take(self._redactor.feed(chunk))
            if len(chunk) < self._capacity // 64:
                # Waking for every line would cost several times the CPU. The pipe buffers the output meanwhile.
                self._exited.wait(_PAUSE_SECONDS * self._capacity / _PIPE_BYTES)
        self._take(self._redactor.feed(b"", last=True))
        self._report(self._scanner.close())
        self._guarded(self._log.close)  # NFS may report a full disk only here.
        self._send(LogClosed(self._rank, self._size))

    def _take(self, chunk: bytes) -> None:
        if not self._log.closed:
            self._guarded(lambda: self._write(chunk))
        signs = self._scanner.feed(chunk)
        self._report(signs)
        kinds, now = {sign.kind for sign in signs}, time.monotonic()
        self._evaluated |= "evaluation" in kinds
        if chunk and "step" not in kinds and now - self._output_sent > _OUTPUT_SECONDS:
            self._send(Output(self._rank, self._evaluated))
            self._output_sent, self._evaluated = now, False

    def _write(self, chunk: bytes) -> None:
        while chunk:
            written = self._log.write(chunk)
            chunk, self._size = chunk[written:], self._size + written

    def _guarded(self, action: Callable[[], None]) -> None:
        try:
            action()
        except OSError as error:
            self._send(unwritable(self._rank, self._path, error))
            with suppress(OSError):
                self._log.close()

    def _report(self, signs: Iterable[Sign]) -> None:
        for event in self._reporter.events(signs):
            self._send(event)


def unwritable(rank: int, path: Path, error: OSError) -> Trouble:
    text = f"cannot write {path.name}: {error.strerror}. Make room or fix the folder, then `rcclab resume`"
    return Trouble(rank, "unknown", text, recurs=True, ends_cell=True)
