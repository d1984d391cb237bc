"""The state of Slurm's jobs and nodes.

Each function asks once, within a time limit, and raises SlurmUnavailableError when it gets no answer. So a job that is
missing from a result is one that Slurm does not know. Jobs and nodes come through pyslurm where it works, and else
through Slurm's commands. The questions that only the commands can answer are in `queue_commands`.
"""

import contextlib
import functools
import importlib.util
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

from msgspec.structs import replace

from rcclab.scheduler import queue_commands, queue_pyslurm
from rcclab.scheduler.queue_records import Job, Listing, SlurmNode, SlurmUnavailableError
from rcclab_analysis.errors import InputError

_Answer = TypeVar("_Answer")


def jobs(ids: Iterable[str]) -> dict[str, Job]:
    """Return the jobs that the controller knows, by the ids asked for. It forgets one some minutes after its end.

    An id is `12_3` for an array's element, or a plain number, which means the one job that has it as SLURM_JOB_ID.
    """
    return _look_up(ids, lambda numbers: _ask(lambda source: source.jobs(numbers)))


def accounted(ids: Iterable[str]) -> dict[str, Job]:
    """Return states and exit codes from accounting, which lags but does not forget. Empty on a site without it."""
    return _look_up(ids, queue_commands.accounted)


def nodes() -> list[SlurmNode]:
    return _ask(lambda source: source.nodes())


class _Source(Protocol):
    def jobs(self, numbers: Sequence[str]) -> Listing: ...
    def nodes(self) -> list[SlurmNode]: ...


@functools.cache
def _sources() -> list[_Source]:
    return [queue_pyslurm, queue_commands] if importlib.util.find_spec("pyslurm") else [queue_commands]


def _ask(question: Callable[[_Source], _Answer]) -> _Answer:
    """Try each source, then keep using the one that answers: pyslurm stops working when the site upgrades Slurm."""
    *preferred, last = sources = _sources()
    for source in preferred:
        with contextlib.suppress(SlurmUnavailableError):
            return question(source)
    answer = question(last)
    sources[:] = [last]
    return answer


def _look_up(ids: Iterable[str], ask: Callable[[Sequence[str]], Listing]) -> dict[str, Job]:
    wanted = list(ids)
    for job_id in wanted:
        if not re.fullmatch(r"[1-9][0-9]*(_[0-9]+)?", job_id):
            raise InputError(f"{job_id!r} is not the id of a Slurm job, such as 12 or 12_3")
    if not wanted:
        return {}
    listing = ask(sorted({job_id.partition("_")[0] for job_id in wanted}))
    found = dict(listing) | {job.id: job for _, job in listing}
    return {job_id: _tidy(found[job_id]) for job_id in wanted if job_id in found}


def _tidy(job: Job) -> Job:
    """Drop the values that Slurm prints though they mean nothing in the job's state."""
    job = replace(job, reason="") if job.reason == "None" else job
    return replace(job, exit_code=None) if job.active else replace(job, seconds_left=None)
