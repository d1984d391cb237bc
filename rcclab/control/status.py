"""Where a sweep stands: its records, set against what the queue says of its jobs."""

import shutil
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from rcclab.cell.journal import Activity
from rcclab.scheduler import ending, local, queue
from rcclab.scheduler.queue import Job
from rcclab.scheduler.sbatch import job_log
from rcclab.scheduler.submissions import latest_jobs
from rcclab_analysis.errors import CheckError
from rcclab_analysis.results.files import DamagedRecordError, read_record
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.pairs import complete_pairs
from rcclab_analysis.results.plan import Plan
from rcclab_analysis.results.reading import CellResults, Recorded, abandon, read_cell, read_folder
from rcclab_analysis.results.records import CellRecord

State = Literal["pending", "running", "done", "failed", "interrupted", "unknown"]


class CellStatus(Struct, frozen=True, kw_only=True):
    cell: str
    nodes: int
    state: State
    """`unknown` while its scheduler cannot be asked."""
    job: str | None = None
    pairs: int = 0
    max_pairs: int = 0
    cause: str | None = None
    detail: str = ""
    activity: Activity | None = None
    seconds_left: int | None = None
    """Of the job's time limit."""

    @property
    def active(self) -> bool:
        return self.state in ("pending", "running", "unknown")


class Survey(Struct, frozen=True, kw_only=True):
    recorded: Recorded
    """With the cells and runs whose job is gone closed, and the cause filled in."""
    cells: tuple[CellStatus, ...]
    active_jobs: tuple[str, ...] = ()
    cancelled: tuple[str, ...] = ()
    unanswered: str | None = None
    """Why the jobs' states are not known."""

    @property
    def finished(self) -> bool:
        return not any(cell.active for cell in self.cells)

    @property
    def is_local(self) -> bool:
        return any(local.is_local(cell.job or "") for cell in self.cells)

    @property
    def can_ask(self) -> bool:
        """Whether an answer that is missing could come later. On a laptop it never will."""
        return not self.is_local and shutil.which("squeue") is not None


def survey(path: Path) -> Survey:
    """Read a results folder. Slurm is asked once, and only if a cell is still open."""
    folder = Folder(path.expanduser())
    submitted = latest_jobs(folder)
    recorded = read_folder(folder.path)
    ids = [submitted.cells.get(results.cell.index) or _last_job(results.record) for results in recorded.cells]
    still_open = [job for results, job in zip(recorded.cells, ids, strict=True) if job and _is_open(results, job)]
    asked = list(dict.fromkeys([*filter(None, [submitted.build if still_open else None]), *still_open]))
    known, unanswered = _job_states(asked)
    untold = [job for job in still_open if job not in known and not job_log(folder.slurm, job).exists()]
    if untold and not unanswered:  # The queue has forgotten them, and no log says how they ended.
        with suppress(CheckError):
            accounted = queue.accounted(job for job in untold if not local.is_local(job))
            known |= {job_id: job for job_id, job in accounted.items() if not job.active}
    surveyor = _Surveyor(folder, recorded.plan, known, submitted.build, answered=unanswered is None)
    settled = [surveyor.settle(results, job) for results, job in zip(recorded.cells, ids, strict=True)]
    warnings = (*recorded.warnings, *filter(None, [unanswered, surveyor.build_failure]))
    return Survey(
        recorded=replace(recorded, cells=tuple(results for results, _ in settled), warnings=warnings),
        cells=tuple(status for _, status in settled),
        active_jobs=tuple(job for job in asked if job in known and known[job].active),
        cancelled=surveyor.cancelled,
        unanswered=unanswered,
    )


def _last_job(record: CellRecord | None) -> str | None:
    return record.allocations[-1].job if record and record.allocations else None


def _is_open(results: CellResults, job: str | None) -> bool:
    """An interrupted cell is open: Slurm may requeue its job."""
    record = results.record
    return not (record and _last_job(record) == job and record.state in ("done", "failed"))


def _job_states(ids: Collection[str]) -> tuple[dict[str, Job], str | None]:
    running = {job: local.is_running(job) for job in ids if local.is_local(job)}
    if None in running.values():
        return {}, "This sweep ran with --local on another machine, so whether it still runs is not known."
    try:
        known = queue.jobs(job for job in ids if job not in running)
    except CheckError as error:
        return {}, f"Slurm could not be asked, so whether the jobs still run is not known ({str(error).rstrip('.')})."
    return known | {job: Job(id=job, state="RUNNING") for job, alive in running.items() if alive}, None


