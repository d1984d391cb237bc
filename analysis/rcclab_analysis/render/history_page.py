"""The history as one page that needs no network and runs no script."""

import io
from collections.abc import Sequence

from matplotlib.figure import Figure

from rcclab_analysis.history.series import Series, labels
from rcclab_analysis.plots.trend import SIZE, trend
from rcclab_analysis.render.history_answer import history_answer
from rcclab_analysis.render.history_tables import changes_table, nights_table
from rcclab_analysis.render.markup import template
from rcclab_analysis.render.pictures import draw, drawing


def page(every: Sequence[Series], caveats: Sequence[str]) -> str:
    passing_last = sorted(_by_cell(every).items(), key=lambda item: item[1][-1].entries[-1].point.outcome == "pass")
    cells = [
        (name, draw(f"The trend of {name}", trend, own), [nights_table(series, series.entries[::-1]) for series in own])
        for name, own in passing_last
    ]
    latest = max((series.entries[-1].night for series in every), key=lambda night: night.id)
    return template("history.html").render(
        latest=latest,
        answers=history_answer(every),
        caveats=[*labels(every), *caveats],
        changes=changes_table(every),
        cells=cells,
    )


def picture(every: Sequence[Series], format: str) -> bytes:
    """Return each cell's trend, one under the other."""
    cells, out = _by_cell(every), io.BytesIO()
    with drawing():
        figure = Figure(figsize=(SIZE[0], SIZE[1] * len(cells)), layout="constrained")
        for place, own in enumerate(cells.values(), 1):
            trend(own, ax=figure.add_subplot(len(cells), 1, place))
        figure.savefig(out, format=format, metadata={"Date": None, "Creator": None} if format == "svg" else None)
    return out.getvalue()


def _by_cell(every: Sequence[Series]) -> dict[str, list[Series]]:
    cells: dict[str, list[Series]] = {}
    for series in every:
        cells.setdefault(series.cell, []).append(series)
    return cells
