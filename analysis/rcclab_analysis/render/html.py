"""The report as one page that needs no network and runs no script."""

import shlex
from collections.abc import Callable, Iterator
from functools import partial

from rcclab_analysis import plots
from rcclab_analysis.plots.effects import deltas_size
from rcclab_analysis.plots.race import ranking_size, variables_size
from rcclab_analysis.plots.runs import has_loss
from rcclab_analysis.plots.selection import CellView, views
from rcclab_analysis.plots.step_times import step_times, step_times_size, timed_rows
from rcclab_analysis.render import explanation
from rcclab_analysis.render.document import document
from rcclab_analysis.render.markup import template
from rcclab_analysis.render.pictures import Picture, draw
from rcclab_analysis.render.sections import settings_table
from rcclab_analysis.report.build import Report, Reports
from rcclab_analysis.traces.explanation import ExplainedRow
from rcclab_analysis.verdict.metrics import METRICS

_MOST_CELLS = 8
"""Plots of more cells would make the page slow to write and too big to mail."""
_MOST_BARS = 5


def render(report: Report) -> str:
    plan = report.recorded.plan
    results = Reports({plan.name: report})
    cells = [*views(results, "bandwidth"), *views(results, "steps")]
    cells.sort(key=lambda view: all(row.loss != "diverged" for row in view.rows))
    details = [(view, _details(results, view)) for view in cells[:_MOST_CELLS]]
    overview = list(_overview(results, report))
    return template("page.html").render(
        page=document(report),
        plan=plan,
        reasons=[
            (
                explanation.heading(row),
                row.notes,
                explanation.tables(row),
                _traces(results, row) if place < _MOST_CELLS else [],
            )
            for place, row in enumerate(report.explanations)
        ],
        trace_remark=explanation.REMARK,
        lead=overview[:1],
        overview=overview[1:],
        details=details,
        undrawn=len(cells) - len(details),
        failed=[run for run in report.runs if run.status in ("failed", "invalid", "abandoned") or run.late_cause],
        settings=settings_table(report) if len(plan.arms) > 2 and report.differences else None,
        checked=list(dict.fromkeys((row.cell, check) for row in report.rows for check in row.checks)),
        rerun=shlex.join(plan.rerun),
    )


def _overview(results: Reports, report: Report) -> Iterator[Picture]:
    """The first one stands under the answer."""
    for race in report.races[:_MOST_CELLS]:
        cell = race.best.cell
        if len(race.placed) > 1:
            yield draw(f"Ranking in {cell}", partial(plots.ranking, results, cell), ranking_size(race))
        if race.effects:
            yield draw(f"Variables in {cell}", partial(plots.variables, results, cell), variables_size(race))
    measured = [row for row in report.rows if row.delta_percent is not None]
    of_steps = all(row.measure == "steps" for row in measured)
    if of_steps and not report.races and 0 < len(timed_rows(results)) <= _MOST_BARS:
        yield draw("Time of a step", partial(step_times, results), step_times_size(results))
    if measured:
        yield draw("Deltas and their intervals", partial(plots.deltas, results), deltas_size(results))
    if len({row.nodes for row in measured if row.nodes}) > 1 and not report.races:
        yield draw("Overhead against node count", partial(plots.scaling, results), (9.0, 4.4))


def _traces(results: Reports, row: ExplainedRow) -> list[Picture]:
    drawn: dict[str, Callable[..., object]] = {"Split of a step": plots.split} if row.arms else {}
    if row.arms and len(row.arms[0].ranks) > 1:
        drawn["Each device's wait"] = plots.waits
    if any(arm.collectives for arm in row.arms):
        drawn["Time by collective"] = plots.collectives
    return [
        draw(f"{what} in {row.cell}", partial(plot, results, row.cell, candidate=row.candidate))
        for what, plot in drawn.items()
    ]


def _details(results: Reports, view: CellView) -> list[Picture]:
    ranks = [rank for runs in view.runs.values() for rank in runs[0].ranks if rank.steps]
    drawn: dict[str, Callable[..., object]] = {"Bus bandwidth against message size": plots.bandwidth}
    if METRICS[view.measure].has_steps:
        drawn = {"Step-time distribution": plots.ecdf, "Step-time shape": plots.violin, "Timeline": plots.timeline}
        if has_loss(view):
            drawn["Loss"] = plots.loss
        if len(ranks) > len(view.runs):
            drawn["Ranks by step"] = plots.heatmap
    return [
        draw(f"{what} of {view.name}", partial(plot, results, view.name), view.size) for what, plot in drawn.items()
    ]
