"""Where a sweep stands: its records, together with what its back end says about its jobs."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from rcclab.cell.journal import Activity
from rcclab.control.time_left import seconds_to_go
from rcclab.scheduler.backend import Backend
from rcclab.scheduler.backends import LOCAL, backend_of, by_backend
from rcclab.scheduler.ending import cause_in_state
from rcclab.scheduler.fit import is_permanent
from rcclab.scheduler.queue_records import Job
from rcclab_analysis.errors import CheckError
from rcclab_analysis.results.endings import Endings, Reason, is_open, last_job
from rcclab_analysis.results.files import DamagedRecordError, read_record
from rcclab_analysis.results.jobs import job_log
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.pairs import complete_pairs, runs_alone
from rcclab_analysis.results.plan import Plan
from rcclab_analysis.results.reading import CellResults, Recorded, close, read_cell, read_records

State = Literal["pending", "running", "done", "failed", "interrupted", "unknown"]

_LATE_SECONDS = 150.0
"""How long a file may stay invisible. NFS caches what it knows of a folder for 60 s unless set otherwise."""
_UNANSWERED_SECONDS = 3600.0


class CellStatus(Struct, frozen=True, kw_only=True):
    cell: str
    nodes: int
    state: State
    """It is `unknown` while its scheduler cannot be asked."""
    job: str | None = None
    pairs: int = 0
    max_pairs: int = 0
    cause: str | None = None
    detail: str = ""
    activity: Activity | None = None
    seconds_left: int | None = None
    """What is left of the job's time limit."""
    seconds_to_go: tuple[int, int] | None = None
    """The least and the most that a running cell should still take."""

    @property
    def active(self) -> bool:
        return self.state in ("pending", "running", "unknown")


class Survey(Struct, frozen=True, kw_only=True):
    recorded: Recorded
    """With the cells and runs whose job is gone closed, and the cause filled in."""
    cells: tuple[CellStatus, ...]
    active_jobs: tuple[str, ...] = ()
    unanswered: str | None = None
    """Why the jobs' states are not known."""
    latest_job: str | None = None

    @property
    def finished(self) -> bool:
        return not any(cell.active for cell in self.cells)

    @property
    def backend(self) -> Backend:
        return backend_of(self.latest_job or next((cell.job for cell in self.cells if cell.job), None))

    @property
    def is_local(self) -> bool:
        """Whether the sweep ends with the process that started it."""
        return not self.backend.detached


def survey(path: Path) -> Survey:
    """Read a results folder. Its back end is asked once, and only if a cell is still open."""
    folder = Folder(path)
    recorded = read_records(folder.path)
    endings = Endings(folder, recorded.plan)
    ids = [endings.job_of(results.cell, results.record) for results in recorded.cells]
    asked = [job for results, job in zip(recorded.cells, ids, strict=True) if job and is_open(results.record, job)]
    if asked and endings.submitted.build:
        asked.insert(0, endings.submitted.build)
    asked = list(dict.fromkeys(asked))
    known: dict[str, Job] = {}
    unanswered = None
    try:
        for backend, own in by_backend(asked).items():
            known |= backend.jobs(folder, own)
    except CheckError as error:
        unanswered = str(error)
    surveyor = _Surveyor(folder, recorded.plan, endings, known, answered=unanswered is None)
    settled = [surveyor.settle(results, job) for results, job in zip(recorded.cells, ids, strict=True)]
    warnings = (*recorded.warnings, *filter(None, [unanswered, surveyor.build_warning()]))
    return Survey(
        recorded=replace(recorded, cells=tuple(results for results, _ in settled), warnings=warnings),
        cells=tuple(status for _, status in settled),
        active_jobs=tuple(job for job in asked if job in known and known[job].active),
        unanswered=unanswered,
        latest_job=next(reversed(endings.submitted.cells.values()), None),
    )


