"""Record a submitted night. The foreground command, the gate job and `--collect` all use this."""

import time
from datetime import datetime
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rcclab.control.status import Survey
from rcclab.launch import read_launch
from rcclab.nightly.points import night_points, with_trends
from rcclab.nightly.summary import write_ci_files
from rcclab.scheduler import sbatch
from rcclab.scheduler.arrays import job_name
from rcclab.version import __version__
from rcclab_analysis import wording
from rcclab_analysis.history.records import HistoryFolder, Night, append_night, read_nights
from rcclab_analysis.report.build import Report, build_report
from rcclab_analysis.results.build_failures import read_build_failure
from rcclab_analysis.results.files import DamagedRecordError, read_record, write_record
from rcclab_analysis.results.jobs import latest_jobs, record_cancellation
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.reading import CellResults
from rcclab_analysis.results.records import CellRecord
from rcclab_analysis.verdict import gate
from rcclab_analysis.wording import duration

_BUILD_LOG_LINES = 12


class OpenNight(Struct, frozen=True, kw_only=True):
    """`open.json`: a night that has started, and whose outcome has not been reported yet."""

    id: str
    started: datetime
    deadline_seconds: float
    gate_job: str | None = None
    notes: tuple[str, ...] = ()


def open_file(history: HistoryFolder) -> Path:
    return history.path / "open.json"


def read_open(history: HistoryFolder) -> OpenNight | None:
    try:
        return read_record(open_file(history), OpenNight)
    except DamagedRecordError as error:
        raise DamagedRecordError(f"{error}. Delete it, once `squeue --me` shows no job of this sweep.") from None


def add_note(history: HistoryFolder, note: str) -> None:
    if (night := read_open(history)) and note not in night.notes:
        write_record(open_file(history), replace(night, notes=(*night.notes, note)))


def enforce_deadline(history: HistoryFolder, night: OpenNight, state: Survey) -> bool:
    """Cancel the cells that are still pending at the deadline, and say whether there were any. Running ones go on."""
    pending = [cell for cell in state.cells if cell.state == "pending" and cell.job]
    if not pending or time.time() < night.started.timestamp() + night.deadline_seconds:
        return False
    folder = Folder(history.results(night.id))
    build = latest_jobs(folder).build
    jobs = [job for job in state.active_jobs if job == build or any(cell.job == job for cell in pending)]
    cells = wording.some([f"{cell.cell} ({cell.detail})" if cell.detail else cell.cell for cell in pending])
    add_note(history, f"Cancelled at the deadline of {duration(night.deadline_seconds)}, still pending: {cells}.")
    record_cancellation(folder, jobs)
    sbatch.cancel_jobs(jobs, job_name(state.recorded.plan))
    return True


def record(history: HistoryFolder, night: OpenNight, state: Survey) -> Night:
    """Gate the sweep and append it to the history. The caller holds the lock."""
    earlier, damaged = read_nights(history)
    if done := next((one for one in earlier if one.id == night.id), None):
        return done
    results, plan = history.results(night.id), state.recorded.plan
    result, report = gated(results, state, night.started)
    notes = (*(read_open(history) or night).notes, *_new_damage(damaged, earlier), *result.notes)
    rerun = () if read_build_failure(Folder(results), plan) else plan.rerun  # Bisect needs a bad commit that builds.
    result = with_trends(replace(result, notes=notes), earlier, rerun)
    write_ci_files([results, history.path], result, report)  # At the top, a CI system has one path to read.
    if history.record(night.id).exists():  # It is damaged, or it would have been found above.
        history.record(night.id).rename(history.record(night.id).with_suffix(".damaged"))
    append_night(history, result)
    return result


def gated(path: Path, state: Survey, started: datetime) -> tuple[Night, Report]:
    """Return the gate's outcome for a sweep that has ended, and its report. It needs no history."""
    folder, plan = Folder(path), state.recorded.plan
    fault = read_build_failure(folder, plan)
    recorded = replace(state.recorded, cells=tuple(map(_closed, state.recorded.cells)))
    report = build_report(recorded)
    points = tuple(night_points(report, read_launch(folder)))
    notes = list(recorded.warnings)
    if fault:
        first, *log = fault.message.splitlines() or [""]
        notes.append("\n".join([f"{plan.arms[fault.arm].name}: {first}", *log[-_BUILD_LOG_LINES:]]))
    night = Night(
        id=path.name,
        started=started,
        sweep=plan.name,
        label=plan.label,
        rcclab_version=__version__,
        exit_code=gate.exit_code(point.outcome for point in points),
        points=points,
        notes=tuple(notes),
    )
    return night, report


def _closed(results: CellResults) -> CellResults:
    """Give an ending to a cell whose job is stuck."""
    record = results.record or CellRecord(state="running")
    if record.state == "running":
        record = replace(record, state="interrupted", detail="its job was not seen to end")
    return replace(results, record=record)


def _new_damage(warnings: list[str], earlier: list[Night]) -> list[str]:
    """One mail for a damaged record is enough. `rcclab history` keeps saying it."""
    return [warning for warning in warnings if not any(warning in night.notes for night in earlier)]
