"""How each arm's step times are distributed."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from rcclab_analysis import wording
from rcclab_analysis.plots import style
from rcclab_analysis.plots.selection import select
from rcclab_analysis.plots.thinning import Values, quantiles
from rcclab_analysis.report.build import Reports

_MARKERS = {50: "o", 95: "s", 99: "^"}


def ecdf(
    results: Reports, cell: str | None = None, *, arms: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the share of each arm's steady steps that take at most a given time, with p50, p95 and p99."""
    view = select(results, cell, arms=arms)
    ax = style.axes(ax, view.size)
    entries: list[tuple[Artist, str]] = []
    for arm in view.runs:
        times = view.steady(arm)
        shown, shares = quantiles(times)
        (line,) = ax.step([shown[0], *shown], [0, *shares], where="post", color=view.colours[arm])
        marks = dict(zip(_MARKERS, np.percentile(times, list(_MARKERS)), strict=True))
        for level, time in marks.items():
            ax.plot(time, level, _MARKERS[level], color=view.colours[arm], markersize=5)
        listed = ", ".join(f"p{level} {wording.seconds(time)}" for level, time in marks.items())
        entries.append((line, f"{view.arm_name(arm, 28)}: {listed}"))
    ax.set(xlabel="Step time (s)", ylabel="Steps at or under this time (%)", ylim=(0, 103))
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.locator_params(axis="x", nbins=6)
    ax.grid(color=style.SHADE)
    style.title(ax, view.heading("distribution"), [view.label])
    style.legend(ax, entries)
    return ax


def violin(
    results: Reports, cell: str | None = None, *, arms: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the shape of each arm's steady steps, with p50, p95 and p99.

    Arms so far apart that their shapes would be flat lines are each drawn around their own median.
    """
    view = select(results, cell, arms=arms)
    ax = style.axes(ax, view.size)
    times = {arm: view.steady(arm) for arm in view.runs}
    medians = {arm: float(np.median(values)) for arm, values in times.items()}
    spread = max(float(np.ptp(values)) for values in times.values())
    apart = min(medians.values()) > 0 and max(medians.values()) - min(medians.values()) > 4 * spread > 0
    for place, (arm, values) in enumerate(times.items()):
        _shape(ax, place, 100 * (values / medians[arm] - 1) if apart else values, view.colours[arm])
    long_names = max(map(len, times)) > 56 // len(times)
    names = [
        f"{place if long_names else style.text(arm)}\n{wording.seconds(medians[arm])}"
        for place, arm in enumerate(times, 1)
    ]
    ax.set_xticks(range(len(times)), names)
    ax.set(xlim=(-0.6, len(times) - 0.4), ylabel="From the arm's own median (%)" if apart else "Step time (s)")
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.grid(axis="y", color=style.SHADE)
    style.title(ax, view.heading("shape"), [view.label])
    keys: list[tuple[Artist, str]] = [
        (Line2D([], [], ls="", marker=mark, color="black", mfc="white"), f"p{at}") for at, mark in _MARKERS.items()
    ]
    if long_names:
        keys += [
            (Patch(color=view.colours[arm]), f"{place}: {view.arm_name(arm, 22)}") for place, arm in enumerate(times, 1)
        ]
    style.legend(ax, keys, columns=3)
    return ax


def _shape(ax: Axes, place: int, values: Values, colour: str) -> None:
    if np.ptp(values) > 0:  # A density needs two different values.
        before = len(ax.collections)
        ax.violinplot([quantiles(values)[0]], [place], widths=0.8, showextrema=False, points=200, bw_method=0.2)
        ax.collections[before].set(facecolor=colour, edgecolor=colour, alpha=0.55)
    else:
        ax.hlines(values[0], place - 0.4, place + 0.4, color=colour)
    for level, marker in _MARKERS.items():
        ax.plot(place, np.percentile(values, level), marker, color="black", markerfacecolor="white", markersize=5)
