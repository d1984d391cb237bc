"""The rows of the delta table: one for each cell and candidate."""

from collections.abc import Iterator
from statistics import median
from typing import Any, Literal

from msgspec.structs import asdict

from rcclab_analysis.report.patterns import find_patterns
from rcclab_analysis.report.progress import cell_notes, progress_notes
from rcclab_analysis.report.proof import ArmCheck, row_checks
from rcclab_analysis.results.plan import Arm, Cell, Measure, Plan
from rcclab_analysis.results.reading import CellResults, Recorded
from rcclab_analysis.stats.choices import Statistic
from rcclab_analysis.stats.comparison import Comparison
from rcclab_analysis.stats.estimate import Estimate
from rcclab_analysis.stats.losses import Loss
from rcclab_analysis.stats.rule import Verdict
from rcclab_analysis.traces.explanation import ExplainedRow, Reason
from rcclab_analysis.traces.sweep import explain_row
from rcclab_analysis.verdict import validity
from rcclab_analysis.verdict.gate import Outcome
from rcclab_analysis.verdict.judgement import Judgement
from rcclab_analysis.verdict.notes import Note
from rcclab_analysis.verdict.samples import transfer_values
from rcclab_analysis.verdict.times import compare_samples

_LIBRARY_SETTINGS = ("library", "overlay", "image", "env.NCCL_", "env.RCCL_")


class SizeRow(Estimate, frozen=True, kw_only=True):
    """One message size of an rccl-tests row. Bandwidths are in GB/s, and the delta is of time."""

    size: int
    baseline_seconds: float
    candidate_seconds: float
    baseline_bus_bandwidth: float
    candidate_bus_bandwidth: float


class Row(Estimate, frozen=True, kw_only=True):
    """One candidate against the baseline in one cell. An `invalid` row has no numbers."""

    cell: str
    model: str
    nodes: int | None
    note: str
    settings: dict[str, str]
    """The cell's values of the settings that vary between cells."""
    measure: Measure
    baseline: str
    candidate: str
    pairs: int
    statistic: Statistic | None = None
    """What its verdict, seconds, delta and interval rest on."""
    baseline_seconds: float | None = None
    candidate_seconds: float | None = None
    delta_seconds: float | None = None
    verdict: Verdict
    gate: Outcome | None
    """The outcome against the threshold, in a sweep that is a gate."""
    loss: Loss | None
    reason: Reason | None = None
    explanation: str | None = None
    """The reason as a sentence, from the traces of its profiled runs."""
    rule: Literal["sequential"] = "sequential"
    confidence_percent: float | None = None
    mean_delta_percent: float | None = None
    median_delta_percent: float | None = None
    baseline_median_seconds: float | None = None
    candidate_median_seconds: float | None = None
    pairs_needed: int | None = None
    """About how many more pairs an undecided row needs."""
    warmup: int | None
    """The steps that were dropped from each run."""
    baseline_failed: int
    candidate_failed: int
    notes: tuple[Note, ...]
    checks: tuple[ArmCheck, ...]
    """What was `proved`, `failed` or `unchecked` for each arm."""
    sizes: tuple[SizeRow, ...]
    """The message sizes of rccl-tests."""
    judged: Judgement
    traced: ExplainedRow | None
    """With `judged`, the source of the fields above. Neither is printed."""

    @property
    def counted(self) -> set[int]:
        """The numbers of the runs in its pairs."""
        return {run.number for pair in self.judged.samples.pairs for run in pair}

    @property
    def outcome(self) -> Outcome | Verdict:
        """What a reader is told first. A gate goes by its threshold, so it can pass a row of any verdict."""
        return self.gate or self.verdict

    def has(self, code: str) -> bool:
        return any(note.code == code for note in self.notes)

    def public_fields(self) -> dict[str, Any]:
        """Return the row as JSON, CSV and DataFrames have it."""
        fields = asdict(self) | {"notes": tuple(note.text for note in self.notes)}
        del fields["judged"], fields["traced"]
        return fields


def judged_row(recorded: Recorded, results: CellResults, judged: Judgement) -> Row:
    plan, cell, comparison = recorded.plan, results.cell, judged.comparison
    baseline, candidate = plan.arms[0], judged.candidate
    traced = None
    if recorded.path and comparison:
        traced = explain_row(recorded.path, results, (baseline.name, candidate.name), comparison.delta_percent)
    return Row(
        cell=cell.name,
        model=cell.model,
        nodes=cell.nodes or None,
        note=cell.note,
        settings=cell.settings,
        measure=cell.measure,
        baseline=baseline.name,
        candidate=candidate.name,
        pairs=len(judged.samples.pairs),
        verdict=judged.verdict,
        gate=judged.gate.outcome if judged.gate else None,
        loss=judged.loss,
        reason=traced.reason if traced else None,
        explanation=traced.summary if traced else None,
        warmup=judged.warmup,
        baseline_failed=len(validity.failed_runs(baseline, judged.runs)),
        candidate_failed=len(validity.failed_runs(candidate, judged.runs)),
        notes=tuple(dict.fromkeys(_notes(plan, results, judged))),
        checks=tuple(row_checks(baseline.name, judged)),
        sizes=tuple(_size_rows(judged)) if comparison and judged.samples.sizes else (),
        judged=judged,
        traced=traced,
        **(_numbers(comparison, judged.samples.in_seconds) if comparison else {}),
    )


