"""`--local`: one background process stands for all of a sweep's Slurm jobs, and ends with whoever started it."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rcclab.host.owner import is_dead, owner_name, owner_pid
from rcclab.launch import read_launch
from rcclab.overlay.builds import unbuilt
from rcclab.scheduler.ending import START_MARK
from rcclab.scheduler.sbatch import job_log, submission_environment
from rcclab_analysis.results.layout import Folder

_PREFIX = "local-"
_PR_SET_PDEATHSIG = 1


def is_local(job: str) -> bool:
    return job.startswith(_PREFIX)


def is_running(job: str) -> bool | None:
    """Whether a local job still runs. None if it was started on another machine."""
    owner, _, host = job.removeprefix(_PREFIX).partition("@")
    return not is_dead(owner) if host == socket.gethostname() else None


def cancel_local(job: str) -> None:
    if is_running(job):
        with suppress(ProcessLookupError):
            os.kill(owner_pid(job.removeprefix(_PREFIX)), signal.SIGTERM)


def start_local(folder: Folder, cells: Sequence[int]) -> str:
    """Start the cells in the background, and return the job's id."""
    folder.slurm.mkdir(exist_ok=True)
    argv = [sys.executable, "-P", "-m", __name__, str(folder.path), str(os.getpid()), *map(str, cells)]
    env = submission_environment(os.environ, {})
    actions = [(os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_RDWR, 0) for descriptor in range(3)]
    # A session of its own, so that a terminal's Ctrl-C reaches only the command, which then cancels in good order.
    return _job_id(os.posix_spawn(sys.executable, argv, env, file_actions=actions, setsid=True))


def _job_id(pid: int) -> str:
    return f"{_PREFIX}{owner_name(pid)}@{socket.gethostname()}"


class _Runner:
    def __init__(self, folder: Folder, parent: int) -> None:
        self._folder, self._parent, self._job = folder, parent, _job_id(os.getpid())
        self._cancelled = False
        signal.signal(signal.SIGTERM, self._cancel)

    def run(self, cells: Sequence[str]) -> None:
        launch = read_launch(self._folder)
        if not unbuilt(self._folder, launch) or self._run_all([["build"]], 1):
            self._run_all([["cell", cell, self._job] for cell in cells], launch.max_parallel)

    def _cancel(self, *_: object) -> None:
        self._cancelled = True

    def _run_all(self, tasks: list[list[str]], most: int) -> bool:
        """Return whether all succeeded."""
        started: list[subprocess.Popen[bytes]] = []
        running: list[subprocess.Popen[bytes]] = []
        while (tasks or running) and not self._cancelled and os.getppid() == self._parent:
            if tasks and len(running) < most:
                started.append(self._start(tasks.pop(0)))
                running.append(started[-1])
            else:
                time.sleep(0.05)
            running = [process for process in running if process.poll() is None]
        if tasks or running:
            with suppress(OSError), job_log(self._folder.slurm, self._job).open("a") as log:
                log.write(f"{START_MARK} ends\n*** JOB {self._job} ON localhost CANCELLED ***\n")
        for process in running:
            process.terminate()
        return not any([process.wait() for process in started]) and not tasks  # noqa: C419

    def _start(self, task: list[str]) -> subprocess.Popen[bytes]:
        argv = [sys.executable, "-P", "-m", "rcclab.jobs", str(self._folder.path), *task]
        with job_log(self._folder.slurm, self._job).open("ab") as log:
            return subprocess.Popen(argv, stdout=log, stderr=log, preexec_fn=_end_with_parent)


def _end_with_parent() -> None:
    """A driver that outlived a killed job would run on unseen, and `resume` would start a second beside it."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)


if __name__ == "__main__":
    _Runner(Folder(Path(sys.argv[1])), int(sys.argv[2])).run(sys.argv[3:])
