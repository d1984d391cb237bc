"""Make one run of one arm, and record it."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rcclab.cell.interruption import Interruption
from rcclab.cell.journal import Activity, Journal
from rcclab.cell.judge import judge
from rcclab.cell.supervisor import AgentReports, Supervisor
from rcclab.cell.watchdog import Ending, Watchdog
from rcclab.proof.observations import RankObservation, RunObservations
from rcclab.protocol import Assignment, Probe, assignment_for
from rcclab.rank.evidence import log_tail
from rcclab.scheduler import ending
from rcclab.scheduler.fanout import Fanout
from rcclab_analysis.diagnosis import diagnose
from rcclab_analysis.logs.lines import excerpt
from rcclab_analysis.logs.reading import RunReading, read_run
from rcclab_analysis.results.causes import cause_named
from rcclab_analysis.results.files import DamagedRecordError, read_record, write_record
from rcclab_analysis.results.jobs import cause_in_messages
from rcclab_analysis.results.layout import RunFolder
from rcclab_analysis.results.records import Run
from rcclab_analysis.verdict.metrics import METRICS
from rcclab_analysis.verdict.schedule import Round
from rcclab_analysis.wording import printable

_CONTROLLER_WAIT_SECONDS = 1800.0


class Runner:
    def __init__(
        self, observations: RunObservations, fanout: Fanout, journal: Journal, interruption: Interruption
    ) -> None:
        """`observations` gives the plan, the cell and the builds. Each run fills in the rest."""
        self._observations, self._fanout, self._journal, self._interruption = (
            observations,
            fanout,
            journal,
            interruption,
        )
        self._latest_ranks: dict[int, tuple[RankObservation, ...]] = {}
        self._first = True

    def run(self, arm: int, round_: Round) -> tuple[Run, bool]:
        """Return the run's record, and whether another try could end differently."""
        observations = replace(
            self._observations, arm=arm, others={key: seen for key, seen in self._latest_ranks.items() if key != arm}
        )
        smoke = round_.purpose == "smoke"
        assignment = assignment_for(observations.launch, observations.cell, arm, observations.build, smoke=smoke)
        assignment, self._first = replace(assignment, remove_leftovers=self._first), False
        run, files = self._journal.begin_run(observations.plan.arms[arm].name, round_.purpose, round_.number)
        write_record(files.assignment, assignment)
        steps = observations.cell.steps if not smoke and METRICS[observations.cell.measure].has_steps else None
        reports = self._supervise(files, assignment, steps, partial(self._show, run, steps))
        for message in reports.messages:
            print(message, flush=True)
        reports.ending = self._ending_by_slurm(reports)
        logs = [files.log(rank) for rank in range(observations.cell.nodes)]
        for log in logs:
            if not log.exists():
                log.touch()
        reading = read_run(logs, step_pattern=assignment.step_pattern, markers=assignment.success_markers)
        observations = replace(observations, ranks=_rank_observations(files, reports, reading))
        run = judge(
            run,
            observations,
            reports,
            reading,
            lambda failed: diagnose(logs, failed=failed, step_pattern=assignment.step_pattern),
        )
        run = replace(run, notes=tuple(note.replace(f"{files.path}/", "") for note in run.notes))
        if reports.ending.kind == "crash" and run.rank is not None and run.rank < len(logs) and not run.evidence:
            run = replace(run, evidence=_last_lines(logs[run.rank]))
        self._journal.end_run(run)
        if run.status == "ok":
            self._latest_ranks[arm] = observations.ranks
        return run, run.status == "failed" and not reports.ending.recurs and not cause_named(run.cause).recurs

    def _supervise(
        self, files: RunFolder, assignment: Assignment, steps: int | None, show: Callable[[Watchdog], None]
    ) -> AgentReports:
        """Run the agents. While slurmctld is down, start them again without counting a failed try."""
        deadline = time.monotonic() + _CONTROLLER_WAIT_SECONDS
        while True:
            watchdog = Watchdog(assignment.nodes, self._observations.spec.budgets, steps)
            reports = Supervisor(self._fanout, files, assignment, watchdog).run(self._interruption.received, show)
            unanswered = any(map(ending.controller_was_silent, reports.messages))
            if reports.hellos or not unanswered or time.monotonic() > deadline or self._interruption.wait(2):
                return reports
            self._journal.note("slurmctld did not answer for a while, and the driver waited for it")

    def _ending_by_slurm(self, reports: AgentReports) -> Ending:
        """Slurm signals the agents and the driver in any order, so losing the agents may mean that the job ended."""
        lost = reports.ending.kind == "lost"
        srun_output = "\n".join(reports.messages)
        if self._interruption.wait(1 if lost else 0) and reports.ending.kind != "exited":
            cause = self._interruption.cause(srun_output)
            return Ending("interrupted", cause, cause_named(cause).detail)
        if lost and cause_in_messages(srun_output) == "node-failure":
            return replace(reports.ending, cause="node-failure")
        return reports.ending

    def _show(self, run: Run, steps: int | None, watchdog: Watchdog) -> None:
        step = max(rank.done for rank in watchdog.ranks)
        activity = Activity(run=run.number, arm=run.arm, pair=run.pair, phase=watchdog.phase, step=step, steps=steps)
        self._journal.show(activity)


def _last_lines(log: Path) -> tuple[str, ...]:
    """Return the end of a log, as evidence for a failure that no known message explains."""
    lines = [line for line in log_tail(log).splitlines() if line.strip()]
    return tuple(printable(excerpt(line)) for line in lines[-3:])


def _rank_observations(files: RunFolder, reports: AgentReports, reading: RunReading) -> tuple[RankObservation, ...]:
    return tuple(
        RankObservation(
            rank=rank,
            name=reports.named([rank]),
            facts=read.facts,
            probe=_probe(files, rank),
            image_id=reports.readies[rank].image_id if rank in reports.readies else None,
        )
        for rank, read in enumerate(reading.ranks)
    )


def _probe(files: RunFolder, rank: int) -> Probe:
    with suppress(DamagedRecordError):
        return read_record(files.probe(rank), Probe) or Probe()
    return Probe()
