"""Copy a workload's output to its log, and turn what it says into events."""

import fcntl
import os
import re
import select
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rcclab.host.secrets import Redactor
from rcclab.protocol import Assignment, Event, LogClosed, Trouble
from rcclab.rank.reporter import Reporter
from rcclab_analysis.results.files import is_disk_full

_ENDING = re.compile(rb"\r?\n|\r")
_PIPE_BYTES = 1 << 20
_PAUSE_SECONDS = 0.1
_COUNTING_SHARE = 0.005
"""Of a core. Counting takes longer as the steps grow many, so it is then done less often."""
_FREE_COUNTING_SECONDS = 0.002
_KEPT_OF_A_FLOOD = 4 << 20


class Pump:
    """Copies the workload's output from its pipe to the log, and sends the events that it gives."""

    def __init__(
        self,
        assignment: Assignment,
        rank: int,
        log: Path,
        send: Callable[[Event], None],
        probe_lines: Callable[[], list[str]],
    ) -> None:
        """`probe_lines` returns a line for each step that the probe has seen since the last call."""
        self._probe_lines = list if assignment.steps_from == "lines" else probe_lines
        self._held, self._in_a_line = b"", False
        self._rank, self._send, self._path = rank, send, log
        self._log = log.open("wb", buffering=0)
        # Whatever `max_log` says, one run's logs may not take more than a quarter of the disk.
        share = shutil.disk_usage(log).total // (4 * assignment.nodes)
        self._limit, self._flooded = min(assignment.site.max_log, share or assignment.site.max_log), False
        self._reporter = Reporter(rank, assignment)
        self.joins = self._reporter.log.joins
        self._size, self._next_report, self._began = 0, 0.0, time.monotonic()
        self._redactor = Redactor()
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
                self._take(b"")
                continue
            chunk = os.read(self._read_end, _PIPE_BYTES)
            if not chunk and self._exited.wait(_PAUSE_SECONDS):  # One that has closed its output may still make steps.
                break
            self._take(self._redactor.feed(chunk))
            if len(chunk) < self._capacity // 64:
                # Waking for every line would cost several times the CPU. The pipe buffers the output meanwhile.
                self._exited.wait(_PAUSE_SECONDS * self._capacity / _PIPE_BYTES)
        self._take(self._redactor.feed(b"", last=True))
        if self._held:
            self._guarded(lambda: self._write(b"\n" + self._held))
        self._reporter.log.close()
        self._report()
        self._guarded(self._log.close)  # NFS may report a full disk only here.
        self._send(LogClosed(self._rank, self._size))

    def _take(self, chunk: bytes) -> None:
        if self._flooded:
            return
        if self._size + len(chunk) > self._limit:
            self._end_flood(chunk)
            return
        for line in self._probe_lines():
            if self._reporter.feed_probe_line(line, time.monotonic() - self._began):
                self._held += f"{line}\n".encode()
        self._guarded(lambda: self._write(self._with_held_lines(chunk)))
        self._reporter.feed(chunk, time.monotonic() - self._began)
        if time.monotonic() >= self._next_report:
            self._report()

    def _end_flood(self, latest: bytes) -> None:
        """End the run, and keep only the log's start and its latest lines, so that the other runs have room."""
        self._flooded, kept = True, min(_KEPT_OF_A_FLOOD, self._limit // 8)
        text = f"its log grew past the limit of {self._limit / 2**20:,.1f} MiB"

        def cut() -> None:
            self._size = self._log.truncate(self._log.seek(min(kept, self._size)))
            self._write(f"\n[rcclab cut this out: {text}]\n".encode() + latest[-kept:])

        self._send(Trouble(self._rank, "log-flood", text))
        self._guarded(cut)

    def _with_held_lines(self, chunk: bytes) -> bytes:
        """Put the probe's lines in at the first place where they split no line of the workload's."""
        ending = _ENDING.search(chunk) if self._in_a_line and self._held else None
        if ending or not self._in_a_line:
            at = ending.end() if ending else 0
            chunk, self._held = chunk[:at] + self._held + chunk[at:], b""
        self._in_a_line = not chunk.endswith(b"\n") if chunk else self._in_a_line
        return chunk

    def _write(self, chunk: bytes) -> None:
        while chunk:
            written = self._log.write(chunk)
            chunk, self._size = chunk[written:], self._size + written

    def _guarded(self, action: Callable[[], None]) -> None:
        """Do something to the log. The first failure is reported, and closes it."""
        try:
            if not self._log.closed:
                action()
        except OSError as error:
            self._send(unwritable(self._rank, self._path, error))
            with suppress(OSError):
                self._log.close()

    def _report(self) -> None:
        began = time.thread_time()
        events = self._reporter.events(time.monotonic())
        spent = time.thread_time() - began
        self._next_report = time.monotonic() + (spent / _COUNTING_SHARE if spent > _FREE_COUNTING_SECONDS else 0)
        for event in events:
            self._send(event)


def unwritable(rank: int, path: Path, error: OSError) -> Trouble:
    text = f"cannot write {path.name}: {error.strerror}. Make room or fix the folder, then `rcclab resume`"
    return Trouble(rank, "disk-full" if is_disk_full(error) else "unknown", text, recurs=True, ends_cell=True)
