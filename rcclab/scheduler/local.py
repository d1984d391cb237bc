"""The back end of `--local`. One background process does the work of all the jobs, and ends with its parent."""

import os
import signal
import socket
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress

import msgspec

from rcclab.host.claims import NodeClaims
from rcclab.host.console import say
from rcclab.host.owner import is_dead, owner_pid
from rcclab.launch import Launch
from rcclab.scheduler import background
from rcclab.scheduler.backend import Backend, Work
from rcclab.scheduler.background import BackgroundRequest, BackgroundTask, owner_here
from rcclab.scheduler.queue_records import Job
from rcclab.scheduler.sbatch import GRANTED_GPUS, submission_environment
from rcclab_analysis.errors import CheckError
from rcclab_analysis.results.jobs import Submission, record_submission, recorded_ending
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import Cell, Plan


class LocalBackend(Backend):
    detached = False
    prefix = "local-"

    def check(self, folder: Folder, launch: Launch, cells: Sequence[Cell]) -> None:
        """Any number of ranks can share this machine."""

    def start(self, work: Work) -> None:
        work.folder.slurm.mkdir(exist_ok=True)
        request = self._request(work)
        if NodeClaims("cell", request.inside_job).any_taken(request.nodes or [socket.gethostname()]):
            say("Another sweep is running in this allocation. A cell that needs its nodes waits for them.")
        argv = [sys.executable, "-P", "-m", __name__, str(work.folder.path)]
        read, write = os.pipe()
        actions = [
            (os.POSIX_SPAWN_DUP2, read, 0),
            *((os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_RDWR, 0) for descriptor in (1, 2)),
        ]
        with os.fdopen(write, "wb") as pipe:
            # In its own session, so that Ctrl-C reaches only the command, which then cancels it cleanly.
            pid = os.posix_spawn(sys.executable, argv, self._environment(), file_actions=actions, setsid=True)
            os.close(read)
            job = background.job_id(request.prefix, pid)
            record_submission(work.folder, Submission(cells={cell.index: job for cell in work.cells}))
            pipe.write(msgspec.json.encode(request))

    def jobs(self, folder: Folder, ids: Collection[str]) -> dict[str, Job]:
        running = (
            job
            for job in ids
            if (not is_dead(owner) if (owner := owner_here(job)) else self._runs_elsewhere(folder, job))
        )
        return {job: Job(id=job, state="RUNNING") for job in running}

    def may_answer_later(self) -> bool:
        return False

    def cancel(self, ids: Sequence[str], plan: Plan) -> None:
        """A job on another machine ends when it sees itself among the folder's cancelled jobs."""
        for owner in filter(None, map(owner_here, ids)):
            if not is_dead(owner):
                with suppress(ProcessLookupError):
                    os.kill(owner_pid(owner), signal.SIGTERM)

    def _request(self, work: Work) -> BackgroundRequest:
        return BackgroundRequest(
            parent=os.getpid(),
            prefix=self.prefix,
            module=work.run_cell.__module__,
            build=BackgroundTask() if work.run_build else None,
            cells=[BackgroundTask(cell=cell.index) for cell in work.cells],
            max_parallel=work.launch.max_parallel,
            inside_job=os.environ.get("SLURM_JOB_ID"),
        )

    def _environment(self) -> dict[str, str]:
        """Inside a job, the runs keep to the GPUs that it was granted."""
        env = os.environ
        granted = {name: env[name] for name in GRANTED_GPUS if name in env}
        # A container that leaves the job's control group needs the GPUs as the node numbers them.
        if on_node := env.get("SLURM_STEP_GPUS") or env.get("SLURM_JOB_GPUS"):
            granted["SLURM_STEP_GPUS"] = on_node
        return submission_environment(env, {}) | granted

    def _runs_elsewhere(self, folder: Folder, job: str) -> bool:
        if recorded_ending(folder, job):
            return False
        raise CheckError("This sweep ran with --local on another machine, so whether it still runs is not known.")


if __name__ == "__main__":
    background.main()
