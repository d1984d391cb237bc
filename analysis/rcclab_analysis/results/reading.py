"""Read a results folder, finished or not. A damaged record costs that record alone, and is reported."""

from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from rcclab_analysis.errors import InputError
from rcclab_analysis.results.files import DamagedRecordError, read_record
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import FORMAT, Cell, Plan
from rcclab_analysis.results.records import Build, CellRecord, Run

T = TypeVar("T")


class CellResults(Struct, frozen=True, kw_only=True):
    """All that is on record for one cell."""

    cell: Cell
    record: CellRecord | None = None
    """None until its driver starts."""
    runs: tuple[Run, ...] = ()
    warnings: tuple[str, ...] = ()


class Recorded(Struct, frozen=True, kw_only=True):
    """All that is on record for one sweep."""

    path: Path | None = None
    plan: Plan
    cells: tuple[CellResults, ...]
    builds: dict[str, Build] = {}
    """By arm name."""
    warnings: tuple[str, ...] = ()


class _Versioned(Struct):
    format: int


def read_plan(folder: Folder) -> Plan:
    """Return the folder's plan, or say why it has none that this version can read."""
    versioned = read_record(folder.plan, _Versioned)
    if versioned and versioned.format > FORMAT:
        raise InputError(
            f"{folder.path} has results format {versioned.format}, and this rcclab reads up to {FORMAT}. "
            "Upgrade rcclab to open it."
        )
    plan = read_record(folder.plan, Plan)
    if plan is None:
        fault = "has no plan.json" if folder.path.exists() else "does not exist"
        raise InputError(f"{folder.path} {fault}. Name the results folder that `rcclab submit` printed.")
    return plan


def read_cell(folder: Folder, cell: Cell) -> CellResults:
    """Return one cell's records, with its runs in the order run."""
    files = folder.cell(cell.index, cell.name)
    warnings: list[str] = []
    found = [_read_or_warn(run.record, Run, warnings) for run in files.runs().values()]
    record = _read_or_warn(files.record, CellRecord, warnings)
    runs = [run for run in found if run]
    # One driver runs a cell at a time, so an open run of an earlier allocation has lost its job.
    current = record.allocations[-1].id if record and record.allocations else None
    runs = [abandon(run, "unknown") if current and run.allocation != current else run for run in runs]
    return CellResults(cell=cell, record=record, runs=tuple(runs), warnings=tuple(warnings))


def read_folder(path: Path) -> Recorded:
    """Return all that the results folder at `path` holds."""
    folder = Folder(path)
    plan = read_plan(folder)
    warnings: list[str] = []
    builds = {
        arm.name: build
        for index, arm in enumerate(plan.arms)
        if (build := _read_or_warn(folder.build(index), Build, warnings))
    }
    cells = tuple(read_cell(folder, cell) for cell in plan.cells)
    return Recorded(path=path, plan=plan, cells=cells, builds=builds, warnings=tuple(warnings))


def abandon(run: Run, cause: str) -> Run:
    """Close a run whose job is gone. One that had ended stays as it is."""
    if run.status != "running":
        return run
    return replace(run, status="abandoned", cause=cause, detail="its job ended before the run did")


def _read_or_warn(path: Path, kind: type[T], warnings: list[str]) -> T | None:
    try:
        return read_record(path, kind)
    except DamagedRecordError as error:
        warnings.append(f"{error}, and was left out. `rcclab resume` runs what is missing.")
        return None
