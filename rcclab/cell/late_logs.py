"""Wait for a shared file system to show the driver the logs that the agents wrote."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from rcclab.protocol import LogClosed
from rcclab_analysis.results.layout import RunFolder

LATE_FILE_SECONDS = 90.0
"""NFS remembers for up to a minute, by default, that a file was missing or short."""


def late_logs(files: RunFolder, closed: Sequence[LogClosed], wait: Callable[[float], bool]) -> list[int]:
    """Wait until each rank's log shows all that its agent wrote. Return the ranks whose log never did."""
    deadline = time.monotonic() + LATE_FILE_SECONDS
    while late := [log.rank for log in closed if _size(files.log(log.rank)) < log.size]:
        if time.monotonic() > deadline or wait(0.5):
            break
    return late


def _size(log: Path) -> int:
    with suppress(OSError), log.open("rb") as file:  # Opening makes NFS ask its server, where `stat` may not.
        return os.fstat(file.fileno()).st_size
    return 0
