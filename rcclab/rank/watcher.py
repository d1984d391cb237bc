"""Decide when to look at a workload's processes: while it starts, at its first step, and when it has gone quiet."""

import threading
import time
from collections.abc import Callable

from rcclab.protocol import Assignment, Event, LibraryOutput, Probe, Progress, Sample, Stuck, Unstuck
from rcclab.rank.probe import Prober
from rcclab.rank.sampling import Sampler
from rcclab.rank.workload import Workload

_PROBE_SECONDS = 5
"""A program may be gone by the time that its only result line is read, so it is probed early too."""


class Watcher:
    def __init__(self, assignment: Assignment, rank: int, workload: Workload, send: Callable[[Event], None]) -> None:
        self._workload, self._send = workload, send
        self._prober = Prober(assignment, workload.reader)
        self._sampler = Sampler(rank, workload.reader)
        self._wake = threading.Event()
        self._busy = threading.Lock()
        self._training = self._stepped = self._look_due = self._ended = False
        self._waits = 0
        self._began = time.monotonic()
        self._probe_until = self._began + _PROBE_SECONDS
        threading.Thread(target=self._watch, daemon=True).start()

    def notice(self, event: Event) -> None:
        """Take note of an event that the workload's output gave."""
        if isinstance(event, Progress):
            self._waits = 0
            self.training_began(own_step=event.done > 0)
        elif isinstance(event, Stuck):
            self._waits += 1
        elif isinstance(event, Unstuck):
            self._waits = max(self._waits - 1, 0)  # Or a rank that prints no steps is sampled for the whole run.
        elif isinstance(event, LibraryOutput):
            self._probe_until = time.monotonic() + _PROBE_SECONDS

    def training_began(self, *, own_step: bool = False) -> None:
        """At a peer's first step this rank may still be in its launcher, so probe again at its own first step."""
        if not self._training or (own_step and not self._stepped):
            self._training = self._look_due = True
            self._stepped |= own_step
            self._wake.set()

    def sample(self) -> Sample:
        return self._sampler.sample(self._workload.processes())

    def finish(self) -> Probe:
        self._ended = True
        self._busy.acquire(timeout=5)
        if self._look_due:  # The trainer exited before it was probed, and an earlier probe may not be of it.
            self._prober.look([], training=True)
        return self._prober.finish()

    def _watch(self) -> None:
        while not self._ended:
            # Look often at first, to catch a short run. Then slow down, because reading all of /proc costs CPU.
            self._wake.wait(min(max(time.monotonic() - self._began, 0.5), 2))
            self._wake.clear()
            with self._busy:
                if not self._ended and (self._waits or self._look_due or not self._training):
                    self._look()

    def _look(self) -> None:
        if due := self._look_due:
            self._look_due = False
        training = self._training
        processes = self._workload.processes()
        if due or (not training and time.monotonic() < self._probe_until):
            self._prober.look(processes, training=due)
        if self._waits or not training:
            self._send(self._sampler.sample(processes))
