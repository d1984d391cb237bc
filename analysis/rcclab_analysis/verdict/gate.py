"""The nightly gate: is the candidate slower by more than the threshold, or does it fail where the baseline runs?

The driver stops by this rule too. Stopping by the report's rule and correcting for the rows afterwards would end a
cell before its interval was narrow enough, and miss most regressions.
"""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from rcclab_analysis import wording
from rcclab_analysis.results.plan import Cell, Noise, Plan, Probe
from rcclab_analysis.results.reading import CellResults
from rcclab_analysis.results.records import Run
from rcclab_analysis.stats.comparison import Comparison
from rcclab_analysis.stats.effect import Effect, Spread
from rcclab_analysis.stats.rules import Rule, floored
from rcclab_analysis.verdict import validity
from rcclab_analysis.verdict.evidence import Evidence
from rcclab_analysis.verdict.stragglers import find_stragglers, straggler_notes

Outcome = Literal["pass", "regression", "broken", "undecided", "invalid"]
"""`broken`: the candidate fails where the baseline runs. `invalid`: there is no valid pair."""

PROBE_PAIRS = 4
"""After this many, a step of a bisection goes by the side that its delta is on."""
_WRONG_PROBE = 0.01
_WRONG_PASS_ON_ONE_PAIR = 0.03


class Decision(NamedTuple):
    outcome: Outcome
    reason: str
    warnings: tuple[str, ...] = ()
    """Signs of trouble that the outcome does not show. A night with one is not silent."""


def decide(plan: Plan, results: CellResults, row: Evidence) -> Decision:
    """Return the gate's outcome for one row, with its reason as a phrase."""
    outcome, reason = _outcome(plan, results, row)
    return Decision(outcome, reason, tuple(_warnings(plan, results, row, outcome)))


def by_times(cell: Cell, row: Evidence) -> Outcome:
    """Return what the pairs so far say. The driver runs another while this is `undecided`."""
    if row.invalid:
        return "invalid"
    if not (comparison := row.comparison):
        return "pass" if row.all_passed else "undecided"
    if cell.gate.probe:
        return _by_probe(comparison, cell.gate.probe, cell.gate.threshold_percent)
    if regressed(cell, row):
        return "regression"
    if row.loss_in_doubt:
        return "undecided"
    effects, threshold = (comparison.medians, comparison.means), cell.gate.threshold_percent
    below = all(_by_effect(effect, row.rule, threshold) == "pass" for effect in effects)
    return "pass" if below or passes_on_one_pair(cell, row) else "undecided"


def regressed(cell: Cell, row: Evidence) -> Effect | None:
    """Return the statistic that makes the row a regression, if one does. Medians alone would hide rare stalls."""
    effects = (row.comparison.medians, row.comparison.means) if row.comparison else ()
    threshold = cell.gate.threshold_percent
    return next((effect for effect in effects if _by_effect(effect, row.rule, threshold) == "regression"), None)


def passes_on_one_pair(cell: Cell, row: Evidence) -> bool:
    """Whether the first pair is well below the threshold, by the noise of recent nights, with no sign of trouble."""
    noise, comparison = cell.gate.history.get(row.candidate.name), row.comparison
    if not (noise and comparison and comparison.pairs == 1 and row.all_passed) or row.doubts or row.samples.doubts:
        return False
    threshold = cell.gate.threshold_percent
    return all(
        effect.delta_percent < threshold / 2
        and effect.around(spread.half_width(_WRONG_PASS_ON_ONE_PAIR, 1))[1] < threshold
        for effect, spread in _with_noise(comparison, noise).values()
    )


def exit_code(outcomes: Iterable[Outcome]) -> int:
    """A regression comes first, so that a cell with no pair does not hide it."""
    found = set(outcomes)
    return 1 if found & {"regression", "broken"} else 3 if "invalid" in found else 0


def _outcome(plan: Plan, results: CellResults, row: Evidence) -> tuple[Outcome, str]:
    record = results.record
    if record and record.unbuilt_arm == row.candidate.name:
        return "broken", f"{record.unbuilt_arm} does not build"
    if run := _own_failure(plan, results, row):
        cause, detail = (run.late_cause, run.late_detail) if run.status == "ok" else (run.cause, run.detail)
        return "broken", f"{run.arm} fails where {plan.arms[0].name} runs ({cause}): {detail}"
    if row.invalid:
        return "broken" if row.loss_diverged and len(row.invalid) == 1 else "invalid", row.invalid[0].rstrip(".")
    if not row.samples.pairs:
        if not record or record.state == "running":
            return "undecided", "no pair has finished yet"
        ended = validity.last_failure(row.candidate, row.runs) or record
        why = "" if ended.cause in (None, "unknown") else f" ({ended.cause})"
        return "invalid", f"no valid pair{why}{': ' * bool(ended.detail)}{ended.detail}"
    outcome = by_times(results.cell, row)
    if results.unseen_runs and outcome != "regression":
        return "invalid", f"the records of {wording.counted(results.unseen_runs, 'run')} cannot be seen from here"
    return outcome, _reason(results.cell, row, outcome)


