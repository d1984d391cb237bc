"""Why a cell's job is gone, as far as the results folder shows. control/status adds what only the queue knows."""

from contextlib import suppress
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec import Struct

from rcclab_analysis.results.build_failures import BuildFailure, read_build_failure
from rcclab_analysis.results.causes import cause_named
from rcclab_analysis.results.files import DamagedRecordError, listed, read_record
from rcclab_analysis.results.jobs import cancelled_jobs, job_ending, job_log, last_allocation, latest_jobs
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import Cell, Plan
from rcclab_analysis.results.records import CellRecord


class Stop(Struct, frozen=True):
    """`stopped.json`: why a cell is not to run. Submitting the cell again removes it."""

    cause: str
    detail: str


class Reason(NamedTuple):
    cause: str
    detail: str
    state: Literal["failed", "interrupted"] = "failed"
    unbuilt_arm: str | None = None

    @classmethod
    def named(cls, cause: str) -> "Reason":
        return cls(cause, cause_named(cause).detail, "interrupted")


def read_stop(folder: Folder, cell: Cell) -> Stop | None:
    files = folder.cell(cell.index, cell.name)
    if files.stopped.name in listed(files.path):
        with suppress(DamagedRecordError):
            return read_record(files.stopped, Stop)
    return None


def last_job(record: CellRecord | None) -> str | None:
    """The job whose driver last wrote the record."""
    return record.allocations[-1].job if record and record.allocations else None


def is_open(record: CellRecord | None, job: str | None) -> bool:
    """Whether `job` may yet write to the cell. An interrupted cell is open, since Slurm may requeue its job."""
    return not (record and last_job(record) == job and record.state in ("done", "failed"))


class Endings:
    def __init__(self, folder: Folder, plan: Plan) -> None:
        self._folder, self._plan = folder, plan
        self.submitted = latest_jobs(folder)

    @cached_property
    def cancelled(self) -> frozenset[str]:
        return frozenset(cancelled_jobs(self._folder))

    @cached_property
    def build_failure(self) -> BuildFailure | None:
        failure = self._folder.build_failure(0)
        failed = any(name.endswith(failure.suffix) for name in listed(failure.parent))
        return read_build_failure(self._folder, self._plan) if failed else None

    def job_of(self, cell: Cell, record: CellRecord | None) -> str | None:
        return self.submitted.cells.get(cell.index) or last_job(record)

    def needs_reason(self, record: CellRecord | None, job: str | None) -> bool:
        """Whether the record would lack an ending if `job` were gone."""
        stopped_itself = record is not None and last_job(record) == job and record.state == "interrupted"
        return is_open(record, job) and (job in self.cancelled or not stopped_itself)

    def own_reason(self, cell: Cell, record: CellRecord | None, job: str) -> Reason | None:
        """Return what rcclab itself did to end the job. The queue would only call that cancelled."""
        started = last_job(record) == job
        if not started and (stop := read_stop(self._folder, cell)):
            return Reason(stop.cause, stop.detail)
        if job in self.cancelled:
            return Reason.named("cancelled")
        if not started and (failure := self.build_failure):
            arm = self._plan.arms[failure.arm].name
            return Reason("unknown", "an arm could not be built", unbuilt_arm=arm if failure.of_the_source else None)
        return None

    def reason(self, cell: Cell, record: CellRecord | None, job: str) -> Reason | None:
        """Return None if the folder holds no sign that the job has ended, or the record has its own ending."""
        if not self.needs_reason(record, job):
            return None
        if reason := self.own_reason(cell, record, job):
            return reason
        return self.logged_reason(record, job) if job_ending(self._folder, job) else None

    def logged_reason(self, record: CellRecord | None, job: str, *, shares_log: bool = False) -> Reason:
        """Return what the log of a job that is gone says. In a log that cells share, the last line may be another's."""
        if (ending := job_ending(self._folder, job)) and ending.cause:
            return Reason.named(ending.cause)
        log = job_log(self._folder.slurm, job)
        if last_job(record) == job:
            detail = f"its driver died: see {log}"
        elif shares_log:
            detail = f"the sweep ended before this cell's driver started: see {log}"
        elif not log.exists():
            detail = f"its job ended with no log: it never started, or the nodes cannot write {self._folder.path}"
        else:
            last_line = last_allocation(log).strip().rpartition("\n")[2]
            detail = f"its job ended before its driver started: {last_line} (see {log})"
        return Reason("unknown", detail)
