"""Read the logs that a run's agents wrote."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from rcclab.cell.faults import Logs, Survived
from rcclab.cell.supervisor import AgentReports
from rcclab.protocol import Assignment
from rcclab.rank.evidence import log_tail
from rcclab_analysis.diagnosis import Diagnosis, diagnose
from rcclab_analysis.logs.lines import excerpt
from rcclab_analysis.logs.reading import RunReading, read_run
from rcclab_analysis.results.layout import RunFolder
from rcclab_analysis.wording import printable

LATE_FILE_SECONDS = 90.0
"""NFS remembers for up to a minute, by default, that a file was missing or short."""
_NEVER_CAUGHT = ("gpu-fault", "wrong-values", "unknown")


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

    reading = read_run(
        paths, step_pattern=pattern, markers=assignment.success_markers, one_run=True, planned=reports.steps
    )
    return Logs(
        reading, diagnosis, cache(partial(_survived, paths, pattern, reading, reports)), partial(_last_lines, files)
    )


def _survived(paths: list[Path], pattern: str | None, reading: RunReading, reports: AgentReports) -> Survived:
    """Only steps show what a run got past, so in a log without any, an error that can be caught proves nothing."""
    stepped = [path for path, read in zip(paths, reading.ranks, strict=True) if read.steps or read.transfers]
    silent = [path for path in paths if path not in stepped]
    if not reports.stopped_by_us and stepped and (found := diagnose(stepped, failed=True, step_pattern=pattern)).fatal:
        return Survived(found, "after")
    restarted = reading.restarts or any(rank.relaunched for rank in reports.ranks)
    if restarted and (found := diagnose(stepped, step_pattern=pattern, earlier_attempts=True)).fatal:
        return Survived(found, "before a restart")
    if not reports.stopped_by_us and silent and (found := diagnose(silent, failed=True, step_pattern=pattern)).fatal:
        return Survived(found, "after" if found.cause in _NEVER_CAUGHT else "at some time")
    return Survived(Diagnosis(), None)


def _size(log: Path) -> int:
    with suppress(OSError), log.open("rb") as file:  # Opening makes NFS ask its server, where `stat` may not.
        return os.fstat(file.fileno()).st_size
    return 0


def _last_lines(files: RunFolder, rank: int) -> tuple[str, ...]:
    """Return the end of a log, as evidence for a failure that no known message explains."""
    text = log_tail(files.log(rank)) if files.log(rank).exists() else ""
    return tuple(printable(excerpt(line)) for line in [line for line in text.splitlines() if line.strip()][-3:])
