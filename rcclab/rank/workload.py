"""Start one rank's workload so that it cannot outlive its agent, and end it."""

import marshal
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from rcclab.host.commands import for_exec
from rcclab.host.kernel_files import read_bytes
from rcclab.host.owner import OWNER_VARIABLE
from rcclab.host.processes import ProcessReader, Stat, ancestors, family
from rcclab.rank.leftovers import Footprint, kill
from rcclab.rank.script_containers import is_labelled_client, is_unlabelled_client
from rcclab.rank.survivors import Survivor
from rcclab.runtimes import runtime_named
from rcclab.runtimes.base import Task
from rcclab.runtimes.on_node import completed


class WorkloadProcess:
    def __init__(self, runtime: str, task: Task, output: int) -> None:
        """Start the task with both its streams on the descriptor `output`."""
        self._runtime, self._task, began = runtime_named(runtime), task, time.time()
        self._root: int | None = None
        self._code: int | None = None
        self.reader = ProcessReader(partial(self._runtime.run_inside, task))
        invocation = self._runtime.invocation(*completed(task, os.environ))
        limits, self.notes = _allowed_limits(invocation.ulimits)
        passed = [int(os.environ["PMI_FD"])] if task.mpi and "PMI_FD" in os.environ else []
        clean_up = [sys.executable, "-P", "-m", "rcclab.rank.leftovers", runtime, task.owner, task.scratch, str(began)]
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("keeper.py"), *clean_up],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            pass_fds=[output, *passed],
        )
        self._footprint = Footprint(self._keeper.pid, runtime, task.owner, Path(task.scratch), began)
        assert self._keeper.stdin
        assert self._keeper.stdout
        self._requests, self._answers = self._keeper.stdin, self._keeper.stdout
        env = invocation.env | {OWNER_VARIABLE: task.owner}
        request = (
            [_encoded(word) for word in invocation.argv],
            {_encoded(name): _encoded(value) for name, value in env.items()},
            invocation.cwd and _encoded(invocation.cwd),
        )
        marshal.dump((*request, limits, output, passed), self._requests)
        self._requests.flush()
        answer = marshal.load(self._answers)
        if not isinstance(answer, int):
            self._keeper.communicate()
            raise OSError(*answer[:2], os.fsdecode(answer[2]))
        self._pid = answer

    def wait(self) -> int:
        with self._answers:
            try:
                self._code = int(marshal.load(self._answers))
            except EOFError:
                self._code = -signal.SIGKILL
        return self._code

    def ran_out_of_memory(self) -> bool:
        return self._code == 128 + signal.SIGKILL and self._runtime.ran_out_of_memory(self._task)

    def processes(self, *, zombies: bool = False) -> list[Stat]:
        """Return the command and its descendants, while it runs."""
        root = self._running_root()
        return family(root, zombies=zombies) if root else []

    def all_processes(self) -> list[Stat]:
        """Return every process that the run started: also daemons, and those of its script's containers."""
        return self._footprint.processes(self._running_root())

    def own(self, pids: set[int]) -> set[int] | None:
        """Return those of these processes that may be the run's, or None while its own cannot be told."""
        own = {pid for pid in pids if {self._keeper.pid, self._root} & {pid, *ancestors(pid)}}
        if own == pids:  # What follows reads all of /proc.
            return own
        if self._code is None and not self.processes():
            return None
        processes = self.all_processes()
        own |= {one.id for one in processes}
        if any(map(is_unlabelled_client, processes)):  # Any container may then be the one that it started.
            own |= {pid for pid in pids if b"docker" in read_bytes(f"/proc/{pid}/cgroup")}
        return own & pids

    def end(self) -> list[Survivor]:
        """End all that the run started, and return what could not be ended."""
        root = self._running_root()
        if root and root != self._pid:  # The runtime's container is there, so its client need not be waited for.
            kill(one for one in family(self._keeper.pid) if one.id == self._pid and is_labelled_client(one))
        survivors = self._footprint.end(root)
        with suppress(OSError), self._requests:
            self._requests.write(b"\n")
        self._keeper.wait()
        return survivors

    def _running_root(self) -> int | None:
        if self._code is not None:
            return None
        self._root = self._root or self._runtime.root_pid(self._task, self._pid)
        return self._root


def _encoded(text: str) -> bytes:
    return os.fsencode(for_exec(text))


def _allowed_limits(wanted: dict[str, int]) -> tuple[dict[int, tuple[int, int]], list[str]]:
    """Return the limits to set, and a note for each that the host's hard limit keeps lower."""
    limits, notes = {}, []
    for name, value in wanted.items():
        kind = getattr(resource, f"RLIMIT_{name.upper()}")
        hard = resource.getrlimit(kind)[1]
        if hard != resource.RLIM_INFINITY and not 0 <= value <= hard:
            notes.append(f"{name} is {hard}, not {value if value >= 0 else 'unlimited'}: the node's hard limit")
            value = hard
        limits[kind] = (value, hard)
    return limits, notes