class _Surveyor:
    def __init__(self, folder: Folder, plan: Plan, jobs: dict[str, Job], build: str | None, *, answered: bool) -> None:
        self._folder, self._plan, self._jobs, self._answered = folder, plan, jobs, answered
        self._build = build
        self.build_failure = _build_failure(folder, plan)
        self.cancelled: tuple[str, ...] = ()
        with suppress(DamagedRecordError):
            self.cancelled = read_record(folder.cancellation, tuple[str, ...]) or ()
        self._cancelled = set(self.cancelled)

    def settle(self, results: CellResults, job_id: str | None) -> tuple[CellResults, CellStatus]:
        job = self._jobs.get(job_id or "")
        if _is_open(results, job_id) and self._answered and not (job and job.active):
            # Read it again: its driver may have finished between the first reading and Slurm's answer.
            results = self._close(read_cell(self._folder, results.cell), job_id, job)
        cell, record = results.cell, results.record
        status = CellStatus(
            cell=cell.name,
            nodes=cell.nodes,
            state="unknown",
            job=job_id,
            pairs=complete_pairs(self._plan, results.runs),
            max_pairs=cell.max_pairs,
        )
        if job and job.active and _is_open(results, job_id):
            return results, self._under_way(status, results, job)
        if record and record.state != "running" and (self._answered or _last_job(record) == job_id):
            return results, replace(status, state=record.state, cause=record.cause, detail=record.detail)
        return results, status

    def _under_way(self, status: CellStatus, results: CellResults, job: Job) -> CellStatus:
        record = results.record
        if job.state.startswith(("PENDING", "REQUEUE")):
            building = self._build in self._jobs and self._jobs[self._build].active
            why = f"waiting for build job {self._build}" if building else job.reason
            return replace(status, state="pending", detail=f"requeued; {why}" if job.restarts else why)
        activity = None
        if record and record.state == "running" and _last_job(record) == job.id:
            with suppress(DamagedRecordError):
                activity = read_record(self._folder.cell(results.cell.index, results.cell.name).progress, Activity)
        detail = "" if job.state == "RUNNING" else job.state.lower()
        return replace(status, state="running", detail=detail, activity=activity, seconds_left=job.seconds_left)

    def _close(self, results: CellResults, job_id: str | None, job: Job | None) -> CellResults:
        """The cell's job is gone. Say why, if its driver could not."""
        record = results.record or CellRecord(state="running")
        started = job_id is not None and _last_job(record) == job_id
        if started and record.state != "running" and job_id not in self._cancelled:
            return results
        if started and record.state in ("done", "failed"):
            return results
        cause, detail = self._why_gone(job_id, job, started=started)
        record = replace(record, state="failed" if cause == "unknown" else "interrupted", cause=cause, detail=detail)
        return replace(results, record=record, runs=tuple(abandon(run, cause) for run in results.runs))

    def _why_gone(self, job_id: str | None, job: Job | None, *, started: bool) -> tuple[str, str]:
        if job_id is None:
            return "unknown", "it was never submitted"
        if job_id in self._cancelled:
            return "cancelled", ending.DETAILS["cancelled"]
        if self.build_failure and not started:
            return "unknown", "an arm could not be built"
        if job and job.reason.startswith("Dependency") and self._build:
            return "unknown", f"the build job did not succeed: see {job_log(self._folder.slurm, self._build)}"
        log = job_log(self._folder.slurm, job_id)
        said = ending.last_allocation(log)
        if cause := ending.cause_in_state(job) or ending.cause_in_messages(said):
            return cause, ending.DETAILS[cause]
        if started:
            return "unknown", f"its driver died: see {log}"
        if local.is_local(job_id):  # All its cells share one log, whose last line may be another's.
            return "unknown", f"the sweep ended before this cell's driver started: see {log}"
        if not log.exists():
            return (
                "unknown",
                f"its job ended with no log: it never started, or the nodes cannot write {self._folder.path}",
            )
        return "unknown", f"its job ended before its driver started: {said.strip().rpartition(chr(10))[2]} (see {log})"


def _build_failure(folder: Folder, plan: Plan) -> str | None:
    for index, arm in enumerate(plan.arms):
        with suppress(OSError):
            said = folder.build_failure(index).read_text(errors="replace").strip()
            return f"{arm.name} could not be built: {said}\nThe whole log is {folder.build_log(index)}"
    return None


_UNANSWERED_SECONDS = 3600.0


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
        if state.unanswered and (now - answered > _UNANSWERED_SECONDS or not state.can_ask):
            raise CheckError(state.unanswered)
        if timeout is not None and now - began >= timeout:
            raise TimeoutError(f"{path} has not finished after {timeout:g} s. Its jobs go on.")
        # The controller serves everyone, so the longer a sweep takes, the less often it is asked.
        pause = 0.25 if state.is_local else min(0.5 + (now - began) / 30, 10)
        time.sleep(pause if timeout is None else min(pause, began + timeout - now))
