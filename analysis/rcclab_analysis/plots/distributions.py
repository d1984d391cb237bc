"""How each arm's step times are distributed."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from rcclab_analysis import wording
from rcclab_analysis.plots import style
from rcclab_analysis.plots.selection import select
from rcclab_analysis.report.build import Reports

_MARKERS = {50: "o", 95: "s", 99: "^"}


def ecdf(results: Reports, cell: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the share of each arm's steady steps that take at most a given time, with p50, p95 and p99."""
    view, colours, ax = select(results, cell), style.colours(results), style.axes(ax)
    entries: list[tuple[Artist, str]] = []
    for arm in view.runs:
        times = np.sort(view.steady(arm))
        shares = np.linspace(0, 100, len(times) + 1)
        (line,) = ax.step([times[0], *times], shares, where="post", color=colours[arm])
        marks = dict(zip(_MARKERS, np.percentile(times, list(_MARKERS)), strict=True))
        for level, time in marks.items():
            ax.plot(time, level, _MARKERS[level], color=colours[arm], markersize=5)
        listed = ", ".join(f"p{level} {wording.seconds(time)}" for level, time in marks.items())
        entries.append((line, f"{style.text(arm, 24)}: {listed}"))
    ax.set(xlabel="Step time (s)", ylabel="Steps at or under this time (%)", ylim=(0, 103))
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.locator_params(axis="x", nbins=6)
    ax.grid(color=style.SHADE)
    style.title(ax, view.heading("distribution"), [view.label])
    style.legend(ax, entries)
    return ax


def violin(results: Reports, cell: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the shape of each arm's steady steps, with p50, p95 and p99.

    Arms so far apart that their shapes would be flat lines are each drawn around their own median.
    """
    view, colours, ax = select(results, cell), style.colours(results), style.axes(ax)
    times = {arm: np.array(view.steady(arm)) for arm in view.runs}
    medians = {arm: float(np.median(values)) for arm, values in times.items()}
    spread = max(float(np.ptp(values)) for values in times.values())
    apart = min(medians.values()) > 0 and max(medians.values()) - min(medians.values()) > 4 * spread > 0
    for place, (arm, values) in enumerate(times.items()):
        _shape(ax, place, 100 * (values / medians[arm] - 1) if apart else values, colours[arm])
    names = [f"{style.text(arm, max(8, 56 // len(times)))}\n{wording.seconds(medians[arm])}" for arm in times]
    ax.set_xticks(range(len(times)), names)
    ax.set(xlim=(-0.6, len(times) - 0.4), ylabel="From the arm's own median (%)" if apart else "Step time (s)")
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.grid(axis="y", color=style.SHADE)
    style.title(ax, view.heading("shape"), [view.label])
    keys = [(Line2D([], [], ls="", marker=mark, color="black", mfc="white"), f"p{at}") for at, mark in _MARKERS.items()]
    style.legend(ax, keys, columns=3)
    return ax


def _shape(ax: Axes, place: int, values: NDArray[np.float64], colour: str) -> None:
    if np.ptp(values) > 0:  # A density needs two different values.
        before = len(ax.collections)
        ax.violinplot([values], [place], widths=0.8, showextrema=False, points=200, bw_method=0.2)
        ax.collections[before].set(facecolor=colour, edgecolor=colour, alpha=0.55)
    else:
        ax.hlines(values[0], place - 0.4, place + 0.4, color=colour)
    for level, marker in _MARKERS.items():
        ax.plot(place, np.percentile(values, level), marker, color="black", markerfacecolor="white", markersize=5)
