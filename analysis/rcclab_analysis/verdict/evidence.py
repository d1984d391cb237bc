"""What the runs so far show of each candidate against the baseline. The verdict, gate and race all start from this."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from rcclab_analysis.results.pairs import Pair, pairs_by_arm
from rcclab_analysis.results.plan import Arm, Cell, Extension, Plan
from rcclab_analysis.results.records import Check, Run
from rcclab_analysis.results.steps import cell_warmup
from rcclab_analysis.stats.choices import Statistic
from rcclab_analysis.stats.comparison import Comparison
from rcclab_analysis.stats.losses import Loss
from rcclab_analysis.stats.rule import Rule
from rcclab_analysis.verdict import difference, likeness, times, validity
from rcclab_analysis.verdict.libraries import compare_libraries
from rcclab_analysis.verdict.metrics import METRICS
from rcclab_analysis.verdict.notes import Note, worst_first
from rcclab_analysis.verdict.samples import Samples


@dataclass(frozen=True)
class Evidence:
    candidate: Arm
    runs: list[Run]
    """The timed and smoke runs of the baseline and this candidate."""
    pairs_run: int
    """With those that were left out of `samples`."""
    limits: Extension | Cell
    """Whichever sets the row's `min_pairs` and `max_pairs`."""
    rule: Rule
    warmup: int | None
    samples: Samples
    notes: list[Note]
    checks: list[Check]
    """Claims about the two arms together. Each stands in place of the runs' own check of that name."""
    loss: Loss | None
    comparison: Comparison | None

    def has(self, code: str) -> bool:
        return any(note.code == code for note in self.notes)

    @property
    def invalid(self) -> list[Note]:
        return [note for note in self.notes if note.severity == "invalid"]

    @property
    def doubts(self) -> list[Note]:
        return [note for note in self.notes if note.severity == "doubt"]

    @property
    def all_passed(self) -> bool:
        return bool(self.samples.pairs) and not any(run.status == "failed" or run.late_cause for run in self.runs)


def gather(
    plan: Plan, cell: Cell, runs: Sequence[Run], candidates: Iterable[Arm], statistic: Statistic = "mean"
) -> list[Evidence]:
    warmup = cell_warmup(cell, runs) if METRICS[cell.measure].has_steps else None
    pairs = pairs_by_arm(plan, runs)
    by_arm: defaultdict[str, list[Run]] = defaultdict(list)
    for run in runs:
        if run.purpose in ("timed", "smoke"):
            by_arm[run.arm].append(run)
    rows = []
    for arm in candidates:
        own = sorted(by_arm[plan.arms[0].name] + by_arm[arm.name], key=attrgetter("number"))
        rows.append(_row(plan, cell, arm, own, pairs[arm.name], warmup, statistic))
    return rows


def _row(
    plan: Plan,
    cell: Cell,
    candidate: Arm,
    own: list[Run],
    pairs: list[Pair],
    warmup: int | None,
    statistic: Statistic,
) -> Evidence:
    baseline, limits = plan.arms[0], cell.extensions.get(candidate.name, cell)
    metric = METRICS[cell.measure]
    current, notes = likeness.current_pairs(pairs)
    samples = metric.samples(cell, current, warmup or 0)
    if warmup is not None:
        samples = times.without_short_pairs(cell, samples, plan.margin_percent, warmup)
    notes += validity.run_notes(baseline, candidate, own, in_race=plan.goal == "best")
    counted = own if _voids(notes) else [run for pair in current for run in pair]
    libraries = compare_libraries(plan, baseline, candidate, counted)
    notes += [*samples.notes, *libraries.notes, *likeness.outdated(current, own), *likeness.moved_level(samples)]
    if current and not samples.pairs:
        notes.append(Note("nothing-to-compare", "invalid", "No pair has values that can be compared."))
    notes += likeness.unlike_work(plan, current)
    loss = likeness.check_loss(current, last_pair=len(pairs) >= limits.max_pairs)
    if "loss-differs" not in plan.allow:
        notes += likeness.loss_notes(current, loss)
    rule, comparison = times.row_rule(plan, cell, candidate.name, samples.pairs), None
    if samples.pairs and not _voids(notes):
        remarks: Sequence[Note] = ()
        if metric.has_times:
            comparison, remarks = times.compare_times(cell, samples, rule, statistic, warmup)
        notes += difference.missing_evidence(plan, cell, candidate, counted, comparison)
        if _voids(notes):
            comparison = None
        else:
            notes += [*remarks, *metric.notes(cell)]
    return Evidence(
        candidate=candidate,
        runs=own,
        pairs_run=len(pairs),
        limits=limits,
        rule=rule,
        warmup=warmup,
        samples=samples,
        notes=worst_first(notes),
        checks=[libraries.check] if libraries.check else [],
        loss=loss.loss,
        comparison=comparison,
    )


def _voids(notes: Iterable[Note]) -> bool:
    return any(note.severity == "invalid" for note in notes)
