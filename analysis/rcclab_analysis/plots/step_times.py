"""Each arm's step time as a bar: the picture that a report opens with."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from rcclab_analysis import wording
from rcclab_analysis.plots import style
from rcclab_analysis.report.build import Reports
from rcclab_analysis.report.rows import Row

_GAP = 0.6


def step_times(results: Reports, rows: Sequence[Row], *, ax: Axes | None = None) -> Axes:
    """Draw the times of some rows that have them. Cells may differ many times over, so each baseline is 100 %."""
    ax, colours = style.axes(ax, (style.WIDE, 1.2 + 0.7 * len(rows))), style.colours(results)
    several_cells = len({row.cell for row in rows}) > 1
    places, names = [], []
    for index, row in enumerate(rows):
        # A factor has no sign, and a gate's outcome does not give one.
        verdict = f"{row.delta_text} {row.gate}" if row.gate else f"{row.factor_text or row.delta_text} {row.verdict}"
        bars = ((row.baseline, row.baseline_seconds, ""), (row.candidate, row.candidate_seconds, f", {verdict}"))
        for offset, (arm, seconds, remark) in enumerate(bars):
            places.append(index * (2 + _GAP) + offset)
            names.append(f"{style.text(row.cell, 24)}: {style.text(arm, 28)}" if several_cells else style.text(arm, 40))
            bar = ax.barh(places[-1], 100 * (seconds or 0) / (row.baseline_seconds or 1), 0.85, color=colours[arm])
            ax.bar_label(bar, [wording.seconds(seconds, row.baseline_seconds) + remark], padding=5)
    ax.set_yticks(places, names)
    ax.invert_yaxis()
    ax.set(xlabel="Time, in % of the baseline's", xlim=(0, 1.4 * ax.get_xlim()[1]))
    ax.grid(visible=False)
    style.title(ax, "Time of a step", results.labels)
    return ax
