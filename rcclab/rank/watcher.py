"""Look at a workload's processes: at its first steps, when its step numbers fall back, and while it is quiet."""

import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rcclab.host import logins, secrets
from rcclab.host.commands import for_exec
from rcclab.host.processes import trainers
from rcclab.probe.install import PROBE_FOLDER
from rcclab.probe.report import ProcessReport, RankReport
from rcclab.protocol import Assignment, Event, Progress, Relaunched, Sample, Stuck, Unstuck
from rcclab.rank.outside import Outside
from rcclab.rank.probes import Probes
from rcclab.rank.sampling import Sampler
from rcclab.rank.setting_names import NameSearch
from rcclab.rank.workload import WorkloadProcess

_FRESH_AFTER = 3
"""Of the steps that arrive after a look, the first two may have been printed before it, and waited in the pipe."""
_MOST_LOOKS = 4
_MOST_REPORTS = 256
_UNSURE = "no probe made the steps, and from outside it is not certain which process did"
_HIDDEN = "A script that replaces PYTHONPATH hides rcclab's probe from a Python trainer: keep $PYTHONPATH in it"


class Watcher:
    def __init__(
        self,
        rank: int,
        assignment: Assignment,
        workload: WorkloadProcess,
        probes: Probes,
        log: Path,
        variables: dict[str, str],
        send: Callable[[Event], None],
    ) -> None:
        """`variables` are the run's own on this rank."""
        self._rank, self._assignment, self._workload, self._send = rank, assignment, workload, send
        self.probes, self._variables = probes, variables
        everyone = partial(workload.processes, zombies=True)
        self._outside = Outside(assignment, everyone, workload.reader, log, int(variables["MASTER_PORT"]))
        self._names = NameSearch(assignment, workload.reader)
        self._sampler = Sampler(rank, workload.reader)
        self._wake = threading.Event()
        self._busy = threading.Lock()
        self._training = self._peer_stepped = self._ended = self._has_trainer = False
        self._waits = self._looks = self._relaunches = 0
        self._arrived, self._look_due = 0, 1
        """How often this rank has made progress, and at which count the next look from outside is due."""
        self._falls = self._falls_handled = 0
        self._largest: set[int] = set()
        self._began = time.monotonic()
        threading.Thread(target=self._watch, daemon=True).start()

    def notice(self, event: Event) -> None:
        """Take note of an event that the workload's output gave."""
        if isinstance(event, Progress):
            self._waits, self._training = 0, True
            if not (event.marker and event.count.made):  # After the steps, it may be a wrapper's.
                self._arrived, self._falls = self._arrived + 1, event.count.falls
            self._wake.set()
        elif isinstance(event, Stuck):
            self._waits += 1
        elif isinstance(event, Unstuck):
            self._waits = max(self._waits - 1, 0)  # A rank that prints no steps must not be sampled through them all.

    def training_began(self) -> None:
        """Some rank has made a step."""
        self._training = self._peer_stepped = True
        self._wake.set()

    def sample(self) -> Sample:
        return self._sampler.sample(self._workload.processes())

    def stop(self) -> None:
        """Make the look that is due, if any. Call it before the workload is killed."""
        self._ended = True
        if self._busy.acquire(timeout=10):
            self._look()

    def finish(self) -> RankReport:
        from_outside, logged = self._outside.finish()
        looked_at = [report for report in self.probes.reports() if report.env is not None]
        kept = sorted(looked_at, key=lambda report: report.role is not None)[-_MOST_REPORTS:]
        return RankReport(
            processes=tuple(map(self._storable, (*kept, *from_outside))),
            logged=logged,
            variables=self._variables,
            setting_names=self._names.finish(),
            doubt=f"{_UNSURE}. {_HIDDEN}" if self._assignment.probe else _UNSURE,
        )

    def _watch(self) -> None:
        while not self._ended:
            # Reading all of /proc is not free, so a long start-up is sampled seldom.
            self._wake.wait(0.5 if self._training else min(max(time.monotonic() - self._began, 0.5), 2))
            self._wake.clear()
            with self._busy:
                if not self._ended:
                    self._look()

    def _look(self) -> None:
        if (falls := self._falls) > self._falls_handled:
            self._falls_handled = falls
            self._follow_fall()
        if self._arrived >= self._look_due and not self._has_trainer:
            self._look_for_trainer()
        if self._peer_stepped:
            self._peer_stepped = False
            self.probes.ask("look", seconds=0)
            if not self._arrived:
                self._outside.look_at_all(self.probes.on_host(self._workload.processes()))
        if self._training and self._names.is_due:
            scripts = {file for report in self.probes.reports() for file in report.files}
            self._names.look(self._workload.processes(), scripts)
        if not self._training or self._waits:
            self._send(self.sample())

    def _look_for_trainer(self) -> None:
        reports = self.probes.reports()
        if any(report.makes_steps and report.ended is None for report in reports):
            self._has_trainer = True
            return
        self._outside.look_for_printers()
        self._largest = {stat.id for stat in trainers(self._workload.processes())} or self._largest
        self._looks, self._look_due = self._looks + 1, self._arrived + _FRESH_AFTER
        self._has_trainer = self._outside.has_library or self._looks >= _MOST_LOOKS

    def _follow_fall(self) -> None:
        """The step numbers have fallen back: for a new epoch, or because a new process makes the steps."""
        if probed := [report for report in self.probes.reports() if report.makes_steps]:
            relaunches = min(_generations(probed) - 1, self._falls_handled)
        else:
            now = {stat.id for stat in trainers(self._workload.processes())}
            relaunches = self._relaunches + bool(now and self._largest and not now & self._largest)
            self._largest = now or self._largest
        for _ in range(self._relaunches, relaunches):
            self._send(Relaunched(self._rank))
            self._outside.start_over()
            self._relaunches, self._has_trainer, self._looks = relaunches, False, 0

    def _storable(self, report: ProcessReport) -> ProcessReport:
        def typed(env: dict[str, str | None]) -> dict[str, str | None]:
            return {name: value and self._as_typed(name, value) for name, value in env.items()}

        return replace(report, env=typed(report.env or {}), started_with=typed(report.started_with))

    def _as_typed(self, name: str, value: str) -> str | None:
        """Undo what the start did to the sweep's own text, and keep any other secret out of the record."""
        program = self._assignment.program
        if typed := (program.prepend | program.append | program.env).get(name):
            value = value.replace(for_exec(logins.reveal(typed)), typed)
        if name == "PYTHONPATH":
            value = ":".join(part for part in value.split(":") if not part.endswith(PROBE_FOLDER))
        return secrets.storable(value) or None


def _generations(reports: list[ProcessReport]) -> int:
    """Count how often training began in processes that were started after it had last begun."""
    count, began = 0, float("-inf")
    for report in reports:
        if report.born > began:
            count, began = count + 1, report.first_step or report.born
    return count
