"""Make one run of one arm, and judge it."""

import math
import time
from functools import partial

from msgspec.structs import replace

from rcclab.cell.early_stop import EarlyStop, StopRule, after_profile
from rcclab.cell.interruption import Interruption
from rcclab.cell.journal import Activity, Journal
from rcclab.cell.late_logs import late_logs
from rcclab.cell.log_level import logged_in_steps, with_log_level
from rcclab.cell.probed import steps_from, unseen_steps, with_probes, with_trainer_facts
from rcclab.cell.record import complete
from rcclab.cell.reports import AgentReports
from rcclab.cell.supervisor import Supervisor
from rcclab.cell.watchdog import Watchdog
from rcclab.proof.inputs import InputTracker
from rcclab.proof.observations import RankObservation, RunObservations
from rcclab.proof.trainers import Trainer, find_trainers, read_rank_reports
from rcclab.protocol import Assignment, Hello, LogClosed, Ready, assignment_for
from rcclab.scheduler.ending import controller_was_silent
from rcclab.scheduler.fanout import Fanout
from rcclab_analysis.results.causes import cause_named
from rcclab_analysis.results.files import write_record
from rcclab_analysis.results.jobs import cause_in_messages
from rcclab_analysis.results.layout import RunFolder
from rcclab_analysis.results.records import Run
from rcclab_analysis.runs.ending import Ending
from rcclab_analysis.runs.judge import Required
from rcclab_analysis.runs.reading import RunReading, read_run
from rcclab_analysis.verdict.length import length_rule
from rcclab_analysis.verdict.schedule import Round, open_runs

_CONTROLLER_WAIT_SECONDS = 1800.0
_COUNT_SECONDS = 10
_MOST_STEP_TIMES = 10_000
"""Far more step lines than any rule to stop a run asks for."""


