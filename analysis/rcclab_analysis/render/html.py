"""The report as one page that needs no network and runs no script."""

import base64
import io
import shlex
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from matplotlib import style
from matplotlib.figure import Figure

from rcclab_analysis import plots
from rcclab_analysis.plots.effects import deltas_size
from rcclab_analysis.plots.selection import CellView, views
from rcclab_analysis.plots.style import SIZE
from rcclab_analysis.render.document import document
from rcclab_analysis.render.markup import template
from rcclab_analysis.report.build import Report, Reports
from rcclab_analysis.verdict.metrics import METRICS

_MOST_CELLS = 8
"""Plots of more cells would make the page slow to write and too big to mail."""


@dataclass(frozen=True)
class _Picture:
    description: str
    source: str
    wide: bool = False


def render(report: Report) -> str:
    plan = report.recorded.plan
    results = Reports({plan.name: report})
    cells = [*views(results, "bandwidth"), *views(results, "steps")]
    with warnings.catch_warnings(), style.context(["default", {"svg.fonttype": "none", "svg.hashsalt": "rcclab"}]):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text, with its own fonts.
        overview = _overview(results, report)
        details = [(view, _details(results, view)) for view in cells[:_MOST_CELLS]]
    return template("page.html").render(
        page=document(report),
        plan=plan,
        created=f"{datetime.fromtimestamp(plan.created, UTC):%Y-%m-%d %H:%M} UTC" if plan.created else "",
        overview=overview,
        details=details,
        undrawn=len(cells) - len(details),
        failed=[run for run in report.runs if run.status in ("failed", "invalid", "abandoned")],
        checked=list(dict.fromkeys((row.cell, check) for row in report.rows for check in row.checks)),
        rerun=shlex.join(plan.rerun),
    )


def _overview(results: Reports, report: Report) -> list[_Picture]:
    measured = [row for row in report.rows if row.delta_percent is not None]
    pictures = []
    if measured:
        pictures.append(_draw("Deltas and their intervals", partial(plots.deltas, results), deltas_size(results)))
    if len({row.nodes for row in measured if row.nodes}) > 1:
        pictures.append(_draw("Overhead against node count", partial(plots.scaling, results), (9.0, 4.4)))
    return pictures


def _details(results: Reports, view: CellView) -> list[_Picture]:
    ranks = [rank for runs in view.runs.values() for rank in runs[0].ranks if rank.steps]
    drawn: dict[str, Callable[..., object]] = {"Bus bandwidth against message size": plots.bandwidth}
    if METRICS[view.measure].has_steps:
        drawn = {"Step-time distribution": plots.ecdf, "Step-time shape": plots.violin, "Timeline": plots.timeline}
        if len(ranks) > len(view.runs):
            drawn["Ranks by step"] = plots.heatmap
    return [_draw(f"{what} of {view.name}", partial(plot, results, view.name)) for what, plot in drawn.items()]


def _draw(description: str, plot: Callable[..., object], size: tuple[float, float] = SIZE) -> _Picture:
    figure, out = Figure(figsize=size, layout="constrained"), io.BytesIO()
    plot(ax=figure.add_subplot())
    figure.savefig(out, format="svg", metadata={"Date": None, "Creator": None})
    return _Picture(description, f"data:image/svg+xml;base64,{base64.b64encode(out.getvalue()).decode()}", size != SIZE)
