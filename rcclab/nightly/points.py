"""Turn a finished sweep into a night's record."""

import hashlib
import math
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from rcclab.launch import Launch
from rcclab_analysis.history.records import Night, Point, Side
from rcclab_analysis.history.series import creep_note, split_series, undecided_note
from rcclab_analysis.results.reading import CellResults, Recorded
from rcclab_analysis.verdict.judgement import Judgement, judge_cell


def night_points(recorded: Recorded, launch: Launch) -> Iterator[Point]:
    plan = recorded.plan
    for results in recorded.cells:
        for arm, judged in enumerate(judge_cell(plan, results), 1):
            assert judged.gate
            outcome, reason, _ = judged.gate
            allocations = results.record.allocations if results.record else ()
            point = Point(
                cell=results.cell.name,
                baseline=_side(recorded, launch, 0),
                candidate=_side(recorded, launch, arm),
                setup=_setup(recorded, launch, results, arm),
                nodes=tuple(dict.fromkeys(node for allocation in allocations for node in allocation.nodes)),
                pairs=0 if judged.invalid else len(judged.samples.pairs),
                threshold_percent=results.cell.gate.threshold_percent,
                outcome=outcome,
                reason=reason,
            )
            yield _with_numbers(point, judged)


def with_trends(night: Night, earlier: Sequence[Night]) -> Night:
    """Add what tonight shows only together with the nights before it."""
    notes, crept = list(night.notes), set()
    for series in split_series([*earlier, night]):
        if series.entries[-1].night is night:
            creep = creep_note(series)
            notes += filter(None, [creep, undecided_note(series)])
            crept |= {(series.cell, series.candidate)} if creep else set()
    points = tuple(replace(point, creep_told=(point.cell, point.candidate.arm) in crept) for point in night.points)
    return replace(night, points=points, notes=tuple(notes))


def _with_numbers(point: Point, judged: Judgement) -> Point:
    if not judged.comparison:
        return point
    medians, in_seconds = judged.comparison.medians, judged.samples.in_seconds
    low, high = (1 + end / 100 for end in interval) if (interval := judged.rule.interval(medians)) else (None, None)
    return replace(
        point,
        baseline_seconds=medians.baseline if in_seconds else None,
        candidate_seconds=medians.candidate if in_seconds else None,
        ratio=medians.candidate / medians.baseline,
        low=low,
        high=high,
        pair_ratios=tuple(map(math.exp, medians.log_ratios)),
    )


def _side(recorded: Recorded, launch: Launch, index: int) -> Side:
    arm = launch.arms[index]
    build = recorded.builds.get(arm.name)
    return Side(
        arm=arm.name,
        commit=arm.recipe.commit if arm.recipe else None,
        image=(build and build.image) or arm.image,
        image_id=build.image_id if build else None,
    )


def _setup(recorded: Recorded, launch: Launch, results: CellResults, arm: int) -> str:
    """Digest what would change the ratio's meaning. Pairs, thresholds, time limits and notes would not."""
    cell, spec, baseline = results.cell, launch.cells[results.cell.index], launch.arms[0]
    if build := recorded.builds.get(baseline.name):
        held: object = build.key
    else:  # A tag, or the host's own library, can change under one name. So go by what the ranks had mapped.
        ranks = [rank for run in results.runs if run.arm == baseline.name and run.status == "ok" for rank in run.ranks]
        held = baseline.image, sorted({library.sha256 or "" for rank in ranks for library in rank.libraries})
    recipe = launch.arms[arm].recipe
    parts = (
        held,
        recipe and (recipe.base_image, recipe.cmake, recipe.gpu_targets, recipe.rdma_core),
        (cell.nodes, cell.measure, cell.steps, cell.warmup, cell.sizes, cell.gpu, spec.slurm.constraint),
        [(one.argv, one.workdir, one.env, one.append) for one in (spec.programs[0], spec.programs[arm])],
    )
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:16]
