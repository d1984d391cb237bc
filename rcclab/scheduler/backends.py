"""The back ends, and which of them a job belongs to."""

from collections.abc import Iterable

from rcclab.scheduler.backend import Backend
from rcclab.scheduler.here import HereBackend
from rcclab.scheduler.local import LocalBackend
from rcclab.scheduler.slurm import SlurmBackend

SLURM, LOCAL, HERE = SlurmBackend(), LocalBackend(), HereBackend()


def backend_of(job: str | None) -> Backend:
    return next((backend for backend in (LOCAL, HERE) if job and job.startswith(backend.prefix)), SLURM)


def by_backend(jobs: Iterable[str]) -> dict[Backend, list[str]]:
    """Group jobs. One sweep may have been queued first, and resumed with `--here` later."""
    groups: dict[Backend, list[str]] = {}
    for job in dict.fromkeys(jobs):
        groups.setdefault(backend_of(job), []).append(job)
    return groups
