"""What the runs so far show of one candidate against the baseline. The verdict and the gate both start from this."""

from collections.abc import Sequence
from dataclasses import dataclass

from rcclab_analysis.results.pairs import arm_pairs
from rcclab_analysis.results.plan import Arm, Cell, Plan
from rcclab_analysis.results.records import Run
from rcclab_analysis.results.steps import cell_warmup
from rcclab_analysis.stats.choices import Statistic
from rcclab_analysis.stats.comparison import Comparison, decide
from rcclab_analysis.stats.effect import look_alpha
from rcclab_analysis.verdict import validity
from rcclab_analysis.verdict.metrics import METRICS
from rcclab_analysis.verdict.samples import Samples


@dataclass(frozen=True)
class Evidence:
    candidate: Arm
    runs: list[Run]
    """Of the baseline and this candidate."""
    warmup: int | None
    samples: Samples
    invalid: list[str]
    """Why there can be no verdict."""
    comparison: Comparison | None

    @property
    def all_passed(self) -> bool:
        return bool(self.samples.pairs) and not any(run.status == "failed" for run in self.runs)


def gather(plan: Plan, cell: Cell, runs: Sequence[Run], candidate: Arm, statistic: Statistic = "median") -> Evidence:
    baseline, metric = plan.arms[0], METRICS[cell.measure]
    own = [run for run in runs if run.arm in (baseline.name, candidate.name)]
    pairs = arm_pairs(plan, runs, candidate.name)
    warmup = cell_warmup(cell, runs) if metric.has_steps else None
    samples = metric.samples(cell, pairs, warmup or 0)
    invalid = validity.invalid_reasons(baseline, candidate, own)
    if pairs and not samples.pairs:
        invalid.append("No pair has values that can be compared.")
    comparison = compare_samples(plan, cell, samples, statistic) if samples.baseline and not invalid else None
    return Evidence(candidate, own, warmup, samples, invalid, comparison)


def compare_samples(plan: Plan, cell: Cell, samples: Samples, statistic: Statistic = "median") -> Comparison:
    """Compare at the level that the plan fixes: by the cell's cap, and for a nightly gate by its rows too."""
    alpha = look_alpha(cell.min_pairs, cell.max_pairs) / (plan.gate_rows or 1)
    return decide(samples.baseline, samples.candidate, alpha, statistic, plan.margin_percent, samples.resolution)
