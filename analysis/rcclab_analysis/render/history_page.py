"""The history as one page that needs no network and runs no script."""

import base64
import io
import warnings
from collections.abc import Sequence

from matplotlib import style
from matplotlib.figure import Figure

from rcclab_analysis.history.series import Series, labels
from rcclab_analysis.plots.trend import SIZE, trend
from rcclab_analysis.render import history_tables
from rcclab_analysis.render.markup import template


def page(every: Sequence[Series], caveats: Sequence[str]) -> str:
    cells = [
        {
            "name": name,
            "picture": "data:image/svg+xml;base64," + base64.b64encode(picture(own, "svg")).decode(),
            "tables": [history_tables.nights_table(series, series.entries[::-1]) for series in own],
        }
        for name, own in _by_cell(every).items()
    ]
    latest = max((series.entries[-1].night for series in every), key=lambda night: night.id)
    return template("history.html").render(
        latest=latest,
        caveats=[*labels(every), *caveats],
        changes=history_tables.changes_table(every),
        cells=cells,
    )


def picture(every: Sequence[Series], format: str) -> bytes:
    """Return each cell's trend, one under the other."""
    cells, out = _by_cell(every), io.BytesIO()
    with warnings.catch_warnings(), style.context(["default", {"svg.fonttype": "none", "svg.hashsalt": "rcclab"}]):
        warnings.filterwarnings("ignore", "Glyph .* missing")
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
