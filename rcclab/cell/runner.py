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
from rcclab.cell.supervisor import Observed, Supervisor
from rcclab.cell.watchdog import Ending, Watchdog
from rcclab.proof.observations import RankObservation, RunObservations
from rcclab.protocol import Assignment, Probe, assignment_for
from rcclab.rank.evidence import log_tail
from rcclab.scheduler import ending
from rcclab.scheduler.fanout import Fanout
from rcclab_analysis.diagnosis import diagnose
from rcclab_analysis.logs.lines import excerpt
from rcclab_analysis.logs.reading import RunReading, read_run
from rcclab_analysis.results.files import DamagedRecordError, read_record, write_record
from rcclab_analysis.results.layout import RunFolder
from rcclab_analysis.results.records import Run
from rcclab_analysis.verdict.schedule import RECURRING_CAUSES
from rcclab_analysis.wording import printable

_CONTROLLER_PATIENCE = 1800.0


class Runner:
    def __init__(self, case: RunObservations, fanout: Fanout, journal: Journal, interruption: Interruption) -> None:
        """`case` gives the plan, the cell and the builds. Its arm is set for each run."""
        self._case, self._fanout, self._journal, self._interruption = case, fanout, journal, interruption
        self._witnessed: dict[int, tuple[RankObservation, ...]] = {}
        self._first = True

    def run(self, arm: int, pair: int) -> tuple[Run, bool]:
        """Return the run's record, and whether another try could end differently."""
        case = replace(self._case, arm=arm, others={key: seen for key, seen in self._witnessed.items() if key != arm})
        assignment = assignment_for(case.launch, case.cell, arm, case.build, smoke=pair == 0)
        assignment, self._first = replace(assignment, remove_leftovers=self._first), False
        run, files = self._journal.begin_run(case.plan.arms[arm].name, pair)
        write_record(files.assignment, assignment)
        steps = case.cell.steps if pair and case.cell.measure == "steps" else None
        observed = self._supervise(files, assignment, steps, partial(self._show, run, steps))
        for message in observed.messages:
            print(message, flush=True)
        observed.ending = self._slurms_part(observed)
        logs = [files.log(rank) for rank in range(case.cell.nodes)]
        for log in logs:
            if not log.exists():
                log.touch()
        reading = read_run(logs, step_pattern=assignment.step_pattern, markers=assignment.success_markers)
        case = replace(case, witnesses=_witnesses(files, observed, reading))
        run = judge(
            run,
            case,
            observed,
            reading,
            lambda failed: diagnose(logs, failed=failed, step_pattern=assignment.step_pattern),
        )
        run = replace(run, notes=tuple(note.replace(f"{files.path}/", "") for note in run.notes))
        if observed.ending.kind == "crash" and run.rank is not None and run.rank < len(logs) and not run.evidence:
            run = replace(run, evidence=_last_words(logs[run.rank]))
        self._journal.end_run(run)
        if run.status == "ok":
            self._witnessed[arm] = case.witnesses
        return run, run.status == "failed" and not observed.ending.recurs and run.cause not in RECURRING_CAUSES

    def _supervise(
        self, files: RunFolder, assignment: Assignment, steps: int | None, show: Callable[[Watchdog], None]
    ) -> Observed:
        """srun needs the controller. Its silence is no fault of the arm's, so it costs neither a try nor a record."""
        patience = time.monotonic() + _CONTROLLER_PATIENCE
        while True:
            watchdog = Watchdog(assignment.nodes, self._case.spec.budgets, steps)
            observed = Supervisor(self._fanout, files, assignment, watchdog).run(self._interruption.came, show)
            unanswered = any(map(ending.controller_was_silent, observed.messages))
            if observed.hellos or not unanswered or time.monotonic() > patience or self._interruption.wait(2):
                return observed
            self._journal.note("slurmctld did not answer for a while, and the driver waited for it")

    def _slurms_part(self, observed: Observed) -> Ending:
        """Slurm signals the agents and the driver in no fixed order, so lost agents may be the job's own end."""
        lost = observed.ending.kind == "lost"
        said = "\n".join(observed.messages)
        if self._interruption.wait(1 if lost else 0) and observed.ending.kind != "exited":
            cause = self._interruption.cause(said)
            return Ending("interrupted", cause, ending.DETAILS[cause])
        if lost and ending.cause_in_messages(said) == "node-failure":
            return replace(observed.ending, cause="node-failure")
        return observed.ending

    def _show(self, run: Run, steps: int | None, watchdog: Watchdog) -> None:
        step = max(rank.done for rank in watchdog.ranks)
        activity = Activity(run=run.number, arm=run.arm, pair=run.pair, phase=watchdog.phase, step=step, steps=steps)
        self._journal.show(activity)


def _last_words(log: Path) -> tuple[str, ...]:
    """For a failure that no known message explains."""
    lines = [line for line in log_tail(log).splitlines() if line.strip()]
    return tuple(printable(excerpt(line)) for line in lines[-3:])


def _witnesses(files: RunFolder, observed: Observed, reading: RunReading) -> tuple[RankObservation, ...]:
    return tuple(
        RankObservation(
            rank=rank,
            name=observed.named([rank]),
            facts=read.facts,
            probe=_probe(files, rank),
            image_id=observed.readies[rank].image_id if rank in observed.readies else None,
        )
        for rank, read in enumerate(reading.ranks)
    )


def _probe(files: RunFolder, rank: int) -> Probe:
    with suppress(DamagedRecordError):
        return read_record(files.probe(rank), Probe) or Probe()
    return Probe()
