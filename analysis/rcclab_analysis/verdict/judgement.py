"""The final outcome of each row. Scheduling, reports, the nightly and bisect all read it, so they cannot disagree."""

from dataclasses import dataclass

from rcclab_analysis.results.plan import Plan
from rcclab_analysis.results.reading import CellResults
from rcclab_analysis.stats.choices import Statistic
from rcclab_analysis.stats.effect import Verdict
from rcclab_analysis.stats.rules import looks
from rcclab_analysis.verdict import gate, race, validity
from rcclab_analysis.verdict.evidence import Evidence, gather
from rcclab_analysis.verdict.metrics import METRICS


@dataclass(frozen=True)
class Judgement(Evidence):
    verdict: Verdict
    gate: gate.Decision | None
    """None unless the sweep is a nightly's or a bisection's."""
    notes: list[str]
    """All that a reader must know of how the verdict came about, after the reasons in `invalid`."""


def judge_cell(plan: Plan, results: CellResults, statistic: Statistic = "median") -> list[Judgement]:
    """Judge each arm after the first, whatever state the cell is in. After a race, judge those that came to confirm."""
    cell, runs = results.cell, results.runs
    candidates = race.finalists(plan, runs) if plan.goal == "best" else plan.arms[1:]
    return [
        Judgement(
            **vars(row),
            verdict=_verdict(results, row),
            gate=gate.decide(plan, results, row) if plan.gate_rows else None,
            notes=_notes(plan, results, row),
        )
        for row in gather(plan, cell, runs, candidates, statistic)
    ]


def _verdict(results: CellResults, row: Evidence) -> Verdict:
    cell_failed = results.record is not None and results.record.state == "failed"
    gave_up = cell_failed or validity.last_failure(row.candidate, row.runs) is not None
    if row.invalid or (not row.samples.pairs and (gave_up or row.pairs_run >= row.limits.max_pairs)):
        return "invalid"
    if row.loss_in_doubt:
        return "undecided"
    if row.comparison:
        return row.comparison.verdict
    return "same" if not METRICS[results.cell.measure].has_times and row.all_passed else "undecided"


def _notes(plan: Plan, results: CellResults, row: Evidence) -> list[str]:
    cell, metric, arms = results.cell, METRICS[results.cell.measure], (plan.arms[0], row.candidate)
    notes = [*validity.failure_notes(*arms, row.runs), *row.doubts, *row.samples.notes]
    if row.comparison:
        notes += [*row.comparison.notes, *validity.transport_note(*arms, row.runs)]
    if row.comparison or (row.samples.pairs and not metric.has_times):
        notes += metric.notes(cell)
    had_spent = plan.method == "capped" or looks(cell.min_pairs, cell.max_pairs) == 1
    if row.candidate.name in cell.extensions and had_spent and cell.max_pairs > 1:
        notes.append("Its first pairs had already spent their 5 % chance of a false alarm, and extending adds to that.")
    return notes
