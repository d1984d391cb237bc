"""Run one cell on one allocation: pair after pair, until it is decided, out of time, or cannot go on."""

import sys
import time
from functools import partial

from msgspec import Struct

from rcclab.cell.interruption import Interruption
from rcclab.cell.journal import Journal, Outcome
from rcclab.cell.node_checks import UnfitNodesError, check_cell_nodes
from rcclab.cell.runner import Runner
from rcclab.launch import Launch
from rcclab.proof.observations import RunObservations
from rcclab.rank import leftovers
from rcclab.scheduler.fanout import Fanout
from rcclab_analysis.errors import CheckError, RcclabError
from rcclab_analysis.results.causes import cause_named
from rcclab_analysis.results.files import read_record
from rcclab_analysis.results.jobs import START_MARK, job_log
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.pairs import complete_pairs
from rcclab_analysis.results.plan import Cell, Plan
from rcclab_analysis.results.records import Allocation, Build
from rcclab_analysis.verdict.schedule import Round, next_round, pair_seconds
from rcclab_analysis.wording import duration


class End(Struct, frozen=True):
    state: Outcome
    cause: str | None = None
    detail: str = ""


class Driver:
    def __init__(self, folder: Folder, plan: Plan, launch: Launch, cell: Cell, fanout: Fanout) -> None:
        self._folder, self._plan, self._launch, self._cell, self._fanout = folder, plan, launch, cell, fanout
        self._interruption = Interruption(job_log(folder.slurm, fanout.job))
        self._journal = Journal(folder, cell)

    def drive(self) -> bool:
        """Return whether the job should count as a success."""
        fanout, journal = self._fanout, self._journal
        print(f"{START_MARK} {fanout.allocation} runs {self._cell.name}", flush=True)
        try:
            journal.open(Allocation(id=fanout.allocation, job=fanout.job, nodes=fanout.nodes, started=time.time()))
            end = self._pairs()
        except UnfitNodesError as error:
            end = End("failed", error.cause, str(error))
        except RcclabError as error:
            end = End("failed", "unknown", str(error))
        except OSError as error:
            end = End("failed", "unknown", f"{error.filename}: {error.strerror}. Fix that, then `rcclab resume`")
        print(f"{self._cell.name}: {end.state}{f' ({end.cause}): {end.detail}' if end.cause else ''}", flush=True)
        journal.close(end.state, end.cause, end.detail)
        return end.state != "failed" and complete_pairs(self._plan, journal.runs) > 0

    def _pairs(self) -> End:
        plan, runs = self._plan, self._journal.runs
        observations = RunObservations(plan=plan, launch=self._launch, cell=self._cell, arm=0, builds=self._builds())
        for note in self._check_nodes():
            print(note, flush=True)
            self._journal.note(note)
        runner = Runner(observations, self._fanout, self._journal, self._interruption)
        if not complete_pairs(plan, runs):
            smoked = tuple(arm for arm, program in enumerate(observations.spec.programs) if program.smoke_argv)
            if end := self._round(runner, Round("smoke", 0, smoked)):
                return end
        first = True
        while round_ := next_round(plan, self._cell, runs, self._fanout.allocation):
            # A new allocation always tries one pair: if that did not fit, no `resume` could ever finish the cell.
            if not first and (end := self._out_of_time()):
                return end
            first = False
            if end := self._round(runner, round_):
                return end
        if invalid := next((run for run in runs if run.status == "invalid"), None):
            return End("failed", invalid.cause, f"{invalid.arm}: {invalid.detail}")
        return End("done")

    def _check_nodes(self) -> list[str]:
        """Return warnings about the nodes. Our own killed job may still hold a GPU, so clean up and check again."""
        check = partial(check_cell_nodes, self._fanout, self._folder, self._launch, self._cell)
        if not check():
            return []
        output = self._fanout.run([sys.executable, "-P", "-m", leftovers.__name__, self._launch.runtime], timeout=60)
        return [*(line for line in output if line.startswith(leftovers.REMOVED)), *check()]

    def _round(self, runner: Runner, round_: Round) -> End | None:
        for arm in round_.arms:
            for tries_left in range(self._launch.retries, -1, -1):
                if self._interruption.received():
                    return self._interrupted()
                run, retry_may_help = runner.run(arm, round_)
                print(f"run {run.number}, {run.arm}, pair {run.pair}: {run.status} {run.detail}".rstrip(), flush=True)
                if run.status == "ok":
                    break
                if run.status == "abandoned":
                    return End("interrupted", run.cause, run.detail)
                if not (retry_may_help and tries_left):
                    return End("failed", run.cause, f"{run.arm}: {run.detail}")
        return None

    def _interrupted(self) -> End:
        cause = self._interruption.cause()
        return End("interrupted", cause, cause_named(cause).detail)

    def _out_of_time(self) -> End | None:
        left, needed = self._fanout.seconds_left(), pair_seconds(self._journal.runs)
        if left is None or needed <= left:
            return None
        detail = f"another pair needs {duration(needed)}, and the job had {duration(max(left, 0))} left"
        return End("interrupted", "time-limit", detail)

    def _builds(self) -> tuple[Build | None, ...]:
        builds = tuple(read_record(self._folder.build(index), Build) for index in range(len(self._launch.arms)))
        for arm, build in zip(self._launch.arms, builds, strict=True):
            if arm.recipe and not build:  # Running the base image in its place would compare stock with stock.
                raise CheckError(f"{arm.name} has not been built. `rcclab resume` builds it")
        return builds
