"""The back ends, and which of them a job belongs to."""

from rcclab.scheduler import local
from rcclab.scheduler.backend import Backend
from rcclab.scheduler.slurm import SlurmBackend

SLURM: Backend = SlurmBackend()
LOCAL: Backend = local.LocalBackend()


def backend_of(job: str | None) -> Backend:
    return LOCAL if job and job.startswith(local.PREFIX) else SLURM
