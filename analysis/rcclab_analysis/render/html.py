"""The report as one page that needs no network and runs no script."""

import shlex
from collections.abc import Iterator

from rcclab_analysis import plots
from rcclab_analysis.plots.runs import has_loss
from rcclab_analysis.plots.selection import CellView, views
from rcclab_analysis.plots.step_times import step_times
from rcclab_analysis.render import explanation
from rcclab_analysis.render.document import Document
from rcclab_analysis.render.markup import template
from rcclab_analysis.render.pictures import Picture, draw
from rcclab_analysis.render.sections import checks_table, settings_table
from rcclab_analysis.report.build import Report, Reports
from rcclab_analysis.traces.explanation import ExplainedRow

_MOST_CELLS = 8
"""Plots of more cells would make the page slow to write and too big to mail."""
_MOST_BARS = 5


def render(report: Report) -> str:
    plan = report.recorded.plan
    results = Reports({plan.name: report})
    cells = [*views(results, "bandwidth"), *views(results, "steps")]
    cells.sort(key=lambda view: all(row.loss != "diverged" for row in view.rows))
    details = [(view.name, list(_details(results, view))) for view in cells[:_MOST_CELLS]]
    reasons = [
        (row, list(_traces(results, row)) if place < _MOST_CELLS else [])
        for place, row in enumerate(report.explanations)
    ]
    return template("page.html").render(
        page=Document(report),
        plan=plan,
        explanation=explanation,
        reasons=reasons,
        overview=list(_overview(results, report)),
        details=details,
        undrawn=len(cells) - len(details),
        failed=[run for run in report.runs if run.status in ("failed", "invalid", "abandoned") or run.late_cause],
        settings=settings_table(report) if len(plan.arms) > 2 and report.differences else None,
        checks=checks_table(report),
        rerun=shlex.join(plan.rerun),
    )


def _overview(results: Reports, report: Report) -> Iterator[Picture]:
    """The first one stands under the answer."""
    for race in report.races[:_MOST_CELLS]:
        cell = race.best.cell
        if len(race.placed) > 1:
            yield draw(f"Ranking in {cell}", plots.ranking, results, cell)
        if race.effects:
            yield draw(f"Variables in {cell}", plots.variables, results, cell)
    measured = [row for row in report.rows if row.delta_percent is not None]
    timed = [row for row in measured if row.baseline_seconds]
    if all(row.measure == "steps" for row in measured) and not report.races and 0 < len(timed) <= _MOST_BARS:
        yield draw("Time of a step", step_times, results, timed)
    if measured:
        yield draw("Deltas and their intervals", plots.deltas, results)
    if len({row.nodes for row in measured if row.nodes}) > 1 and not report.races:
        yield draw("Overhead against node count", plots.scaling, results)


def _traces(results: Reports, row: ExplainedRow) -> Iterator[Picture]:
    if row.arms:
        yield draw(f"Split of a step in {row.cell}", plots.split, results, row.cell, candidate=row.candidate)
    if row.arms and len(row.arms[0].ranks) > 1:
        yield draw(f"Each device's wait in {row.cell}", plots.waits, results, row.cell, candidate=row.candidate)
    if any(arm.collectives for arm in row.arms):
        yield draw(f"Time by collective in {row.cell}", plots.collectives, results, row.cell, candidate=row.candidate)


def _details(results: Reports, view: CellView) -> Iterator[Picture]:
    cell = view.name
    if view.measure == "bandwidth":
        yield draw(f"Bus bandwidth against message size of {cell}", plots.bandwidth, results, cell)
        return
    yield draw(f"Step-time distribution of {cell}", plots.ecdf, results, cell)
    yield draw(f"Step-time shape of {cell}", plots.violin, results, cell)
    yield draw(f"Timeline of {cell}", plots.timeline, results, cell)
    if has_loss(view):
        yield draw(f"Loss of {cell}", plots.loss, results, cell)
    if sum(bool(rank.steps) for runs in view.runs.values() for rank in runs[0].ranks) > len(view.runs):
        yield draw(f"Ranks by step of {cell}", plots.heatmap, results, cell)
