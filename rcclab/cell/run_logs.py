"""Read the logs that a run's agents wrote."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from rcclab.cell.faults import Logs
from rcclab.cell.supervisor import AgentReports
from rcclab.protocol import Assignment
from rcclab.rank.evidence import log_tail
from rcclab_analysis.diagnosis import Diagnosis, diagnose
from rcclab_analysis.logs.lines import excerpt
from rcclab_analysis.logs.reading import read_run
from rcclab_analysis.results.layout import RunFolder
from rcclab_analysis.wording import printable

LATE_FILE_SECONDS = 90.0
"""NFS remembers for up to a minute, by default, that a file was missing or short."""


def late_logs(files: RunFolder, sizes: Mapping[int, int], wait: Callable[[float], bool]) -> list[int]:
    """Wait until each rank's log shows all that its agent wrote. Return the ranks whose log never did."""
    deadline = time.monotonic() + LATE_FILE_SECONDS
    while late := [rank for rank, size in sizes.items() if _size(files.log(rank)) < size]:
        if time.monotonic() > deadline or wait(0.5):
            break
    return late


def read_logs(files: RunFolder, assignment: Assignment, reports: AgentReports) -> Logs:
    paths = [files.log(rank) for rank in range(assignment.nodes)]
    for path in paths:
        if not path.exists():
            path.touch()
    pattern = assignment.step_pattern
    diagnosis = cache(lambda failed: diagnose(paths, failed=failed, step_pattern=pattern))

    def survived() -> Diagnosis:
        found = diagnosis(True)
        return found if found.evidence and found.cause != "no-gpu" and not reports.stopped_by_us else Diagnosis()

    reading = read_run(
        paths, step_pattern=pattern, markers=assignment.success_markers, one_run=True, planned=reports.steps
    )
    return Logs(reading, diagnosis, survived, partial(_last_lines, files))


def _size(log: Path) -> int:
    with suppress(OSError), log.open("rb") as file:  # Opening makes NFS ask its server, where `stat` may not.
        return os.fstat(file.fileno()).st_size
    return 0


def _last_lines(files: RunFolder, rank: int) -> tuple[str, ...]:
    """Return the end of a log, as evidence for a failure that no known message explains."""
    text = log_tail(files.log(rank)) if files.log(rank).exists() else ""
    return tuple(printable(excerpt(line)) for line in [line for line in text.splitlines() if line.strip()][-3:])