def _numbers(comparison: Comparison, in_seconds: bool) -> dict[str, Any]:
    numbers = comparison.numbers | {
        name: getattr(comparison, name) for name in ("statistic", "confidence_percent", "pairs_needed")
    }
    medians = comparison.medians
    if in_seconds:
        old, new = comparison.baseline_seconds, comparison.candidate_seconds
        numbers |= {"baseline_seconds": old, "candidate_seconds": new, "delta_seconds": new - old}
        numbers |= {"baseline_median_seconds": medians.baseline, "candidate_median_seconds": medians.candidate}
    return numbers | {
        "mean_delta_percent": comparison.means.delta_percent,
        "median_delta_percent": medians.delta_percent,
    }


def _notes(plan: Plan, results: CellResults, judged: Judgement) -> Iterator[Note]:
    record, decision = results.record, judged.gate
    ended_the_cell = results.failed and record and any(run.final and run.cause == record.cause for run in judged.runs)
    explained = bool(judged.invalid or judged.has("failed-log") or (ended_the_cell and judged.has("given-up")))
    if decision:
        # The notes that follow give the reason for a row that is invalid or whose arm was given up.
        why = "" if explained else f": {decision.reason.rstrip('. :')}"
        yield Note("gate", "info", f"Gate: {decision.outcome}{why}.")
    yield from judged.invalid
    yield from progress_notes(results, len(judged.samples.pairs), explained=explained)
    yield from judged.notes
    arms_that_ran = {run.arm for run in judged.runs if run.status == "ok" and run.purpose == "timed"}
    if len(arms_that_ran) == 2 and not judged.pairs_run and record and record.state == "done":
        yield Note(
            "unpaired", "info", f"This arm never ran in one round with {plan.arms[0].name}, so they have no pair."
        )
    warnings = decision.warnings if decision else ()
    yield from warnings
    if (
        judged.comparison
        and _is_control(plan, results.cell, judged.candidate)
        and judged.verdict in ("slower", "faster")
    ):
        yield Note("control", "info", "One node is the control: this change is not a network effect.")
    if judged.comparison and judged.warmup is not None:
        patterns = find_patterns(judged.samples, judged.comparison, judged.warmup)
        yield from (note for note in patterns if all(note.code != warning.code for warning in warnings))
    yield from _trainer_notes(plan, judged)
    for run in judged.runs:
        # Without the arm's name, the rows of many arms can share one footnote.
        whose = "The candidate" if len(plan.arms) > 2 and run.arm == judged.candidate.name else run.arm
        yield from (Note("run", "info", f"{whose}: {text}") for text in run.notes if run.status == "ok")
    yield from cell_notes(results)


def _trainer_notes(plan: Plan, judged: Judgement) -> Iterator[Note]:
    """Say what was not checked, and how much device memory each arm took."""
    pairs = judged.samples.pairs
    steps = [step for pair in pairs for run in pair if run.log_format for rank in run.ranks for step in rank.steps]
    if judged.comparison and steps and all(step.loss is None for step in steps) and "loss-differs" not in plan.allow:
        yield Note("no-loss", "info", "No loss was seen, so an arm that computes wrong values would go unnoticed.")
    faster = judged.verdict == "faster" and "work-differs" not in plan.allow
    if faster and all(run.by_probe for pair in pairs for run in pair):
        yield Note("work-unseen", "info", "The batch size was not seen. Check that a step does the same work in both.")
    peaks = {side[0].arm: max(run.peak_memory_bytes or 0 for run in side) for side in zip(*pairs, strict=True)}
    if shown := [f"{peak / 2**30:.2f} GiB in {arm}" for arm, peak in peaks.items() if peak]:
        yield Note("peak-memory", "info", f"Peak device memory: {' and '.join(shown)}.")


def _is_control(plan: Plan, cell: Cell, candidate: Arm) -> bool:
    """One node is a control only beside cells of several, and for arms that differ in the library or its settings."""
    differing = {key for key, _ in plan.arms[0].settings.items() ^ candidate.settings.items()}
    of_the_library = any(key.startswith(_LIBRARY_SETTINGS) for key in differing)
    return cell.nodes == 1 and of_the_library and any(other.nodes > 1 for other in plan.cells)


def _size_rows(judged: Judgement) -> Iterator[SizeRow]:
    rates = {run.number: transfer_values(run, "bus_bandwidth") for pair in judged.samples.pairs for run in pair}
    for size, samples in sorted(judged.samples.sizes.items()):
        comparison = compare_samples(samples, judged.rule)
        old, new = (median(rates[run.number][size] for run in side) for side in zip(*samples.pairs, strict=True))
        yield SizeRow(
            size=size,
            baseline_seconds=comparison.baseline_seconds,
            candidate_seconds=comparison.candidate_seconds,
            baseline_bus_bandwidth=old,
            candidate_bus_bandwidth=new,
            **comparison.numbers,
        )
