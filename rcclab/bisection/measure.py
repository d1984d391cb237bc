"""Measure for the search. Each comparison is a small gated sweep in a results folder of its own.

Those folders are the only state. A search that starts again asks the same questions, and finds them answered.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from rcclab.bisection import answers
from rcclab.bisection.request import SearchRecord
from rcclab.bisection.search import Answer, SearchResult, comparisons, search
from rcclab.control import submission
from rcclab.control.status import Survey, follow
from rcclab.launch import read_launch
from rcclab.overlay import prebuilt
from rcclab.overlay.cache import Cache
from rcclab.sweep import Sweep
from rcclab_analysis.errors import InputError, RcclabError
from rcclab_analysis.results.build_failures import read_build_failure
from rcclab_analysis.results.files import write_record
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import Calibration

_MOST_IDLE_TRIES = 2


class StoppedError(RcclabError):
    """A comparison ended for a cause that says nothing of its commit."""

    exit_code = 3


@dataclass(frozen=True)
class Bisection:
    sweep: Sweep
    start: SearchRecord
    out: Path
    local: bool
    tell: Callable[[str], None]
    _asked: set[tuple[str, str]] = field(default_factory=set)

    def run(self) -> SearchResult:
        least = min(self.sweep.plan.margin_percent, self.start.question.cell.gate.threshold_percent) / 2
        return search(self.start.good, self.start.commits, least, self._measure)

    def _measure(self, old: str, new: str, threshold: float | None, calibration: Calibration | None) -> Answer:
        names = self.start.name_of(old), self.start.name_of(new)
        folder = Folder(self.out / "-".join([*names, "again"] if (old, new) in self._asked else names))
        self._asked.add((old, new))
        self.tell(f"{names[1]} against {names[0]}, in {folder.path}")
        try:
            answer = self._unavailable(folder, old, new) or self._finish(
                folder, self._sweep(old, new, threshold, calibration)
            )
        except KeyboardInterrupt:
            if self.local and folder.plan.exists():
                submission.cancel(folder.path)
            goes_on = "" if self.local else "This comparison's jobs go on. "
            self.tell(f"{goes_on}Run the same command to continue.")
            raise
        if threshold is None and answer.flaky:
            answer = Answer("broken", reason="it fails in some of its runs", flaky=True)
        elif threshold is None and answer.outcome in ("regression", "undecided"):
            answer = Answer("pass", reason="it runs")
        self.tell(f"  {answer.outcome}: {answer.reason}")
        return answer

    def _unavailable(self, folder: Folder, old: str, new: str) -> Answer | None:
        """A build that has expired or is damaged is passed over, as a commit that does not build is."""
        launch = self.start.question.launch
        if not self.start.question.builds or folder.plan.exists():
            return None
        cache = Cache(Path(launch.site.cache), launch.build.proxy, warn=lambda _: None)  # The submission warns.
        for build in (old, new):
            try:
                prebuilt.library(build, launch.library_name, cache)
            except InputError as error:
                if build in (self.start.good, self.start.commits[-1]):
                    raise
                return Answer("unusable", reason=str(error).partition("\n")[0].rstrip("."))
        return None

    def _finish(self, folder: Folder, sweep: Sweep) -> Answer:
        """Run the comparison to its answer, over as many jobs as the time limit makes it take."""
        ours = not folder.plan.exists()
        if ours:
            shutil.rmtree(folder.path, ignore_errors=True)  # A start that was killed before it submitted anything.
            submission.start(sweep, folder.path, on_this_machine=self.local)
        idle, most = 0, 0
        while not (answer := _answer(folder, state := follow(folder.path))):
            status = state.cells[0]
            idle, most = (idle + ours if status.pairs <= most else 0), max(most, status.pairs)
            # Slurm forgets a pending job that is cancelled, so a job that went without a word may have been too.
            cancelled = status.cause == "cancelled" or (status.cause == "unknown" and idle)
            if ours and (cancelled or idle >= _MOST_IDLE_TRIES):
                why = " ".join([f"{status.detail or status.state}.", *state.recorded.warnings])
                raise StoppedError(f"{folder.path} gave no answer: {why}\nRun the same command to continue.")
            self._reschedule(folder, sweep)
            submission.resume(folder.path)
            ours = True
        return answer

    @staticmethod
    def _reschedule(folder: Folder, sweep: Sweep) -> None:
        """Ask for the next job as the sweep now says."""
        launch = read_launch(folder)
        write_record(folder.launch, replace(launch, cells=sweep.launch.cells, build=sweep.launch.build))

    def _sweep(self, old: str, new: str, threshold: float | None, calibration: Calibration | None) -> Sweep:
        question = self.start.question
        cell, (spec,) = answers.asking(question.cell, threshold, calibration), question.launch.cells
        typed = next(arm for arm in self.sweep.plan.arms if arm.name == question.launch.arms[0].name)
        sides = [self.start.arm_at(point, typed) for point in (old, new)]
        return self.sweep.made_of(sides, [(cell, replace(spec, programs=spec.programs * 2))]).with_plan(
            goal="compare",
            explain=False,
            same_library=True,  # Commits that touch other parts of a repository may well build the same file.
            gate_rows=comparisons(len(self.start.commits)),
        )


def _answer(folder: Folder, state: Survey) -> Answer | None:
    """Return None where another job could still change the answer."""
    plan, (results,) = state.recorded.plan, state.recorded.cells
    if fault := read_build_failure(folder, plan):
        name, log = plan.arms[fault.arm].name, folder.build_log(fault.arm)
        return Answer("unusable", reason=f"{name} does not build: see {log}") if fault.of_the_source else None
    return answers.answer(plan, results)
