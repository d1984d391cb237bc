"""Watch a rank's node: wait until it is free, then note what else happens on it while the run lasts."""

import os
import resource
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from rcclab import protocol
from rcclab.host.claims import NodeClaims
from rcclab.host.gpus import Gpu, hardware_root, in_use, job_gpus
from rcclab.host.placement import is_local, own_node
from rcclab.protocol import Assignment, Event, Trouble
from rcclab.rank.counters import Counters, changes, read_counters
from rcclab.rank.shared_memory import SharedMemory
from rcclab.rank.strangers import Strangers
from rcclab.rank.survivors import still_running
from rcclab.rank.workload import WorkloadProcess
from rcclab.runtimes import grant
from rcclab_analysis.errors import CheckError
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.wording import duration, some

_POLL_SECONDS = 0.5
_CPU_SHARE = 0.003
"""Of a core, for each kind of look. One that needs a slow command, such as nvidia-smi, is made less often."""
_LONGEST_PAUSE = 60.0


class _Paced:
    """A look that is made as often as its share of a core allows. It can save up a minute's share."""

    def __init__(self, look: Callable[[], None]) -> None:
        self._look, self._due = look, float("-inf")

    def make_if_due(self) -> None:
        now, before = time.monotonic(), _cpu_seconds()
        if now >= self._due:
            self._look()
            due = max(self._due, now - _LONGEST_PAUSE) + (_cpu_seconds() - before) / _CPU_SHARE
            self._due = min(due, now + _LONGEST_PAUSE)


class NodeWatch:
    def __init__(self, assignment: Assignment, rank: int, send: Callable[[Event], None]) -> None:
        self._assignment, self._rank, self._send, self._root = assignment, rank, send, hardware_root()
        self._claims = NodeClaims("run", None if is_local(os.environ) else os.environ.get("SLURM_JOB_ID"))
        self._gpus: list[Gpu] = []
        self.shared_memory = SharedMemory()
        self._stepping = self._ended = self._stopped = False
        self._wake = threading.Event()
        self._finished = threading.Event()

    def wait_until_free(self, results: Folder) -> Trouble | None:
        """Return once a run can be timed on this node, or return why it cannot."""
        if survivors := [survivor.description for survivor in still_running(results)]:
            return Trouble(self._rank, "left-running", f"an earlier run left {some(survivors)} running", ends_cell=True)
        began, limit = time.monotonic(), self._assignment.gpu_wait or 0
        while user := self._other_user():
            if time.monotonic() - began > limit:
                return Trouble(self._rank, "gpu-busy", f"after {duration(limit)}, {user}", ends_cell=True)
            self._send(protocol.AwaitingGpus(self._rank))
            time.sleep(_POLL_SECONDS)
        return None

    def _other_user(self) -> str | None:
        """Sweeps that were started on one machine take turns by themselves. This also stops one from another."""
        if not self._claims.take([own_node(os.environ)]):
            return "another sweep in this allocation is timing a run there"
        with suppress(CheckError):  # The checks before the cell have said so.
            granted = grant.on_node(os.environ) or grant.chosen(self._assignment.program.env)
            self._gpus = job_gpus(self._root, self._assignment.site.gpu_vendor, granted)
            return None if self._assignment.gpu_wait is None else in_use(self._root, self._gpus)
        return None

    def watch(self, workload: WorkloadProcess) -> None:
        """Run until `stop`. Call it in a thread of its own, once the workload has started."""
        strangers = Strangers(self._root, () if self._assignment.gpu_wait is None else self._gpus, workload)
        look_at_memory = partial(self.shared_memory.look, workload.all_processes, workload.reader)
        looks = [_Paced(look_at_memory), _Paced(partial(self._tell_of, strangers))]
        try:
            first = read_counters(self._root, self._gpus, ask_tools=False)  # For a run that never makes a step.
            self._look_until(looks, lambda: self._stepping or self._ended)
            first = first if self._ended else read_counters(self._root, self._gpus)
            self._look_until(looks, lambda: self._ended)
            self._report(first, read_counters(self._root, self._gpus, ask_tools=self._stepping))
            self._look_until(looks, lambda: self._stopped)
            self._tell_of(strangers)
            look_at_memory(last=True)
        finally:
            self._finished.set()

    def notice(self, event: Event) -> None:
        """Take note of an event that the workload's output gave."""
        if isinstance(event, protocol.Progress) and not event.marker:
            self.steps_began()
            if 0 < (self._assignment.steps or 0) <= event.count.made and not event.maybe_evaluation:
                self.steps_ended()

    def steps_began(self) -> None:
        if not self._stepping:
            self._stepping = True
            self._wake.set()

    def steps_ended(self) -> None:
        self._ended = True
        self._wake.set()

    def stop(self) -> None:
        """Make the last looks. Call it before the workload is killed."""
        self._stopped = True
        self.steps_ended()
        self._finished.wait(_LONGEST_PAUSE)

    def _tell_of(self, strangers: Strangers) -> None:
        with suppress(CheckError):
            for pid, text in strangers.new().items():
                self._send(protocol.Stranger(self._rank, pid, text))

    def _look_until(self, looks: Sequence[_Paced], done: Callable[[], bool]) -> None:
        while not done():
            for look in looks:
                look.make_if_due()
            self._wake.wait(_POLL_SECONDS)
            self._wake.clear()

    def _report(self, first: Counters, last: Counters) -> None:
        for change in changes(self._rank, first, last):
            self._send(change)
        self._send(protocol.CountersRead(self._rank, round(last.time - first.time, 3)))


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.thread_time() + children.ru_utime + children.ru_stime