class Runner:
    def __init__(
        self,
        claims: RunObservations,
        fanout: Fanout,
        journal: Journal,
        interruption: Interruption,
        inputs: InputTracker,
    ) -> None:
        """`claims` gives the plan, the cell and the builds. Each run fills in its arm and what it observed."""
        self._claims, self._fanout, self._journal, self._interruption = claims, fanout, journal, interruption
        self._latest_ranks: dict[int, tuple[RankObservation, ...]] = {}
        self._inputs, self._may_have_leftovers = inputs, True
        self._later_runs, self._counted_at = (0, 0), -math.inf

    def run(self, arm: int, round_: Round) -> tuple[Run, Ending]:
        """Return the run's record, which the caller completes and stores, and how it ended."""
        others = {other: ranks for other, ranks in self._latest_ranks.items() if other != arm}
        claims = replace(self._claims, arm=arm, others=others)
        assignment = assignment_for(claims.launch, claims.cell, arm, claims.build, purpose=round_.purpose)
        rule = self._stop_rule(assignment, arm, round_)
        required = self._required(round_)
        assignment = replace(
            assignment,
            remove_leftovers=self._may_have_leftovers,
            steps=required.steps,
            step_times=_MOST_STEP_TIMES if rule else 0,
            steps_from=steps_from(assignment, claims.cell, self._journal.runs),
        )
        assignment = with_log_level(assignment, self._journal.runs)
        self._count_later_runs()
        run, files = self._journal.begin_run(claims.plan.arms[arm].name, round_.purpose, round_.number)
        write_record(files.assignment, assignment)
        inputs = self._inputs.before(assignment)
        reports = self._supervise(run, files, assignment, rule)
        self._may_have_leftovers = reports.ending.kind == "lost"
        for message in reports.messages:
            print(message, flush=True)
        late = late_logs(files, reports.all(LogClosed), self._interruption.wait)
        reports.ending = self._final_ending(reports, late)
        reading = _read_logs(files, assignment, reports)
        trainers = find_trainers(read_rank_reports(files, assignment.nodes), len(reading.steps))
        reading = with_probes(reading, trainers)
        ended_well = reports.ending.kind in ("exited", "stopped", "overshoot") and run.purpose != "profiled"
        if ended_well and logged_in_steps(run, assignment, files, reading, self._journal.runs):
            run = replace(run, logged_in_steps=True, purpose="smoke", pair=0, round=0)
            required = Required("markers", whole=False)  # The lines may have split every row of a table.
            self._journal.note(
                f"the library of {run.arm} logs during the steps, so run {run.number} was not timed, and the later "
                "runs of every arm had no INIT in NCCL_DEBUG_SUBSYS"
            )
        observations = replace(claims, ranks=_rank_observations(trainers, reports, reading))
        imported = [file for trainer in trainers for process in trainer.processes for file in process.files]
        run = replace(run, inputs=self._inputs.after(inputs, assignment, observations.ranks[0].image_id, imported))
        run = with_trainer_facts(run, trainers)
        run = complete(run, observations, reports, reading, required)
        if run.cause == "no-step-lines" and not reading.steps:
            run = replace(run, detail=run.detail + unseen_steps(assignment))
        if run.status == "ok":
            self._latest_ranks[arm] = observations.ranks
        return replace(run, notes=tuple(note.replace(f"{files.path}/", "") for note in run.notes)), reports.ending

    def _count_later_runs(self) -> None:
        """Counting judges every row, so between short runs it only counts down."""
        if time.monotonic() - self._counted_at > _COUNT_SECONDS:
            self._later_runs = open_runs(self._claims.plan, self._claims.cell, self._journal.runs)
            self._counted_at = time.monotonic()
        fewest, most = self._later_runs
        self._later_runs = max(0, fewest - 1), max(0, most - 1)

    def _stop_rule(self, assignment: Assignment, arm: int, round_: Round) -> StopRule | None:
        if profile := assignment.program.profile:
            return after_profile(profile)
        claims = self._claims
        rule = length_rule(claims.plan, claims.cell, self._journal.runs, arm, round_, self._fanout.allocation)
        return rule.stop if rule else None

    def _required(self, round_: Round) -> Required:
        cell, whole = self._claims.cell, round_.purpose in ("timed", "race")
        steps = cell.steps if whole and cell.measure == "steps" else None
        return Required(cell.measure, steps, self._claims.spec.success_markers, whole)

    def _watchdog(self, run: Run, assignment: Assignment) -> Watchdog:
        cell, budgets = self._claims.cell, self._claims.spec.budgets
        if run.purpose == "profiled":  # A profiler blocks a step while it writes, which can take minutes.
            budgets = replace(budgets, step=max(budgets.step or 0, budgets.startup))
        return Watchdog(cell.nodes, budgets, assignment.steps, awaits_marker=bool(assignment.success_markers))

    def _supervise(self, run: Run, files: RunFolder, assignment: Assignment, rule: StopRule | None) -> AgentReports:
        """Run the agents. While slurmctld is down, start them again without counting a failed try."""
        deadline = time.monotonic() + _CONTROLLER_WAIT_SECONDS
        while True:
            early_stop = EarlyStop(rule) if rule else None
            supervisor = Supervisor(self._fanout, files, assignment, self._watchdog(run, assignment), early_stop)
            reports = supervisor.run(self._interruption.received, partial(self._show, run))
            unanswered = any(map(controller_was_silent, reports.messages))
            if reports.all(Hello) or not unanswered or time.monotonic() > deadline or self._interruption.wait(2):
                return reports
            self._journal.note("slurmctld did not answer for a while, and the driver waited for it")

    def _final_ending(self, reports: AgentReports, late: list[int]) -> Ending:
        """Slurm signals the agents and the driver in any order, so losing the agents may mean that the job ended."""
        lost = reports.ending.kind == "lost"
        srun_output = "\n".join(reports.messages)
        ended = reports.ending.kind in ("exited", "stopped") and not late
        if self._interruption.wait(1 if lost else 0) and not ended:
            cause = self._interruption.cause(srun_output)
            return Ending("interrupted", cause, cause_named(cause).detail, nodes=reports.ending.nodes)
        if lost and cause_in_messages(srun_output) == "node-failure":
            return replace(reports.ending, cause="node-failure")
        if late and reports.ending.kind in ("exited", "stopped", "overshoot", "shutdown-hang"):
            detail = (
                f"the driver cannot see all of the log of {reports.ending.named(late)}. Check the shared file system"
            )
            return Ending("trouble", "unknown", detail, late[0], ends_cell=True, nodes=reports.ending.nodes)
        return reports.ending

    def _show(self, run: Run, watchdog: Watchdog) -> None:
        self._journal.show(
            Activity(
                run=run.number,
                arm=run.arm,
                pair=run.pair,
                purpose=run.purpose,
                round=run.round,
                phase=watchdog.phase,
                step=max(rank.done for rank in watchdog.ranks),
                steps=watchdog.steps,
                later_runs=self._later_runs,
            )
        )


def _read_logs(files: RunFolder, assignment: Assignment, reports: AgentReports) -> RunReading:
    paths = [files.log(rank) for rank in range(assignment.nodes)]
    for path in paths:
        if not path.exists():
            path.touch()
    pattern, markers = assignment.step_pattern, assignment.success_markers
    # A run that was stopped by the probe's count may have printed its first step line just after.
    by_probe = assignment.steps_from == "probe" or bool(reports.by_probe and reports.ending.stopped_by_us)
    return read_run(
        paths, step_pattern=pattern, markers=markers, one_run=True, planned=assignment.steps, by_probe=by_probe
    )


def _rank_observations(
    trainers: list[Trainer], reports: AgentReports, reading: RunReading
) -> tuple[RankObservation, ...]:
    images = {ready.rank: ready.image_id for ready in reports.all(Ready)}
    return tuple(
        RankObservation(
            rank=rank,
            name=reports.ending.named([rank]),
            facts=read.facts,
            trainer=trainers[rank],
            image_id=images.get(rank),
        )
        for rank, read in enumerate(reading.ranks)
    )
