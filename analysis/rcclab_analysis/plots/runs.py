"""Runs step by step."""

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from rcclab_analysis import wording
from rcclab_analysis.errors import InputError
from rcclab_analysis.plots import style
from rcclab_analysis.plots.selection import select
from rcclab_analysis.report.build import Reports
from rcclab_analysis.results.steps import steady_values, step_numbers

_MOST_LABELS = 16


def timeline(results: Reports, cell: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw each run's step times, with the warm-up shaded.

    The axis fits the steady steps, since a compilation step would flatten them. Steps beyond it are marked at the edge.
    """
    view, colours, ax = select(results, cell), style.colours(results), style.axes(ax)
    steady = [seconds for arm in view.runs for seconds in view.steady(arm)]
    room = max(0.2 * (max(steady) - min(steady)), 0.002 * max(steady))
    low, high = max(0, min(steady) - room), max(steady) + room
    entries: list[tuple[Artist, str]] = []
    clipped = False
    for arm, runs in view.runs.items():
        for run in runs:
            steps, times = np.array(list(steady_values(run, 0).items())).T
            shown = np.where((times < low) | (times > high), np.nan, times)
            (line,) = ax.plot(steps, shown, color=colours[arm], lw=1, alpha=0.8, marker="." if len(steps) < 25 else "")
            for off, edge, marker in ((times > high, high, "^"), (times < low, low, "v")):
                ax.plot(steps[off], [edge] * off.sum(), marker, color=colours[arm], markersize=4, clip_on=False)
                clipped |= bool(off.any())
        entries.append((line, f"{style.text(arm, 24)} ({wording.counted(len(runs), 'run')})"))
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


def heatmap(results: Reports, cell: str | None = None, *, pair: int | None = None, ax: Axes | None = None) -> Axes:
    """Draw each rank's steady steps in one pair, by default the first, against the median of their run.

    A slow node is a row, and a stall that all ranks share is a column.
    """
    view = select(results, cell)
    pairs = sorted({run.pair for runs in view.runs.values() for run in runs})
    if pair is not None and pair not in pairs:
        raise InputError(f"{view.name} has no pair {pair} that counts. Choose from {', '.join(map(str, pairs))}.")
    runs = [run for own in view.runs.values() for run in own if run.pair == (pair or pairs[0])]
    steps = sorted({step for run in runs for step in step_numbers(run)[view.warmup :]})
    ax, names = style.axes(ax), list[str]()
    lines: list[list[float]] = []
    for run in runs:
        if lines:
            ax.axhline(len(lines) - 0.5, color="black", linewidth=1)
        typical = float(np.median(list(steady_values(run, view.warmup).values()))) or np.nan
        for rank in (rank for rank in run.ranks if rank.steps):
            own = {step.step: 100 * (step.seconds / typical - 1) for step in rank.steps if step.seconds is not None}
            lines.append([own.get(step, np.nan) for step in steps])
            node = f" ({style.text(rank.node, 14)})" if rank.node else ""
            names.append(f"{style.text(run.arm, 18)}, rank {rank.rank}{node}")
    values = np.ma.masked_invalid(lines)
    reach = max(1.0, float(np.percentile(np.abs(values.compressed()), 98))) if values.count() else 1.0
    colours = colormaps["PuOr_r"].with_extremes(bad="#bbbbbb")
    image = ax.imshow(values, aspect="auto", cmap=colours, vmin=-reach, vmax=reach, interpolation="none")
    ax.figure.colorbar(image, ax=ax, extend="both", label="Step time, from the run's median (%)")
    stride = -(-len(names) // _MOST_LABELS)
    ax.set_yticks(range(0, len(names), stride), names[::stride], fontsize="small")
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda at, _: str(steps[int(at)]) if 0 <= at < len(steps) else ""))
    ax.set(xlabel="Step")
    style.title(ax, view.heading(f"ranks in pair {runs[0].pair}"), [view.label])
    return ax