class _Surveyor:
    def __init__(self, folder: Folder, plan: Plan, endings: Endings, jobs: dict[str, Job], *, answered: bool) -> None:
        self._folder, self._plan, self._endings, self._jobs, self._answered = folder, plan, endings, jobs, answered
        self._build = endings.submitted.build

    def settle(self, results: CellResults, job_id: str | None) -> tuple[CellResults, CellStatus]:
        job, late = self._jobs.get(job_id or ""), False
        if is_open(results.record, job_id) and self._answered and not (job and job.active):
            # Read it again: its driver may have finished between the first reading and Slurm's answer.
            results = read_cell(self._folder, results.cell)
            late = self._is_late(results, job_id, job)
            if not late and self._endings.needs_reason(results.record, job_id):
                results = close(results, job_id, self._why_gone(results, job_id, job))
        elif results.unseen_runs and not (job and job.active):
            late = self._is_late(results, job_id, job)
        cell, record = results.cell, results.record
        most = max([cell.max_pairs, *(extension.max_pairs for extension in cell.extensions.values())])
        status = CellStatus(
            cell=cell.name,
            nodes=cell.nodes,
            state="unknown",
            job=job_id,
            pairs=complete_pairs(self._plan, results.runs),
            max_pairs=most if len(self._plan.arms) > 1 else runs_alone(cell),
        )
        if late:
            return results, replace(status, state="running", detail="its job has ended, and its files are on their way")
        if job and job.active and is_open(record, job_id):
            return results, self._under_way(status, results, job)
        if record and record.state != "running" and (self._answered or last_job(record) == job_id):
            return results, replace(status, state=record.state, cause=record.cause, detail=record.detail)
        return results, status

    def build_warning(self) -> str | None:
        if not (failure := self._endings.build_failure):
            return None
        name, log = self._plan.arms[failure.arm].name, self._folder.build_log(failure.arm)
        return f"{name} could not be built: {failure.message}\nThe whole log is {log}"

    def _under_way(self, status: CellStatus, results: CellResults, job: Job) -> CellStatus:
        record = results.record
        if job.state.startswith(("PENDING", "REQUEUE")):
            building = self._build in self._jobs and self._jobs[self._build].active
            why = f"waiting for build job {self._build}" if building else job.reason
            if is_permanent(why):
                why += ", which waiting will not change: cancel it, and change the request"
            return replace(status, state="pending", detail=f"requeued; {why}" if job.restarts else why)
        activity = None
        if record and record.state == "running" and last_job(record) == job.id:
            with suppress(DamagedRecordError):
                activity = read_record(self._folder.cell(results.cell.index, results.cell.name).progress, Activity)
        detail = "" if job.state == "RUNNING" else job.state.lower()
        to_go = seconds_to_go(results.runs, activity, time.time()) if activity else None
        return replace(
            status,
            state="running",
            detail=detail,
            activity=activity,
            seconds_left=job.seconds_left,
            seconds_to_go=to_go,
        )

    def _is_late(self, results: CellResults, job_id: str | None, job: Job | None) -> bool:
        """Whether the driver has just closed records that a shared file system does not show here yet."""
        record = results.record
        unclosed = last_job(record) != job_id or (record is not None and record.state == "running")
        if job_id is None or not (results.unseen_runs or (unclosed and not results.warnings)):
            return False
        ended = backend_of(job_id).ended_at(self._folder, job_id, job)
        return ended is not None and abs(time.time() - ended) < _LATE_SECONDS

    def _why_gone(self, results: CellResults, job_id: str | None, job: Job | None) -> Reason:
        if job_id is None:
            return Reason("unknown", "it was never submitted", "interrupted")
        if reason := self._endings.own_reason(results.cell, results.record, job_id):
            return reason
        if job and job.reason.startswith("Dependency") and self._build:
            return Reason("unknown", f"the build job did not succeed: see {job_log(self._folder.slurm, self._build)}")
        if cause := cause_in_state(job):
            return Reason.named(cause)
        return self._endings.logged_reason(results.record, job_id, shares_log=not backend_of(job_id).detached)


def follow(path: Path, on_survey: Callable[[Survey], None] | None = None, timeout: float | None = None) -> Survey:
    """Survey a sweep until it has finished."""
    began = answered = time.monotonic()
    while True:
        state, now = survey(path), time.monotonic()
        if on_survey:
            on_survey(state)
        if state.finished:
            return state
        answered = answered if state.unanswered else now
        if state.unanswered and (now - answered > _UNANSWERED_SECONDS or not state.backend.may_answer_later()):
            raise CheckError(state.unanswered)
        if timeout is not None and now - began >= timeout:
            raise TimeoutError(f"{path} has not finished after {timeout:g} s. Its jobs go on.")
        # The controller serves everyone, so the longer a sweep takes, the less often it is asked.
        pause = 0.25 if state.backend is LOCAL else min(0.5 + (now - began) / 30, 10)
        time.sleep(pause if timeout is None else min(pause, began + timeout - now))
