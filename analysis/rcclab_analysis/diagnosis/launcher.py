"""Which rank a launcher saw fail first. It may know of a rank whose own output was filtered out."""

import re

from rcclab_analysis.logs.lines import Line
from rcclab_analysis.logs.scan import Topic

_EXITS = re.compile(
    r"failed \(exitcode: -?\d+\) local_rank: (\d{1,6})"  # torchrun
    r"|srun: error: \S+ task (\d{1,6}): (?!Terminated)"
    r"|process rank (\d{1,6}) with PID|MPI_ABORT was invoked on rank (\d{1,6})"
)
_SUMMARY_RANK = re.compile(r"rank +: (\d{1,6}) \(local_rank")


class FirstExit:
    def __init__(self) -> None:
        self.rank: int | None = None
        self._in_root_cause = self._settled = False

    def topics(self) -> list[Topic]:
        literals = ("(exitcode: ", "srun: error", "with PID", "MPI_ABORT was", "first observed failure", "(local_rank")
        return [Topic(literals, self._take, repetitive=True)]

    def _take(self, line: Line) -> None:
        if "Root Cause (first observed failure)" in line.text:
            self._in_root_cause = not self._settled
        elif self._in_root_cause and (match := _SUMMARY_RANK.search(line.text)):
            # torchrun's summary has the global rank, and its earlier line only the one on its node.
            self.rank, self._in_root_cause, self._settled = int(match[1]), False, True
        elif self.rank is None and (match := _EXITS.search(line.text)):
            self.rank = int(match[match.lastindex or 0])
