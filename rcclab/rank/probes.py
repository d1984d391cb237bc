"""The agent's side of the probes on its node: read their reports and steps, and ask them questions."""

import itertools
import json
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from rcclab.host.kernel_files import read_bytes
from rcclab.host.processes import RunInside, Stat, pid_inside
from rcclab.probe.install import STACKS_SIGNAL, install_probe
from rcclab.probe.report import ProcessReport
from rcclab.protocol import Assignment
from rcclab.rank.mapped import library_pattern
from rcclab_analysis.logs.formats.probe import step_line

_POLL_SECONDS = 0.02
_EXEC_SECONDS = 30.0
"""On a crowded node, it can take many seconds to start a command in a container."""
_DUMP_SECONDS = 0.1
"""A dump of stacks has no last line, so it is whole once it has not grown for this long."""


class Probes:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._numbers = itertools.count()
        self._read_up_to = 0
        self._timed: str | None = None
        """The process whose steps are the rank's. The workers of a node keep pace, so one speaks for all."""

    @classmethod
    def install(cls, scratch: Path, assignment: Assignment) -> "Probes":
        if not assignment.needs_probe:
            return cls(Path(os.devnull))
        profile = assignment.program.profile
        folder = install_probe(
            scratch,
            reports=assignment.probe,
            trace=profile if profile and profile.hook else None,
            libraries=library_pattern(assignment),
            watched=assignment.watched,
            step_pattern=assignment.step_pattern,
            markers=assignment.success_markers,
        )
        return cls(folder)

    def reports(self) -> list[ProcessReport]:
        """Return the report of every process that has run the probe, the oldest first."""
        found = filter(None, (self._report(path.stem) for path in self._folder.glob("*.json")))
        return sorted(found, key=lambda report: report.born)

    def living(self) -> list[ProcessReport]:
        return [report for report in self.reports() if self._tell(report.name, b"")]

    def ask(self, question: str, argument: object = None, *, seconds: float) -> dict[str, Any]:
        """Put a question of `inside/process.py` to every living process, and return the answers by its `name`.

        A process gives none if it fails to answer, is stopped, or holds the GIL for all of `seconds`.
        """
        number, deadline = next(self._numbers), time.monotonic() + seconds
        line = json.dumps([number, question, argument]).encode() + b"\n"
        awaited = {path.stem for path in self._folder.glob("*.ask") if self._tell(path.stem, line)}
        files = {name: self._folder / f"{name}.{number}.answer" for name in awaited}
        while awaited and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            awaited = {name for name in awaited if not files[name].exists() and self._tell(name, b"")}
        answers = {name: json.loads(file.read_bytes()) for name, file in files.items() if file.exists()}
        return {name: answer["value"] for name, answer in answers.items() if "value" in answer}

    def on_host(self, processes: Sequence[Stat]) -> dict[int, ProcessReport]:
        """Return the report of each of the workload's processes that runs the probe, by its id on the host."""
        living = {report.pid: report for report in self.living()}
        return {stat.id: report for stat in processes if (report := living.get(pid_inside(stat.id)))}

    def stacks(self, processes: Sequence[Stat], run_inside: RunInside, *, seconds: float) -> dict[int, str]:
        """Return `faulthandler`'s dump of each probed process, by its id on the host. It needs no GIL."""
        # The signal would kill a process that does not catch it, as one that is exiting no longer does.
        probed = {pid: report for pid, report in self.on_host(processes).items() if _catches_signal(pid)}
        files = {pid: self._folder / f"{report.name}.stacks" for pid, report in probed.items()}
        starts = {pid: file.stat().st_size for pid, file in files.items()}
        if refused := [str(report.pid) for pid, report in probed.items() if not _signal(pid)]:
            run_inside(["sh", "-c", f'kill -{STACKS_SIGNAL} "$@"', "sh", *refused], _EXEC_SECONDS)
        deadline = time.monotonic() + seconds
        dumps: dict[int, bytes] = {}
        while files:
            time.sleep(_DUMP_SECONDS)
            earlier, dumps = dumps, {pid: file.read_bytes()[starts[pid] :] for pid, file in files.items()}
            if (dumps == earlier and all(dumps.values())) or time.monotonic() > deadline:
                break
        return {pid: dump.decode(errors="replace") for pid, dump in dumps.items() if dump}

    def new_step_lines(self) -> list[str]:
        """Return a line for the rank's log for each step that an optimizer has made since the last call."""
        try:
            with (self._folder / "steps").open("rb") as file:
                file.seek(self._read_up_to)
                text = file.read()
        except OSError:
            return []
        text = text[: text.rfind(b"\n") + 1]
        self._read_up_to += len(text)
        return [
            step_line(int(number), None if seconds == "-" else float(seconds))
            for name, number, seconds in re.findall(r"(?m)^(\S+) (\d+) (-|\d+\.\d+)$", text.decode(errors="replace"))
            if name == self._timed or (number == "1" and self._takes_over(name))
        ]

    def _takes_over(self, name: str) -> bool:
        """A process takes the place of one that has ended, unless the two were workers of one run."""
        if self._timed:
            old, new = self._report(self._timed), self._report(name)
            if self._tell(self._timed, b"") or not (old and new and new.born > (old.first_step or 0)):
                return False
        self._timed = name
        return True

    def _report(self, name: str) -> ProcessReport | None:
        with suppress(OSError, ValueError):  # A path may hold bytes that are not text, which msgspec would refuse.
            text = json.dumps(json.loads((self._folder / f"{name}.json").read_bytes()), ensure_ascii=False)
            return msgspec.json.decode(text.encode(errors="replace"), type=ProcessReport)
        return None

    def _tell(self, name: str, line: bytes) -> bool:
        """Write to a process's pipe, and return whether the process is alive."""
        try:
            pipe = os.open(self._folder / f"{name}.ask", os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return False
        with suppress(OSError):
            os.write(pipe, line)
        os.close(pipe)
        return True


def _catches_signal(pid: int) -> bool:
    caught = re.search(rb"(?m)^SigCgt:\s*(\w+)", read_bytes(f"/proc/{pid}/status"))
    return bool(caught and int(caught[1], 16) >> (STACKS_SIGNAL - 1) & 1)


def _signal(pid: int) -> bool:
    """Return False if the process is another user's, as in a container that runs as root."""
    try:
        os.kill(pid, STACKS_SIGNAL)
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True
