"""The back end of `--local`. One background process does the work of all the jobs, and ends with its parent."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from rcclab.host.owner import is_dead, owner_name, owner_pid
from rcclab.launch import Launch
from rcclab.scheduler.backend import Backend, Work
from rcclab.scheduler.fanout import Fanout, LocalFanout
from rcclab.scheduler.queue import Job
from rcclab.scheduler.sbatch import submission_environment
from rcclab_analysis.errors import CheckError, InputError
from rcclab_analysis.results.jobs import Ending, Submission, job_log, record_ending, record_submission
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import Cell, Plan

PREFIX = "local-"
_PR_SET_PDEATHSIG = 1


class _Request(msgspec.Struct, frozen=True):
    """What the background process is to do."""

    parent: int
    module: str
    """Started with `python -m` for the build and for each cell."""
    build: bool
    cells: list[int]
    max_parallel: int


class LocalBackend(Backend):
    detached = False

    def check(self, folder: Folder, launch: Launch, cells: Sequence[Cell]) -> None:
        """Any number of ranks can share this machine."""

    def start(self, work: Work) -> None:
        folder, cells = work.folder, [cell.index for cell in work.cells]
        if work.after:
            raise InputError(f"{folder.path} is still running. Wait for it, or `rcclab cancel` it first.")
        folder.slurm.mkdir(exist_ok=True)
        request = _Request(os.getpid(), work.run_cell.__module__, bool(work.run_build), cells, work.launch.max_parallel)
        argv = [sys.executable, "-P", "-m", __name__, str(folder.path), msgspec.json.encode(request).decode()]
        env = submission_environment(os.environ, {})
        actions = [(os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_RDWR, 0) for descriptor in range(3)]
        # In its own session, so that Ctrl-C reaches only the command, which then cancels it cleanly.
        job = _job_id(os.posix_spawn(sys.executable, argv, env, file_actions=actions, setsid=True))
        record_submission(folder, Submission(cells=dict.fromkeys(cells, job)))

    def jobs(self, folder: Folder, ids: Collection[str]) -> dict[str, Job]:
        if not all(map(_owner_here, ids)):
            raise CheckError("This sweep ran with --local on another machine, so whether it still runs is not known.")
        return {job: Job(id=job, state="RUNNING") for job in ids if not is_dead(_owner_here(job))}

    def may_answer_later(self) -> bool:
        return False

    def cancel(self, ids: Sequence[str], plan: Plan) -> None:
        for owner in filter(None, map(_owner_here, ids)):
            if not is_dead(owner):
                with suppress(ProcessLookupError):
                    os.kill(owner_pid(owner), signal.SIGTERM)

    def fanout(self, launch: Launch, cell: Cell, job: str | None) -> Fanout:
        assert job
        return LocalFanout(cell.nodes, job)


def _job_id(pid: int) -> str:
    return f"{PREFIX}{owner_name(pid)}@{socket.gethostname()}"


def _owner_here(job: str) -> str:
    """Return the name of the job's process, or nothing if it was started on another machine."""
    owner, _, host = job.removeprefix(PREFIX).partition("@")
    return owner if host == socket.gethostname() else ""


class _Runner:
    def __init__(self, folder: Folder, request: _Request) -> None:
        self._folder, self._request, self._job = folder, request, _job_id(os.getpid())
        self._cancelled = False
        signal.signal(signal.SIGTERM, self._cancel)

    def run(self) -> None:
        request = self._request
        if not request.build or self._run_all([["build"]], 1):
            self._run_all([["cell", str(cell), self._job] for cell in request.cells], request.max_parallel)
        with suppress(OSError):
            record_ending(self._folder, self._job, Ending("cancelled" if self._cancelled else None))

    def _cancel(self, *_: object) -> None:
        self._cancelled = True

    def _run_all(self, tasks: list[list[str]], most: int) -> bool:
        """Return whether all succeeded."""
        started: list[subprocess.Popen[bytes]] = []
        running: list[subprocess.Popen[bytes]] = []
        while (tasks or running) and not self._cancelled:
            if tasks and len(running) < most:
                started.append(self._start(tasks.pop(0)))
                running.append(started[-1])
            else:
                time.sleep(0.05)
            running = [process for process in running if process.poll() is None]
            self._cancelled |= os.getppid() != self._request.parent
        for process in running:
            process.terminate()
        return not any([process.wait() for process in started]) and not tasks  # noqa: C419

    def _start(self, task: list[str]) -> subprocess.Popen[bytes]:
        argv = [sys.executable, "-P", "-m", self._request.module, str(self._folder.path), *task]
        with job_log(self._folder.slurm, self._job).open("ab") as log:
            return subprocess.Popen(argv, stdout=log, stderr=log, preexec_fn=_end_with_parent)


def _end_with_parent() -> None:
    """A driver that outlived a killed job would run on unseen, and `resume` would start a second beside it."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)


if __name__ == "__main__":
    _Runner(Folder(Path(sys.argv[1])), msgspec.json.decode(sys.argv[2], type=_Request)).run()
