"""The nightly gate: is the candidate slower by more than the threshold, or does it fail where the baseline runs?

The driver stops by this rule too. Stopping by the report's rule and correcting for the rows afterwards would end a
cell before its interval was narrow enough, and miss most regressions.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from rcclab_analysis import wording
from rcclab_analysis.results.causes import cause_named
from rcclab_analysis.results.plan import Cell, Plan
from rcclab_analysis.results.reading import CellResults
from rcclab_analysis.results.records import Run
from rcclab_analysis.stats.effect import Effect, look_alpha
from rcclab_analysis.verdict.evidence import Evidence

Outcome = Literal["pass", "regression", "broken", "undecided", "invalid"]
"""`broken`: the candidate fails where the baseline runs. `invalid`: there is no valid pair."""


class Decision(NamedTuple):
    outcome: Outcome
    reason: str


def level(cell: Cell, rows: int) -> float:
    """Return the two-sided level of one look at one row.

    Only the slow side can fail a night. So medians and means each spend half of this, and a night's budget holds.
    """
    return look_alpha(cell.min_pairs, cell.max_pairs) / rows


def by_effects(medians: Effect, means: Effect, alpha: float, threshold_percent: float) -> Outcome:
    """Either statistic can fail a row, and both must pass it: medians alone hide rare stalls."""
    both = {_by_effect(effect, alpha, threshold_percent) for effect in (medians, means)}
    return "regression" if "regression" in both else "undecided" if "undecided" in both else "pass"


def by_times(plan: Plan, cell: Cell, judged: Evidence) -> Outcome:
    """Return what the pairs so far say. The driver runs another while this is `undecided`."""
    if judged.invalid:
        return "invalid"
    if not (comparison := judged.comparison):
        return "pass" if judged.all_passed else "undecided"
    return by_effects(comparison.medians, comparison.means, _level(plan, cell), cell.gate.threshold_percent)


def decide(plan: Plan, results: CellResults, judged: Evidence) -> Decision:
    """Return the gate's word on one row, with its reason as a phrase."""
    record = results.record
    if record and record.unbuilt_arm == judged.candidate.name:
        return Decision("broken", f"{record.unbuilt_arm} does not build")
    if record and record.state == "failed" and (run := _own_failure(plan, judged)):
        return Decision("broken", f"{run.arm} fails where {plan.arms[0].name} runs ({run.cause}): {run.detail}")
    if judged.invalid:
        return Decision("invalid", judged.invalid[0].rstrip("."))
    if not judged.samples.pairs:
        if not record or record.state == "running":
            return Decision("undecided", "no pair has finished yet")
        cause = "" if record.cause in (None, "unknown") else f" ({record.cause})"
        return Decision("invalid", f"no valid pair{cause}{': ' * bool(record.detail)}{record.detail}")
    outcome = by_times(plan, results.cell, judged)
    return Decision(outcome, _reason(plan, results.cell, judged, outcome))


def regressed(plan: Plan, cell: Cell, judged: Evidence) -> Effect | None:
    """Return the statistic that makes the row a regression, if one does: the medians, where both do."""
    effects = (judged.comparison.medians, judged.comparison.means) if judged.comparison else ()
    alpha, threshold = _level(plan, cell), cell.gate.threshold_percent
    return next((effect for effect in effects if _by_effect(effect, alpha, threshold) == "regression"), None)


def exit_code(outcomes: Iterable[Outcome]) -> int:
    """A regression comes first, so that a cell with no pair does not hide it."""
    found = set(outcomes)
    return 1 if found & {"regression", "broken"} else 3 if "invalid" in found else 0


def _level(plan: Plan, cell: Cell) -> float:
    return level(cell, plan.gate_rows or 1)


def _by_effect(effect: Effect, alpha: float, threshold: float) -> Outcome:
    if not (interval := effect.interval(alpha)):
        return "undecided"
    if interval[0] > 0 and effect.delta_percent > threshold:
        return "regression"
    return "pass" if interval[1] < threshold else "undecided"


def _reason(plan: Plan, cell: Cell, judged: Evidence, outcome: Outcome) -> str:
    if not (comparison := judged.comparison):
        return "both arms ran" if outcome == "pass" else "some runs failed, and passed on another try"
    alpha, threshold = _level(plan, cell), cell.gate.threshold_percent
    by_means = _by_effect(comparison.medians, alpha, threshold) != outcome
    effect = comparison.means if by_means else comparison.medians
    interval = wording.interval(*(effect.interval(alpha) or (None, None))) or "no interval"
    stands = {"regression": "is above", "pass": "is below"}.get(outcome, "cannot be told from")
    return (
        f"{wording.percent(effect.delta_percent)}{' by means' * by_means} ({interval}, "
        f"{wording.counted(comparison.pairs, 'pair')}) {stands} the threshold of {threshold:.3g} %"
    )


def _own_failure(plan: Plan, judged: Evidence) -> Run | None:
    """Return the candidate's last run, if it failed on nodes where the baseline ran and never failed in that way."""
    own = [run for run in judged.runs if run.arm == judged.candidate.name]
    if not own or not _is_the_arms_fault(last := own[-1]):
        return None
    baseline = [run for run in judged.runs if run.arm == plan.arms[0].name and run.allocation == last.allocation]
    runs_well = baseline and baseline[-1].status == "ok" and all(run.cause != last.cause for run in baseline)
    return last if runs_well else None


def _is_the_arms_fault(run: Run) -> bool:
    # Socket fallback and wrong values count against the arm. A failed proof does not.
    if run.status == "invalid":
        return run.cause == "socket-fallback" or not any(check.outcome == "failed" for check in run.checks)
    return run.status == "failed" and not cause_named(run.cause).site
