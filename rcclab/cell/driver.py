"""Run one cell on one allocation: round after round, until it is decided, out of time, or cannot go on."""

import time

from msgspec.structs import replace

from rcclab.cell.interruption import Interruption
from rcclab.cell.journal import CellEnd, Journal
from rcclab.cell.mistakes import FIX_IT, Mistake, mistake_in, would_repeat
from rcclab.cell.node_checks import UnfitNodesError, check_cell_nodes
from rcclab.cell.runner import Runner
from rcclab.launch import Launch
from rcclab.proof.inputs import InputTracker
from rcclab.proof.observations import RunObservations
from rcclab.protocol import assignment_for
from rcclab.scheduler.fanout import Fanout
from rcclab.scheduler.stopping import stop_cells
from rcclab_analysis.errors import CheckError, RcclabError, described
from rcclab_analysis.results.causes import cause_named
from rcclab_analysis.results.files import is_disk_full, read_record
from rcclab_analysis.results.jobs import START_MARK, job_log
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.pairs import complete_pairs
from rcclab_analysis.results.plan import Cell, Plan
from rcclab_analysis.results.reading import read_cell
from rcclab_analysis.results.records import Allocation, Build, Run
from rcclab_analysis.verdict.schedule import Round, round_seconds, rounds, site_is_unfit, tries_again
from rcclab_analysis.wording import duration


