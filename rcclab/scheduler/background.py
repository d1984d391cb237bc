"""The background process of `--local` and `--here`. It runs the build and the cells, as Slurm would run their jobs."""

import ctypes
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from rcclab.host import secrets
from rcclab.host.claims import NodeClaims
from rcclab.host.commands import for_exec
from rcclab.host.owner import owner_name
from rcclab.scheduler import queue
from rcclab.scheduler.ending import cause_in_state
from rcclab.scheduler.fanout import NODES_VARIABLE, srun_command
from rcclab_analysis.errors import CheckError
from rcclab_analysis.results.files import check_folder_is_same, keep_to
from rcclab_analysis.results.jobs import JobEnding, cancelled_jobs, job_log, record_ending
from rcclab_analysis.results.layout import Folder

_PR_SET_PDEATHSIG = 1
_CANCELLATION_SECONDS = 1.0


class BackgroundTask(Struct, frozen=True, kw_only=True):
    cell: int | None = None
    """None for the build."""
    nodes: int = 0
    """How many of the allocation's nodes it has to itself."""
    setup: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    """The nodes that it must not use."""


class BackgroundRequest(Struct, frozen=True, kw_only=True):
    parent: int
    prefix: str
    """How its job id starts."""
    module: str
    """Started with `python -m` for each task."""
    build: BackgroundTask | None
    cells: list[BackgroundTask]
    max_parallel: int
    inside_job: str | None
    """The Slurm job that it was started in, whose nodes another sweep may be using."""
    nodes: tuple[str, ...] = ()
    """That job's nodes. Under `--local` there are none, and every task runs on this machine."""
    directory: str = "/"
    """Where set-up lines run."""


def job_id(prefix: str, pid: int) -> str:
    return f"{prefix}{owner_name(pid)}@{socket.gethostname()}"


def owner_here(job: str) -> str:
    """Return the name of the job's process, or nothing if it was started on another machine."""
    name, _, host = job.partition("@")
    return "-".join(name.split("-")[-4:]) if host == socket.gethostname() else ""


class _BackgroundJob:
    def __init__(self, folder: Folder, request: BackgroundRequest) -> None:
        self._folder, self._request, self._job = folder, request, job_id(request.prefix, os.getpid())
        self._ended_by: str | None = None
        self._looked = time.monotonic()
        self._claims = NodeClaims("cell", request.inside_job)
        signal.signal(signal.SIGTERM, self._cancel)

    def run(self) -> None:
        request = self._request
        while not (request.nodes or self._ended_by or self._claims.take([socket.gethostname()])):  # Under `--local`.
            time.sleep(0.2)
            self._look_for_cancellation()
        if not request.build or self._run_all([request.build]):
            self._run_all(list(request.cells))
        with suppress(OSError):
            record_ending(self._folder, self._job, JobEnding(self._ended_by))

    def _cancel(self, *_: object) -> None:
        self._ended_by = self._ended_by or "cancelled"

    def _run_all(self, tasks: list[BackgroundTask]) -> bool:
        """Run the tasks in order, and return whether all succeeded."""
        started: list[subprocess.Popen[bytes]] = []
        running: dict[subprocess.Popen[bytes], list[str]] = {}
        while (tasks or running) and not self._ended_by:
            barred = [*running.values(), *(task.excluded for task in tasks[:1])]
            free = [node for node in self._request.nodes if not any(node in nodes for nodes in barred)]
            may_start = tasks and len(running) < self._request.max_parallel
            if may_start and len(taken := self._claims.take(free, tasks[0].nodes)) == tasks[0].nodes:
                if self._allocation_is_alive():
                    started.append(self._start(tasks.pop(0), taken))
                    running[started[-1]] = taken
            else:
                time.sleep(0.05)
            for process in [process for process in running if process.poll() is not None]:
                self._claims.release(running.pop(process))
            self._look_for_cancellation()
        for process in running:
            process.terminate()
        codes = [process.wait() for process in started]
        return not any(codes) and not tasks

    def _look_for_cancellation(self) -> None:
        if os.getppid() != self._request.parent:
            self._cancel()
        if time.monotonic() - self._looked > _CANCELLATION_SECONDS:
            self._looked = time.monotonic()
            try:
                check_folder_is_same()
            except OSError:
                self._cancel()
            with suppress(OSError):
                if self._job in cancelled_jobs(self._folder):
                    self._cancel()

    def _allocation_is_alive(self) -> bool:
        """`salloc` leaves its shell, and so this process, running after the allocation has ended."""
        if self._request.nodes and (allocation := self._request.inside_job):
            with suppress(CheckError):
                job = queue.jobs([allocation]).get(allocation)
                if not job or not job.active or job.state == "COMPLETING":
                    self._ended_by = cause_in_state(job) or "cancelled"
        return not self._ended_by

    def _start(self, task: BackgroundTask, nodes: list[str]) -> subprocess.Popen[bytes]:
        words = ["build"] if task.cell is None else ["cell", str(task.cell), self._job]
        argv = [sys.executable, "-P", "-m", self._request.module, str(self._folder.path), *words]
        if task.cell is None and nodes:
            argv = [*srun_command(1, None), f"--nodelist={nodes[0]}", *argv]
        if task.setup:
            lines = [f"cd {shlex.quote(self._request.directory)}", *secrets.shell_lines(task.setup), 'exec "$@"']
            argv = ["/bin/bash", "-c", "\n".join(map(for_exec, lines)), "rcclab-setup", *argv]
        env = os.environ | ({NODES_VARIABLE: ",".join(nodes)} if nodes else {})
        with job_log(self._folder.slurm, self._job).open("ab") as log:
            return subprocess.Popen(
                argv, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, preexec_fn=_end_with_parent
            )


def _end_with_parent() -> None:
    """A driver that outlived a killed job would run on unseen, and `resume` would start a second beside it."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)


def main() -> None:
    """The request comes on standard input, once the job is on record."""
    folder = Folder(Path(sys.argv[1]))
    keep_to(folder.submissions)
    _BackgroundJob(folder, msgspec.json.decode(sys.stdin.buffer.read(), type=BackgroundRequest)).run()
