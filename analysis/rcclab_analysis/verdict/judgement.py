"""Judge one arm of one cell. Stopping and the report both come here, so they cannot disagree."""

from collections.abc import Sequence
from dataclasses import dataclass

from rcclab_analysis.results.pairs import arm_pairs
from rcclab_analysis.results.plan import Arm, Cell, Plan
from rcclab_analysis.results.records import Run
from rcclab_analysis.results.steps import cell_warmup
from rcclab_analysis.stats.choices import Statistic
from rcclab_analysis.stats.comparison import Comparison, decide
from rcclab_analysis.stats.effect import Verdict, look_alpha
from rcclab_analysis.verdict import validity
from rcclab_analysis.verdict.samples import Samples, step_samples, transfer_samples


@dataclass(frozen=True)
class Judgement:
    """What the runs so far say of one candidate."""

    candidate: Arm
    runs: list[Run]
    """Of the baseline and this candidate."""
    warmup: int | None
    samples: Samples
    invalid: list[str]
    """Why there can be no verdict."""
    comparison: Comparison | None
    verdict: Verdict


def judge(plan: Plan, cell: Cell, runs: Sequence[Run], statistic: Statistic = "median") -> list[Judgement]:
    """Judge each arm after the first."""
    warmup = cell_warmup(cell, runs) if cell.measure == "steps" else None
    return [_judge(plan, cell, runs, candidate, warmup, statistic) for candidate in plan.arms[1:]]


def compare_samples(plan: Plan, cell: Cell, samples: Samples, statistic: Statistic = "median") -> Comparison:
    """Compare at the level that the plan fixes: by the cell's cap, and for a nightly gate by its rows too."""
    alpha = look_alpha(cell.min_pairs, cell.max_pairs) / (plan.gate_rows or 1)
    return decide(samples.baseline, samples.candidate, alpha, statistic, plan.margin_percent, samples.resolution)


def _judge(
    plan: Plan, cell: Cell, runs: Sequence[Run], candidate: Arm, warmup: int | None, statistic: Statistic
) -> Judgement:
    baseline = plan.arms[0]
    own = [run for run in runs if run.arm in (baseline.name, candidate.name)]
    pairs = arm_pairs(plan, runs, candidate.name)
    if warmup is not None:
        samples = step_samples(pairs, warmup)
    else:
        samples = transfer_samples(pairs, cell.sizes) if cell.measure == "bandwidth" else Samples(pairs)
    invalid = validity.invalid_reasons(baseline, candidate, own)
    if pairs and not samples.pairs:
        invalid.append("No pair has values that can be compared.")
    comparison = compare_samples(plan, cell, samples, statistic) if samples.baseline and not invalid else None
    verdict: Verdict = "invalid" if invalid else comparison.verdict if comparison else "undecided"
    if cell.measure == "markers" and pairs and not invalid and not any(run.status == "failed" for run in own):
        verdict = "same"
    return Judgement(candidate, own, warmup, samples, invalid, comparison, verdict)
