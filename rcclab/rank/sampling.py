"""Tell a quiet workload's states apart: working, idle, stopped, or out of file descriptors."""

import time
from collections.abc import Sequence

from rcclab.protocol import Sample
from rcclab.rank.processes import ProcessReader, Stat, file_limit, read_stats, trainers


class Sampler:
    def __init__(self, rank: int, reader: ProcessReader) -> None:
        self._rank, self._reader = rank, reader
        self._cpu: dict[int, float] = {}
        self._taken = 0.0

    def sample(self, processes: Sequence[Stat]) -> Sample:
        """Describe the time since the last sample."""
        now = time.monotonic()
        used = sum(process.cpu_seconds - self._cpu.get(process.id, process.cpu_seconds) for process in processes)
        cores = used / max(now - self._taken, 0.01)
        self._cpu, self._taken = {process.id: process.cpu_seconds for process in processes}, now
        open_files, limit = self._fullest(trainers(processes))
        return Sample(
            self._rank,
            # On a crowded node a thread that never sleeps gets far less than a whole core.
            busy=cores > 0.7 or (cores > 0.08 and any(_has_running_thread(process) for process in processes)),
            stopped=any(process.state == "T" for process in processes),
            open_files=open_files,
            file_limit=limit,
        )

    def _fullest(self, processes: Sequence[Stat]) -> tuple[int | None, int | None]:
        counts = [(self._reader.open_files(process.id), file_limit(process.id)) for process in processes]
        known = [(count, limit) for count, limit in counts if count is not None and limit]
        return max(known, key=lambda entry: entry[0] / entry[1]) if known else (None, None)


def _has_running_thread(process: Stat) -> bool:
    return any(thread.state == "R" for thread in read_stats(f"/proc/{process.id}/task"))
