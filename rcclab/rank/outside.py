"""Read from /proc what a probe would have reported, for a program such as rccl-tests that cannot run one."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from rcclab.host.processes import ProcessReader, Stat, pid_inside
from rcclab.probe.report import MappedLibrary, ProcessReport
from rcclab.proof.printers import FILTERS, WatchedProcess, printers
from rcclab.protocol import Assignment
from rcclab.rank.mapped import MappedFiles
from rcclab.rank.snapshot import program_of, snapshot
from rcclab_analysis.logs.facts import Facts, Transport
from rcclab_analysis.logs.scan import Scan
from rcclab_analysis.results.records import Library

_MOST_PROCESSES = 32
_MOST_LOG_MEGABYTES = 32


class Outside:
    def __init__(
        self, assignment: Assignment, processes: Callable[[], list[Stat]], reader: ProcessReader, log: Path, port: int
    ) -> None:
        """`processes` lists those of the workload, zombies too. `port` is the coordinator's."""
        self._processes, self._reader, self._log, self._port = processes, reader, log, None if assignment.mpi else port
        self._watched, self._files = assignment.watched, MappedFiles(assignment, reader)
        self._logged: dict[str, None] = {}
        self._before: list[WatchedProcess] | None = None
        self._printers: list[ProcessReport] = []
        self._others: list[ProcessReport] = []

    @property
    def has_library(self) -> bool:
        return any(report.libraries for report in self._printers)

    def look_for_printers(self) -> None:
        """Call it when this rank has printed a step since the last call."""
        now = snapshot(self._processes, self._reader, self._port)
        found, self._before = printers(now, self._before), now
        programs = {one.program for one in found}
        if read := self._read([one.id for one in now if one.program in programs]):
            self._printers = [replace(report, role="printer") for report in read]

    def look_at_all(self, probed: Collection[int]) -> None:
        """Read every process that may be the peer of another rank's trainer, since this rank may print no step."""
        largest = sorted(self._processes(), key=lambda stat: -stat.resident_pages)
        read = self._read([stat.id for stat in largest if stat.name not in FILTERS and stat.id not in probed])
        # One with no library may only just have started.
        self._others = [replace(report, libraries=report.libraries or None) for report in read]

    def start_over(self) -> None:
        """Forget the trainer, since another process makes the steps now."""
        self._printers, self._others, self._before = [], [], []

    def finish(self) -> tuple[list[ProcessReport], dict[str, Library]]:
        """Return the processes, and the file behind each path in the library's banner."""

        def hashed(report: ProcessReport) -> ProcessReport:
            found = (self._files.library(one.path) for one in report.libraries or ())
            return replace(report, libraries=report.libraries and tuple(found))

        reports = [hashed(report) for report in self._printers or self._others]
        return reports, {path: self._files.library(path).library for path in self._logged}

    def _read(self, pids: list[int]) -> list[ProcessReport]:
        if pids:
            self._hold_logged(pids[0])
        return list(filter(None, map(self._report, pids[:_MOST_PROCESSES])))

    def _report(self, pid: int) -> ProcessReport | None:
        program, inside, env = program_of(pid), pid_inside(pid), self._environment(pid)
        paths = self._files.mapped_by(pid)  # The maps last: they show that the process still lived.
        if paths is None or program != program_of(pid):
            return None
        libraries = tuple(MappedLibrary(path=path) for path in paths)
        return ProcessReport(pid=inside, program=program, env=env, libraries=libraries)

    def _environment(self, pid: int) -> dict[str, str | None]:
        """Return the watched variables as the process started, or none if they cannot be read."""
        block = self._reader.read(pid, "environ") if self._watched else None
        if not block or b"\0\0" in block or b"=" not in block:  # One that sets its title writes over the block.
            return {}
        found = {name: value for name, _, value in (os.fsdecode(entry).partition("=") for entry in block.split(b"\0"))}
        return {name: found.get(name) for name in self._watched}

    def _hold_logged(self, pid: int) -> None:
        """The banner's path is one inside the container, so it has to be opened while that exists."""
        facts = Facts(Transport())
        scan = Scan(facts.topics())
        with suppress(OSError), self._log.open("rb") as log:
            for chunk in islice(iter(partial(log.read, 1 << 20), b""), _MOST_LOG_MEGABYTES):
                scan.feed(chunk)
        if path := facts.result().library_path:
            self._logged[path] = None
            self._files.hold_named(pid, path)
