"""What each comparison of a search asks of the gate, and the answer that its runs give. This is pure."""

from msgspec.structs import replace

from rcclab.bisection.search import Answer
from rcclab_analysis.results.plan import Calibration, Cell, Gate, Noise, Plan
from rcclab_analysis.results.reading import CellResults
from rcclab_analysis.verdict import gate, validity
from rcclab_analysis.verdict.judgement import Judgement, judge_cell
from rcclab_analysis.verdict.questions import GateQuestion, question_of
from rcclab_analysis.verdict.schedule import next_round


def asking(cell: Cell, threshold: float | None, calibration: Calibration | None) -> Cell:
    """Return the cell of one comparison. The other arguments are those of a `Measure`."""
    if not threshold:
        return replace(cell, max_pairs=cell.min_pairs)
    return replace(cell, gate=Gate(threshold_percent=threshold, calibration=calibration))


def answer(plan: Plan, results: CellResults) -> Answer | None:
    """Return None where more runs could still change the answer."""
    (row,), cell = judge_cell(plan, results), results.cell
    assert row.gate
    outcome, reason, _ = row.gate
    if outcome != "broken" and next_round(plan, cell, results.runs):
        return None
    own = [run for run in row.runs if run.arm == row.candidate.name]
    faults = [run for run in own if validity.is_the_arms_fault(run)]
    flaky = bool(faults) and any(run.status == "ok" and not run.late_cause for run in own)
    return _measured(plan, cell, row, outcome, reason)._replace(flaky=flaky)


def _measured(plan: Plan, cell: Cell, row: Judgement, outcome: gate.Outcome, reason: str) -> Answer:
    if outcome == "invalid" or not row.comparison:
        return Answer("unusable" if outcome == "invalid" else outcome, reason=reason)
    question = question_of(plan, cell)
    assert isinstance(question, GateQuestion)
    estimate, statistic = question.measured(row, row.comparison)
    by_medians, by_means = row.rule.spread(row.comparison.medians), row.rule.spread(row.comparison.means)
    noise = Noise(by_medians.deviation, by_means.deviation, int(by_means.degrees_of_freedom))
    calibration = Calibration(noise, "median" if statistic == "median" else "mean")
    return Answer(outcome, estimate.delta_percent or 0, reason, calibration if outcome == "regression" else None)
