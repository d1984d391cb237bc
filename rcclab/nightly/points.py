"""Turn a finished sweep into a night's record."""

import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from rcclab.launch import Launch
from rcclab.nightly.digests import planned_digest, series_digest
from rcclab.nightly.leads import leads
from rcclab.sweep.resolved import CommitKey, followed_commit
from rcclab_analysis.history.records import Night, Point, Side
from rcclab_analysis.history.series import creep_note, split_series, undecided_note
from rcclab_analysis.report.build import Report
from rcclab_analysis.report.rows import Row
from rcclab_analysis.results.reading import CellResults, Recorded
from rcclab_analysis.results.records import Run


def night_points(report: Report, launch: Launch) -> Iterator[Point]:
    for results in report.recorded.cells:
        for arm, row in enumerate(report.rows_of(results.cell.name).values(), 1):
            yield _point(report.recorded, launch, results, arm, row)


def _point(recorded: Recorded, launch: Launch, results: CellResults, arm: int, row: Row) -> Point:
    decision, comparison, followed = row.judged.gate, row.judged.comparison, followed_commit(recorded.plan, arm)
    assert decision
    allocations = results.record.allocations if results.record else ()
    ratio, low, high = (None if percent is None else 1 + percent / 100 for percent in row.numbers.values())
    return Point(
        cell=row.cell,
        baseline=_side(recorded, launch, 0, followed),
        candidate=_side(recorded, launch, arm, followed),
        setup=series_digest(recorded, launch, results, arm),
        planned=planned_digest(launch, results.cell, arm),
        nodes=tuple(dict.fromkeys(node for allocation in allocations for node in allocation.nodes)),
        pairs=0 if row.judged.invalid else row.pairs,
        baseline_seconds=row.baseline_seconds,
        candidate_seconds=row.candidate_seconds,
        statistic=row.statistic or "median",
        ratio=ratio,
        low=low,
        high=high,
        pair_ratios=tuple(map(math.exp, comparison.medians.log_ratios)) if comparison else (),
        mean_pair_ratios=tuple(map(math.exp, comparison.means.log_ratios)) if comparison else (),
        threshold_percent=results.cell.gate.threshold_percent,
        outcome=decision.outcome,
        reason=decision.reason,
        warnings=tuple(note.text for note in decision.warnings),
        hangs=_hangs(results.runs, (row.baseline, row.candidate)),
        explanation=row.explanation,
    )


def with_trends(night: Night, earlier: Sequence[Night], rerun: Sequence[str] = ()) -> Night:
    """Add what tonight shows only together with the nights before it."""
    notes, points = list(night.notes), {}
    every = split_series([*earlier, night])
    for series in every:
        latest, point = series.entries[-1]
        if latest is night:
            creep = creep_note(series)
            notes += filter(None, [creep, undecided_note(series, every)])
            points[series.cell, series.candidate] = replace(
                point, drift_reported=bool(creep), leads=leads(series, rerun)
            )
    return replace(night, points=tuple(points[one.cell, one.candidate.arm] for one in night.points), notes=tuple(notes))


def _hangs(runs: Sequence[Run], arms: Sequence[str]) -> tuple[str, ...]:
    first = {run.arm: run.hang for run in reversed(runs) if run.hang}
    return tuple(f"In {arm}: {first[arm].summary}" for arm in arms if arm in first)


def _side(recorded: Recorded, launch: Launch, index: int, followed: CommitKey | None) -> Side:
    arm = launch.arms[index]
    build = recorded.builds.get(arm.name)
    pinned = arm.source if followed == "source.commit" else arm.recipe
    return Side(
        arm=arm.name,
        commit=pinned.commit if pinned else None,
        image=(build and build.image) or arm.image,
        image_id=build.image_id if build else None,
    )
