"""Runs step by step."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from rcclab_analysis.errors import InputError
from rcclab_analysis.plots import style
from rcclab_analysis.plots.selection import CellView, select
from rcclab_analysis.plots.thinning import MOST_POINTS, Values, envelope
from rcclab_analysis.report.build import Reports
from rcclab_analysis.results.records import Rank
from rcclab_analysis.results.steps import steady_values, step_numbers, step_values

_MOST_LABELS = 16


def timeline(
    results: Reports, cell: str | None = None, *, arms: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each run's step times, with the warm-up shaded.

    The axis fits the steady steps, since a compilation step would flatten them. Steps beyond it are marked at the edge.
    """
    view = select(results, cell, arms=arms)
    ax = style.axes(ax, view.size)
    steady = np.concatenate([view.steady(arm) for arm in view.runs])
    room = max(0.2 * np.ptp(steady), 0.002 * steady.max())
    low, high = max(0, steady.min() - room), steady.max() + room
    entries: list[tuple[Artist, str]] = []
    clipped = False
    for arm, runs in view.runs.items():
        for run in runs:
            steps, times = envelope(step_values(run, 0))
            shown = np.where((times < low) | (times > high), np.nan, times)
            (line,) = ax.plot(
                steps, shown, color=view.colours[arm], lw=1, alpha=0.8, marker="." if len(steps) < 25 else ""
            )
            for off, edge, marker in ((times > high, high, "^"), (times < low, low, "v")):
                ax.plot(steps[off], [edge] * off.sum(), marker, color=view.colours[arm], markersize=4, clip_on=False)
                clipped |= bool(off.any())
        entries.append((line, view.arm_label(arm)))
    if early := step_numbers(run)[: view.warmup]:
        entries.append((ax.axvspan(early[0] - 0.5, early[-1] + 0.5, color=style.SHADE, zorder=0), "warm-up"))
    if clipped:
        entries.append((Line2D([], [], ls="", marker="^", markersize=4, color=style.GREY), "off the scale"))
    ax.set(xlabel="Step", ylabel="Step time (s)", ylim=(low, high))
    ax.margins(x=0.01)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.ticklabel_format(axis="y", useOffset=False)
    style.title(ax, view.heading("timeline"), [view.label])
    style.legend(ax, entries, columns=2)
    return ax


def loss(
    results: Reports, cell: str | None = None, *, arms: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each run's loss. The baseline is a wide band, so that an arm which lies exactly on it can still be seen."""
    view = select(results, cell, arms=arms)
    if not has_loss(view):
        raise InputError(f"the logs of {view.name} print no loss.")
    ax, calls = style.axes(ax, view.size), {row.candidate: row.loss for row in view.rows}
    entries: list[tuple[Artist, str]] = []
    for arm, runs in view.runs.items():
        wide = arm not in calls and len(view.runs) > 1
        colour = to_rgb(view.colours[arm]) if not wide else tuple(0.6 + 0.4 * np.array(to_rgb(view.colours[arm])))
        for run in runs:
            steps, values = envelope(step_values(run, 0, "loss"))
            (line,) = ax.plot(steps, values, color=colour, lw=4 if wide else 1, marker="." if len(steps) == 1 else "")
        entries.append((line, view.arm_label(arm) + (f": {calls[arm]}" if calls.get(arm) else "")))
    ax.set(xlabel="Step", ylabel="Loss")
    ax.margins(x=0.01)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.grid(color=style.SHADE)
    style.title(ax, view.heading("loss"), [view.label])
    style.legend(ax, entries, columns=2)
    return ax


def has_loss(view: CellView) -> bool:
    ranks = (rank for runs in view.runs.values() for run in runs for rank in run.ranks)
    return any(step.loss is not None for rank in ranks for step in rank.steps)


def heatmap(
    results: Reports,
    cell: str | None = None,
    *,
    pair: int | None = None,
    arms: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each rank's steady steps in one pair, by default each arm's first, against the median of their run.

    A slow node is a row, and a stall that all ranks share is a column.
    """
    view = select(results, cell, arms=arms)
    pairs = sorted({run.pair for runs in view.runs.values() for run in runs})
    if pair is not None and pair not in pairs:
        raise InputError(f"{view.name} has no pair {pair} that counts. Choose from {', '.join(map(str, pairs))}.")
    runs = [run for own in view.runs.values() for run in own if run.pair == (pair or own[0].pair)]
    steps = sorted({step for run in runs for step in step_numbers(run)[view.warmup :]})
    ax, names = style.axes(ax, view.size), list[str]()
    stretch = -(-len(steps) // MOST_POINTS)
    lines: list[Values] = []
    for run in runs:
        if lines:
            ax.axhline(len(lines) - 0.5, color="black", linewidth=1)
        typical = float(np.median(list(steady_values(run, view.warmup).values()))) or np.nan
        for rank in (rank for rank in run.ranks if rank.steps):
            lines.append(100 * (_longest(rank, steps, stretch) / typical - 1))
            node = f" ({style.text(rank.node, 14)})" if rank.node else ""
            names.append(f"{view.arm_name(run.arm, 20)}, rank {rank.rank}{node}")
    values, steps = np.ma.masked_invalid(lines), steps[::stretch]
    reach = max(1.0, float(np.percentile(np.abs(values.compressed()), 98))) if values.count() else 1.0
    colours = colormaps["PuOr_r"].with_extremes(bad="#bbbbbb")
    image = ax.imshow(values, aspect="auto", cmap=colours, vmin=-reach, vmax=reach, interpolation="none")
    ax.figure.colorbar(image, ax=ax, extend="both", label="Step time, from the run's median (%)")
    stride = -(-len(names) // _MOST_LABELS)
    ax.set_yticks(range(0, len(names), stride), names[::stride], fontsize="small")
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda at, _: str(steps[int(at)]) if 0 <= at < len(steps) else ""))
    ax.set(xlabel="Step" if stretch == 1 else f"Step (the longest of each {stretch:,})")
    which = f"pair {runs[0].pair}" if len({run.pair for run in runs}) == 1 else "first runs"
    style.title(ax, view.heading(f"ranks in {which}"), [view.label])
    return ax


def _longest(rank: Rank, steps: Sequence[int], stretch: int) -> Values:
    """Return the rank's longest time in each stretch of these steps, and NaN where it has none."""
    seconds = {step.step: step.seconds for step in rank.steps if step.seconds is not None}
    times = np.array([seconds.get(step, np.nan) for step in steps])
    return np.fmax.reduceat(times, np.arange(0, len(times), stretch))
