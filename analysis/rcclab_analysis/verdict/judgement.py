"""The final outcome of each row. Scheduling, reports, the nightly and bisect all read it, so they cannot disagree."""

from dataclasses import dataclass

from rcclab_analysis.results.plan import Plan
from rcclab_analysis.results.reading import CellResults
from rcclab_analysis.stats.choices import Statistic
from rcclab_analysis.stats.effect import Verdict
from rcclab_analysis.verdict.evidence import Evidence, gather
from rcclab_analysis.verdict.gate import Decision, decide
from rcclab_analysis.verdict.metrics import METRICS


@dataclass(frozen=True)
class Judgement(Evidence):
    verdict: Verdict
    gate: Decision | None
    """None unless the sweep is a nightly's or a bisection's."""


def judge_cell(plan: Plan, results: CellResults, statistic: Statistic = "median") -> list[Judgement]:
    """Judge each arm after the first, whatever state the cell is in."""
    rows = (gather(plan, results.cell, results.runs, candidate, statistic) for candidate in plan.arms[1:])
    return [
        Judgement(
            **vars(row), verdict=_verdict(results, row), gate=decide(plan, results, row) if plan.gate_rows else None
        )
        for row in rows
    ]


def _verdict(results: CellResults, row: Evidence) -> Verdict:
    gave_up = not row.samples.pairs and results.record is not None and results.record.state == "failed"
    if row.invalid or gave_up:
        return "invalid"
    if row.comparison:
        return row.comparison.verdict
    return "same" if not METRICS[results.cell.measure].has_times and row.all_passed else "undecided"
