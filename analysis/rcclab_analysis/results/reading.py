"""Read a results folder, finished or not. A damaged record is left out, with a warning."""

from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from rcclab_analysis.errors import InputError
from rcclab_analysis.results import migration
from rcclab_analysis.results.endings import Endings, Reason, is_open
from rcclab_analysis.results.files import DamagedRecordError, listed, read_record
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import Cell, Plan
from rcclab_analysis.results.records import Build, CellRecord, Run

T = TypeVar("T")

_UNSEEN = "the records of some of its runs are missing, or not yet visible on this machine"


class CellResults(Struct, frozen=True, kw_only=True):
    """All that is on record for one cell."""

    cell: Cell
    record: CellRecord | None = None
    """None until its driver starts."""
    runs: tuple[Run, ...] = ()
    warnings: tuple[str, ...] = ()
    unseen_runs: int = 0
    """How many runs its driver recorded that cannot be seen from here. Such a cell never reads as `done`."""

    @property
    def failed(self) -> bool:
        return self.record is not None and self.record.state == "failed"


class Recorded(Struct, frozen=True, kw_only=True):
    """All that is on record for one sweep."""

    path: Path | None = None
    plan: Plan
    cells: tuple[CellResults, ...]
    builds: dict[str, Build] = {}
    """By arm name."""
    warnings: tuple[str, ...] = ()


def read_plan(folder: Folder) -> Plan:
    """Return the folder's plan, or say why it has none that this version can read."""
    plan = migration.stored_plan(folder)
    if plan is None:
        fault = "has no plan.json" if folder.path.exists() else "does not exist"
        raise InputError(f"{folder.path} {fault}. Name the results folder that `rcclab submit` printed.")
    return plan


def read_cell(folder: Folder, cell: Cell) -> CellResults:
    """Return one cell's records, with its runs in the order run."""
    files = folder.cell(cell.index, cell.name)
    warnings: list[str] = []
    # The cell's record first: if it says that the driver has ended, every run was on record by then.
    record = _read_or_warn(files.record, CellRecord, warnings) if files.record.name in listed(files.path) else None
    runs: list[Run] = []
    damaged = set()
    for number, run_files in files.runs().items():
        try:
            if run := read_record(run_files.record, Run):
                runs.append(migration.current_run(run))
        except DamagedRecordError as error:
            damaged.add(number)
            warnings.append(_left_out(error))
    # One driver runs a cell at a time, so an open run of an earlier allocation has lost its job.
    current = record.allocations[-1].id if record and record.allocations else None
    runs = [abandon(run, "unknown") if current and run.allocation != current else run for run in runs]
    unseen = 0
    if record and record.last_run and record.state != "running":
        ended = {run.number for run in runs if run.status != "running"}
        # A gap among earlier allocations' runs is a folder that someone removed, and has been made up for since.
        first = 1 + max((run.number for run in runs if run.allocation != current), default=0)
        unseen = len(set(range(first, record.last_run + 1)) - ended - damaged)
        if unseen and record.state == "done":
            record = replace(record, state="interrupted", cause="unknown", detail=_UNSEEN)
    return CellResults(cell=cell, record=record, runs=tuple(runs), warnings=tuple(warnings), unseen_runs=unseen)


def read_folder(path: Path) -> Recorded:
    """Return all that a results folder holds. A cell whose job is known to have ended is closed, with the cause."""
    recorded = read_records(path)
    endings = Endings(Folder(path), recorded.plan)
    cells = []
    for results in recorded.cells:
        job = endings.job_of(results.cell, results.record)
        reason = endings.reason(results.cell, results.record, job) if job else None
        # Its driver may have written more since the first reading.
        cells.append(close(read_cell(Folder(path), results.cell), job, reason) if reason else results)
    return replace(recorded, cells=tuple(cells))


def read_records(path: Path) -> Recorded:
    """Return the records as their writers left them."""
    folder = Folder(path)
    plan = read_plan(folder)
    warnings: list[str] = []
    built = listed(folder.build(0).parent)
    builds = {
        arm.name: build
        for index, arm in enumerate(plan.arms)
        if folder.build(index).name in built and (build := _read_or_warn(folder.build(index), Build, warnings))
    }
    stored = (read_cell(folder, cell) for cell in plan.cells)
    cells = tuple(replace(one, record=one.record and migration.current_cell(one.record, plan)) for one in stored)
    return Recorded(path=path, plan=plan, cells=cells, builds=builds, warnings=tuple(warnings))


def close(results: CellResults, job: str | None, reason: Reason) -> CellResults:
    """Give an ending to a cell whose job is gone, unless its driver gave it one."""
    if not is_open(results.record, job):
        return results
    record = results.record or CellRecord(state="running")
    record = replace(
        record,
        state=reason.state,
        cause=reason.cause,
        detail=reason.detail,
        unbuilt_arm=reason.unbuilt_arm,
    )
    return replace(results, record=record, runs=tuple(abandon(run, reason.cause) for run in results.runs))


def abandon(run: Run, cause: str) -> Run:
    """Close a run whose job is gone. One that had ended stays as it is."""
    if run.status != "running":
        return run
    return replace(run, status="abandoned", cause=cause, detail="its job ended before the run did")


def _read_or_warn(path: Path, kind: type[T], warnings: list[str]) -> T | None:
    try:
        return read_record(path, kind)
    except DamagedRecordError as error:
        warnings.append(_left_out(error))
        return None


def _left_out(error: DamagedRecordError) -> str:
    return f"{error}, and was left out. `rcclab resume` runs what is missing."
