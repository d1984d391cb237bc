"""What a cell asks of its rows: how each is decided, and when it needs another pair."""

from collections.abc import Sequence
from dataclasses import dataclass

from rcclab_analysis.results.plan import Arm, Calibration, Cell, Plan
from rcclab_analysis.results.reading import CellResults
from rcclab_analysis.results.records import Run
from rcclab_analysis.stats.choices import Statistic
from rcclab_analysis.stats.comparison import Comparison
from rcclab_analysis.stats.effect import Effect
from rcclab_analysis.stats.estimate import Estimate
from rcclab_analysis.stats.rule import Verdict
from rcclab_analysis.verdict import gate, race, validity
from rcclab_analysis.verdict.evidence import Evidence
from rcclab_analysis.verdict.metrics import METRICS
from rcclab_analysis.verdict.times import changes_late, crashed_in_its_whole_pair, has_whole_pair


@dataclass(frozen=True)
class Question:
    """Is each candidate slower than the baseline, faster, or the same? The other questions build on this one."""

    plan: Plan
    cell: Cell
    is_race = False
    is_gate = False

    def candidates(self, runs: Sequence[Run]) -> Sequence[Arm]:
        """Return the arms that have a row."""
        return self.plan.arms[1:]

    def decide(self, results: CellResults, row: Evidence) -> tuple[Verdict, gate.Decision | None]:
        """Return the row's verdict, and the gate's decision if there is a gate."""
        gave_up = results.failed or validity.last_failure(row.candidate, row.runs) is not None
        no_pair = not row.samples.pairs and (gave_up or row.pairs_run >= row.limits.max_pairs)
        return "invalid" if row.invalid or no_pair else self._verdict(row), None

    def wants_pair(self, row: Evidence) -> bool:
        if row.pairs_run >= row.limits.max_pairs:
            return False
        if row.invalid:  # A new job gives a candidate that was given up another try.
            statuses = [run.status for run in row.runs if run.arm == row.candidate.name]
            return all(note.code == "candidate-fails" for note in row.invalid) and statuses[-1] != "ok"
        if not METRICS[self.cell.measure].has_times:
            return row.pairs_run < row.limits.min_pairs or not row.samples.pairs
        if crashed_in_its_whole_pair(self.cell, row.samples.pairs):  # Only a second one shows whether it keeps on.
            return True
        asked_for = self.cell.min_pairs_set or row.candidate.name in self.cell.extensions or self.cell.min_pairs > 2
        return (asked_for and row.pairs_run < row.limits.min_pairs) or self._is_open(row)

    def wants_whole_pair(self, row: Evidence) -> bool:
        """Whether the row's next pair must make every step, as one must before `same` or `faster`."""
        if crashed_in_its_whole_pair(self.cell, row.samples.pairs):
            return True
        if has_whole_pair(self.cell, row.samples.pairs):
            return row.has("loss-in-doubt") or changes_late(self.cell, row.samples, self.plan.margin_percent)
        if self.is_gate or self.is_race or row.limits.max_pairs == 1:
            return True
        return row.comparison is not None and row.comparison.delta_percent < row.rule.least_percent

    def _verdict(self, row: Evidence) -> Verdict:
        if row.has("loss-in-doubt"):
            return "undecided"
        return row.comparison.verdict if row.comparison else "same" if row.all_passed else "undecided"

    def _is_open(self, row: Evidence) -> bool:
        return self._verdict(row) == "undecided"


class BestQuestion(Question):
    """Which arm is fastest? Only the race's leaders are compared with the baseline."""

    is_race = True

    def candidates(self, runs: Sequence[Run]) -> Sequence[Arm]:
        return race.finalists(self.plan, runs)


class GateQuestion(Question):
    """Is the candidate slower by more than the threshold, or does it fail where the baseline runs?"""

    is_gate = True

    def decide(self, results: CellResults, row: Evidence) -> tuple[Verdict, gate.Decision | None]:
        outcome: gate.Outcome = "pass" if row.all_passed else "undecided"
        reason = "both arms ran" if row.all_passed else "some runs failed, and passed on another try"
        if row.comparison:
            outcome = self._outcome(row, row.comparison)
            reason = gate.describe(self.cell, outcome, *self.measured(row, row.comparison), row.comparison.pairs)
        return super().decide(results, row)[0], gate.decide(self.plan, results, row, outcome, reason)

    def measured(self, row: Evidence, comparison: Comparison) -> tuple[Estimate, Statistic]:
        """Return what the outcome rests on."""
        return comparison, comparison.statistic

    def _outcome(self, row: Evidence, comparison: Comparison) -> gate.Outcome:
        return gate.by_threshold(self.cell, row, comparison)

    def _is_open(self, row: Evidence) -> bool:
        return not row.comparison or self._outcome(row, row.comparison) == "undecided"


@dataclass(frozen=True)
class BisectionQuestion(GateQuestion):
    """On which side of the threshold does a commit lie, by the statistic that showed the whole change?"""

    calibration: Calibration

    def measured(self, row: Evidence, comparison: Comparison) -> tuple[Estimate, Statistic]:
        return row.rule.estimate(self._effect(comparison)), self.calibration.statistic

    def _outcome(self, row: Evidence, comparison: Comparison) -> gate.Outcome:
        return gate.by_side(self.cell, row, self._effect(comparison))

    def _effect(self, comparison: Comparison) -> Effect:
        return comparison.means if self.calibration.statistic == "mean" else comparison.medians


def question_of(plan: Plan, cell: Cell) -> Question:
    if cell.gate.calibration:
        return BisectionQuestion(plan, cell, cell.gate.calibration)
    return (GateQuestion if plan.gate_rows else BestQuestion if plan.goal == "best" else Question)(plan, cell)