def _by_effect(effect: Effect, rule: Rule, threshold: float) -> Outcome:
    interval, bound = rule.interval(effect), rule.upper_bound(effect)
    if interval and interval[0] > 0 and effect.delta_percent > threshold and not rule.is_too_early(effect):
        return "regression"
    return "pass" if bound is not None and bound < threshold else "undecided"


def _by_probe(comparison: Comparison, probe: Probe, threshold: float) -> Outcome:
    effect, spread = _with_noise(comparison, probe.noise)[probe.statistic]
    distance = effect.log_ratio - math.log1p(threshold / 100)
    if effect.pairs < PROBE_PAIRS and abs(distance) <= max(
        spread.half_width(_WRONG_PROBE, effect.pairs), effect.rounding
    ):
        return "undecided"
    return "regression" if distance > 0 else "pass"


def _with_noise(comparison: Comparison, noise: Noise) -> dict[str, tuple[Effect, Spread]]:
    return {
        "median": (comparison.medians, floored(Spread(noise.by_medians, noise.degrees_of_freedom))),
        "mean": (comparison.means, floored(Spread(noise.by_means, noise.degrees_of_freedom))),
    }


def _reason(cell: Cell, row: Evidence, outcome: Outcome) -> str:
    if not (comparison := row.comparison):
        return "both arms ran" if outcome == "pass" else "some runs failed, and passed on another try"
    threshold = cell.gate.threshold_percent
    if cell.gate.probe:
        by_means = cell.gate.probe.statistic == "mean"
    else:
        by_medians, by_means_alone = (
            _by_effect(one, row.rule, threshold) for one in (comparison.medians, comparison.means)
        )
        by_means = by_medians != outcome == by_means_alone
    effect = comparison.means if by_means else comparison.medians
    interval = wording.interval(*(row.rule.interval(effect) or (None, None))) or "no interval"
    stands = {"regression": "is above", "pass": "is below"}.get(outcome, "cannot be told from")
    return (
        f"{wording.percent(effect.delta_percent)}{' by means' * by_means} ({interval}, "
        f"{wording.counted(comparison.pairs, 'pair')}) {stands} the threshold of {threshold:.3g} %"
        + ", by the noise of recent nights"
        * passes_on_one_pair(cell, row)
    )


def _own_failure(plan: Plan, results: CellResults, row: Evidence) -> Run | None:
    """Return a run of the candidate that failed on nodes where the baseline ran, and never failed in that way.

    It is the failure that ended the row, or the last of several. One failure that a retry got past may be the nodes'.
    """
    own = [run for run in row.runs if run.arm == row.candidate.name]
    faults = [run for run in own if validity.is_the_arms_fault(run) and _baseline_ran_well(plan, row, run)]
    if not faults:
        return None
    last, cell_failed = faults[-1], results.record is not None and results.record.state == "failed"
    ended_the_row = last is own[-1] and last.status != "ok" and (last.final or cell_failed)
    return last if ended_the_row or (len(faults) > 1 and not validity.faulty_runs(plan.arms[0], row.runs)) else None


def _baseline_ran_well(plan: Plan, row: Evidence, failed: Run) -> bool:
    beside = [run for run in row.runs if run.arm == plan.arms[0].name and run.allocation == failed.allocation]
    cause = failed.cause or failed.late_cause
    return (
        bool(beside) and beside[-1].status == "ok" and all(cause not in (one.cause, one.late_cause) for one in beside)
    )


def _warnings(plan: Plan, results: CellResults, row: Evidence, outcome: Outcome) -> Iterable[str]:
    """Only noise that leaves a small delta undecided, after every pair that the row may have, goes unmentioned."""
    if outcome in ("broken", "invalid"):
        return
    arms = plan.arms[0], row.candidate
    if any(map(validity.lost_its_job, row.runs)) or any(validity.faulty_runs(arm, row.runs) for arm in arms):
        yield from validity.failure_notes(*arms, row.runs)
    yield from (*row.doubts, *row.samples.doubts, *results.warnings, *validity.unproved_libraries(*arms, row.runs))
    comparison, record = row.comparison, results.record
    threshold = results.cell.gate.threshold_percent
    yield from _candidates_stragglers(row, threshold)
    if outcome != "undecided" or not comparison:
        return
    if row.pairs_run < row.limits.max_pairs:
        why = f": {record.detail.rstrip('.')}" if record and record.detail else ""
        yield f"It ended after {row.pairs_run} of {row.limits.max_pairs} pairs{why}."
    elif max(comparison.medians.delta_percent, comparison.means.delta_percent) > threshold:
        yield "Its delta is above the threshold, and it had too few pairs to be sure."


def _candidates_stragglers(row: Evidence, threshold: float) -> list[str]:
    """A node that straggles as much in the baseline's runs is no sign of trouble in the candidate."""
    if row.warmup is None:
        return []
    own = {}
    for node, by_arm in find_stragglers(row.samples, row.warmup).items():
        in_baseline = sum(excess for arm, excess in by_arm.items() if arm != row.candidate.name)
        if 100 * (by_arm.get(row.candidate.name, 0) - in_baseline) > threshold:
            own[node] = by_arm
    return straggler_notes(own)
