"""Stop the cells that have not started, after a failure that each of them would repeat."""

from collections.abc import Sequence
from contextlib import suppress

from rcclab.scheduler.backends import by_backend
from rcclab_analysis.errors import RcclabError
from rcclab_analysis.results.endings import Stop, last_job
from rcclab_analysis.results.files import read_record, write_record
from rcclab_analysis.results.jobs import latest_jobs
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import Cell, Plan
from rcclab_analysis.results.records import CellRecord


def stop_cells(folder: Folder, plan: Plan, cells: Sequence[Cell], cause: str, detail: str) -> None:
    """Mark each cell as stopped, and take its job out of the queue. A job that starts all the same ends at once.

    It never raises: at worst, a cell finds the failure by itself.
    """
    waiting = []
    with suppress(OSError, RcclabError):
        submitted = latest_jobs(folder).cells
        for cell in cells:
            files, job = folder.cell(cell.index, cell.name), submitted.get(cell.index)
            if job is None or last_job(read_record(files.record, CellRecord)) != job:
                write_record(files.stopped, Stop(cause, detail))
                waiting += [job] if job else []
        for backend, jobs in by_backend(waiting).items():
            backend.withdraw(jobs, plan)