class Driver:
    def __init__(self, folder: Folder, plan: Plan, launch: Launch, cell: Cell, fanout: Fanout) -> None:
        self._folder, self._plan, self._launch, self._cell, self._fanout = folder, plan, launch, cell, fanout
        self._interruption = Interruption(job_log(folder.slurm, fanout.job))
        self._journal = Journal(folder, cell)
        self._mistakes: dict[int, Mistake] = {}
        """By run number."""

    def drive(self) -> bool:
        """Return whether the job should count as a success."""
        fanout, journal = self._fanout, self._journal
        print(f"{START_MARK} {fanout.allocation} runs {self._cell.name}", flush=True)
        try:
            journal.open(Allocation(id=fanout.allocation, job=fanout.job, nodes=fanout.nodes, started=time.time()))
            end = self._rounds()
        except UnfitNodesError as error:
            end = CellEnd("failed", error.cause, str(error))
        except RcclabError as error:
            end = CellEnd("failed", "unknown", str(error))
        except OSError as error:
            cause = "disk-full" if is_disk_full(error) else "unknown"
            end = CellEnd("failed", cause, f"{described(error)}. Fix that, then `rcclab resume`")
        print(f"{self._cell.name}: {end.state}{f' ({end.cause}): {end.detail}' if end.cause else ''}", flush=True)
        journal.close(end)
        raced = any(run.purpose == "race" and run.status == "ok" for run in journal.runs)
        return end.state != "failed" and (raced or complete_pairs(self._plan, journal.runs) > 0)

    def _rounds(self) -> CellEnd:
        plan, runs = self._plan, self._journal.runs
        observations = RunObservations(plan=plan, launch=self._launch, cell=self._cell, arm=0, builds=self._builds())
        for note in check_cell_nodes(self._fanout, self._folder, self._launch, self._cell):
            print(note, flush=True)
            self._journal.note(note)
        runner = Runner(
            observations, self._fanout, self._journal, self._interruption, InputTracker(self._folder.path, runs)
        )
        if end := self._round(runner, self._smoke_round()):
            return end
        for made, round_ in enumerate(rounds(plan, self._cell, runs, self._fanout.allocation)):
            # A new allocation always tries one round: if that did not fit, no `resume` could ever finish the cell.
            end = self._out_of_time(round_) if made else None
            if round_.purpose == "profiled":
                self._profile(runner, round_, end)
                break
            if end := end or self._round(runner, round_):
                return end
        if run := self._fatal_run():
            self._stop_alike_cells(run)
            return CellEnd("failed", run.cause, f"{run.arm}: {run.detail}")
        return CellEnd("done")

    def _smoke_round(self) -> Round:
        """A race needs no smoke run of its candidates, since a bad one costs a single run anyway."""
        programs = self._launch.cells[self._cell.index].programs[: 1 if self._plan.goal == "best" else None]
        under_way = complete_pairs(self._plan, self._journal.runs) or any(run.round for run in self._journal.runs)
        return Round("smoke", 0, tuple(arm for arm, one in enumerate(programs) if one.smoke_argv and not under_way))

    def _profile(self, runner: Runner, round_: Round, out_of_time: CellEnd | None) -> None:
        """The verdicts are in by now, so nothing that happens here changes the cell's state."""
        programs = self._launch.cells[self._cell.index].programs
        if not all(programs[arm].profile for arm in round_.arms):
            return
        try:
            end = out_of_time or self._round(runner, round_)
        except (RcclabError, OSError) as error:
            end = CellEnd("failed", "unknown", str(error))
        if end:
            self._journal.note(f"the profiled runs were not all made: {end.detail}")

    def _fatal_run(self) -> Run | None:
        """Return the run that fails the cell, if the baseline or every candidate is out. Else it has a row to show."""
        runs = [run for run in self._journal.runs if run.purpose != "profiled"]
        here = self._fanout.allocation
        out = {run.arm: run for run in runs if run.status == "invalid" or (run.final and run.allocation == here)}
        baseline, *candidates = (arm.name for arm in self._plan.arms)
        if baseline in out:
            return out[baseline]
        if (candidates and out.keys() >= set(candidates)) or not complete_pairs(self._plan, runs):
            return next((run for run in reversed(runs) if run.final or run.status == "invalid"), None)
        return None

    def _stop_alike_cells(self, run: Run) -> None:
        """Keep other cells from waiting for nodes only to find the same mistake."""
        if not (mistake := self._mistakes.get(run.number)):
            return
        arm = [arm.name for arm in self._plan.arms].index(run.arm)
        alike = list(filter(would_repeat(self._launch, self._cell, arm, mistake), self._plan.cells))
        others = (other for cell in alike for other in read_cell(self._folder, cell).runs)
        if not any(other.arm == run.arm and other.status == "ok" for other in others):
            detail = f"not run, since it would fail like {self._cell.name}: {run.arm}: {run.detail}"
            stop_cells(self._folder, self._plan, [one for one in alike if one != self._cell], run.cause or "", detail)

    def _round(self, runner: Runner, round_: Round) -> CellEnd | None:
        """Run each arm. One that is given up spoils only its own row, so the others go on while they can pair."""
        left = set(round_.arms)
        for arm in round_.arms:
            outcome = self._run_with_retries(runner, arm, round_)
            if isinstance(outcome, CellEnd):
                return outcome
            if outcome.final and round_.purpose != "profiled":
                left.remove(arm)
                if arm == 0 or left == {0}:
                    break
        return None

    def _run_with_retries(self, runner: Runner, arm: int, round_: Round) -> Run | CellEnd:
        """Return the arm's last try, or why the cell cannot go on."""
        tries_left = self._launch.retries
        while not self._interruption.received():
            run, ending = runner.run(arm, round_)
            bad = run.status in ("failed", "invalid") and not ending.ends_cell
            if mistake := mistake_in(run, ending, assignment_for(self._launch, self._cell, arm, None)):
                self._mistakes[run.number] = mistake
                run = replace(run, advice=FIX_IT) if run.cause == "unknown" else run
            again = bad and not (ending.recurs or mistake) and tries_again(self._plan, run, tries_left)
            ends_cell = ending.ends_cell or (not again and site_is_unfit(run))
            run = replace(run, final=bad and not (again or ends_cell))
            self._journal.end_run(run)
            which = f"pair {run.pair}" if run.pair else f"{run.purpose} {run.round or 'run'}"
            print(f"run {run.number}, {run.arm}, {which}: {run.status} {run.detail}".rstrip(), flush=True)
            if run.status == "abandoned":
                return CellEnd("interrupted", run.cause, run.detail)
            if ends_cell:
                return CellEnd("failed", run.cause, f"{run.arm}: {run.detail}")
            if run.status == "ok" and run.purpose != round_.purpose:  # It only showed that the library logs too much.
                continue
            if not again:
                return run
            tries_left -= 1
        cause = self._interruption.cause()
        return CellEnd("interrupted", cause, cause_named(cause).detail)

    def _out_of_time(self, round_: Round) -> CellEnd | None:
        left, needed = self._fanout.seconds_left(), round_seconds(self._plan, self._cell, self._journal.runs, round_)
        if left is None or needed <= left:
            return None
        what = {"timed": "another pair", "race": "the race's next run"}.get(round_.purpose, "profiling")
        detail = f"{what} needs {duration(needed)}, and the job had {duration(max(left, 0))} left"
        return CellEnd("interrupted", "time-limit", detail)

    def _builds(self) -> tuple[Build | None, ...]:
        builds = tuple(read_record(self._folder.build(index), Build) for index in range(len(self._launch.arms)))
        for arm, build in zip(self._launch.arms, builds, strict=True):
            if arm.recipe and not build:  # Running the base image in its place would compare stock with stock.
                raise CheckError(f"{arm.name} has not been built. `rcclab resume` builds it")
        return builds
