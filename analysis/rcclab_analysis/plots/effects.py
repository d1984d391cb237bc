"""Deltas: of every row, against node count, and against message size."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator

from rcclab_analysis import wording
from rcclab_analysis.errors import InputError
from rcclab_analysis.plots import style
from rcclab_analysis.plots.selection import select
from rcclab_analysis.report.build import Reports
from rcclab_analysis.report.rows import Row
from rcclab_analysis.verdict.samples import transfer_values

_MOST_ROWS = 100
_FAMILY = re.compile("^[NR]CCL_(IB_)?")
_MARKERS = "osD^vPX*"
_DASHES = ("-", "--", ":", "-.")


def deltas(results: Reports, *, ax: Axes | None = None) -> Axes:
    """Draw each row's delta and interval, over the margin. An `undecided` row is hollow.

    With more arms than there are colours, each cell's rows are sorted by delta and coloured by verdict.
    """
    every = list(_named_rows(results))
    if not every:
        raise InputError("there is no delta to draw. Load at least two arms.")
    largest = sorted(range(len(every)), key=lambda index: -abs(every[index][1].delta_percent or 0))[:_MOST_ROWS]
    shown = [every[index] for index in sorted(largest)]
    ax, colours = style.axes(ax, (style.WIDE, 1.8 + 0.26 * len(shown))), style.colours(results)
    by_verdict = len(colours) > style.COLOUR_COUNT
    names, rows = zip(*(_fastest_first(shown) if by_verdict else shown), strict=True)
    margin, labels = _percent_axis(ax, "x", rows, results), style.short_names(names, 48)
    for place, row in enumerate(rows):
        colour = style.VERDICT_COLOURS.get(row.verdict, style.GREY) if by_verdict else colours[row.candidate]
        if row.low_percent is not None and row.high_percent is not None:
            ax.plot([row.low_percent, row.high_percent], [place, place], color=colour)
        if row.delta_percent is not None:
            face = "white" if row.outcome == "undecided" else colour
            ax.plot(row.delta_percent, place, "o", color=colour, markerfacecolor=face)
    ax.set_yticks(range(len(rows)), [labels[name] for name in names], fontsize="small")
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.grid(axis="y", color="#f3f3f3")
    right = ax.secondary_yaxis("right")
    verdicts = [f"{row.delta_text} {row.outcome}".strip() for row in rows]
    right.set_yticks(range(len(rows)), verdicts, fontsize="small")
    right.tick_params(length=0)
    right.spines[:].set_visible(False)
    part = f" (the largest {len(rows)} of {len(every):,})" if len(rows) < len(every) else ""
    against = f", against {style.text(rows[0].baseline, 24)}" if by_verdict and len(results.reports) == 1 else ""
    style.title(ax, f"Deltas and their intervals{against}{part}", results.labels)
    arms = style.short_names(colours, 40)
    keys = [
        (Line2D([], [], marker="o", color=colours[arm]), f"{arms[arm]} against {style.text(baseline, 24)}")
        for arm, baseline in dict.fromkeys((row.candidate, row.baseline) for row in rows)
    ]
    style.legend(ax, [margin] if by_verdict else [*keys, margin], columns=2)
    return ax


def scaling(results: Reports, *, ax: Axes | None = None) -> Axes:
    """Draw the delta against node count, with a line for the cells that differ in nothing else."""
    series = _series(results)
    if not series:
        raise InputError("no row has both a delta and a node count.")
    ax, colours = style.axes(ax, (style.WIDE, 4.4)), style.colours(results)
    if not (by_arm := len(colours) <= style.COLOUR_COUNT):
        colours = style.in_turn(series)
    rows = [row for own in series.values() for row in own]
    entries: list[tuple[Artist, str]] = []
    for index, (name, own) in enumerate(series.items()):
        named = index < len(_MARKERS)
        colour = colours[own[0].candidate if by_arm else name] if named else "#b5b5b5"
        # Each line is shifted a little, so that the intervals do not cover each other.
        shift = 2 ** (0.035 * (index % len(_MARKERS) - (min(len(series), len(_MARKERS)) - 1) / 2))
        places, values = [(row.nodes or 1) * shift for row in own], [row.delta_percent or 0 for row in own]
        marker, dashes = (_MARKERS[index], _DASHES[index % len(_DASHES)]) if named else (".", "-")
        (line,) = ax.plot(places, values, marker=marker, ls=dashes, lw=1.2, ms=5, color=colour, zorder=2 + named)
        for place, row in zip(places, own, strict=True):
            if named and row.low_percent is not None and row.high_percent is not None:
                ax.plot([place, place], [row.low_percent, row.high_percent], color=colour, lw=0.8, alpha=0.7)
        if index <= len(_MARKERS):
            entries.append((line, style.text(name, 64) if named else f"{len(series) - index} more"))
    margin = _percent_axis(ax, "y", rows, results)
    counts = sorted({row.nodes or 1 for row in rows})
    ax.set_xscale("log", base=2)
    ax.set_xticks(counts, map(str, counts))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set(xlabel="Nodes", xlim=(counts[0] / 1.25, counts[-1] * 1.25))
    style.title(ax, "Overhead against node count", results.labels)
    style.legend(ax, [*entries, margin], columns=2)
    return ax


def bandwidth(
    results: Reports, cell: str | None = None, *, arms: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw an rccl-tests cell's bus bandwidth against message size: each arm's median, and the range of its runs."""
    view = select(results, cell, "bandwidth", arms)
    ax, colours = style.axes(ax, view.size), view.colours
    entries: list[tuple[Artist, str]] = []
    for (arm, runs), marker in zip(view.runs.items(), itertools.cycle(_MARKERS), strict=False):
        tables = [transfer_values(run, "bus_bandwidth") for run in runs]
        sizes = sorted({size for table in tables for size in table if size})
        rates = [[table[size] for table in tables if size in table] for size in sizes]
        (line,) = ax.plot(sizes, [np.median(own) for own in rates], marker=marker, markersize=4, color=colours[arm])
        ax.fill_between(sizes, [min(own) for own in rates], [max(own) for own in rates], color=colours[arm], alpha=0.2)
        entries.append((line, view.arm_label(arm)))
    ax.set_xscale("log", base=2)
    low, high = (math.log2(max(1, end)) for end in ax.get_xlim())
    powers = range(math.floor(high), math.ceil(low) - 1, -max(1, math.ceil((high - low) / 6)))
    ax.xaxis.set_major_locator(FixedLocator([2**power for power in powers] or sizes))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda size, _: wording.size(size)))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set(xlabel="Message size", ylabel="Bus bandwidth (GB/s)", ylim=(0, None))
    ax.grid(color=style.SHADE)
    style.title(ax, view.heading("bus bandwidth"), [view.label])
    style.legend(ax, entries, columns=2)
    return ax


def _named_rows(results: Reports) -> Iterator[tuple[str, Row]]:
    for sweep, report in results.reports.items():
        two_arms, one_cell = len(report.recorded.plan.arms) == 2, len(report.recorded.plan.cells) == 1
        for row in report.rows:
            name = row.cell if two_arms else row.candidate if one_cell else f"{row.cell}: {row.candidate}"
            yield results.qualified(sweep, name), row


def _fastest_first(named: Sequence[tuple[str, Row]]) -> list[tuple[str, Row]]:
    cells = list(dict.fromkeys(row.cell for _, row in named))
    return sorted(
        named, key=lambda one: (cells.index(one[1].cell), one[1].delta_percent is None, one[1].delta_percent or 0)
    )


def _series(results: Reports) -> dict[str, list[Row]]:
    """Group the rows into lines, the one with the largest delta first."""
    series: defaultdict[str, list[Row]] = defaultdict(list)
    seen: Counter[tuple[str, int]] = Counter()
    for sweep, report in results.reports.items():
        several = len(report.recorded.plan.arms) > 2
        for row in report.rows:
            if row.nodes and row.delta_percent is not None:
                parts = [sweep if len(results.reports) > 1 else "", row.candidate if several else "", row.model]
                parts += [
                    f"{_FAMILY.sub('', key)}={value}" for key, value in row.settings.items() if value != row.model
                ]
                name = ", ".join(filter(None, parts)) or row.candidate
                seen[name, row.nodes] += 1
                series[name if seen[name, row.nodes] == 1 else f"{name}: {row.cell}"].append(row)
    ordered = sorted(series.items(), key=lambda item: -max(abs(row.delta_percent or 0) for row in item[1]))
    return {name: sorted(rows, key=lambda row: row.nodes or 0) for name, rows in ordered}


def _percent_axis(ax: Axes, which: Literal["x", "y"], rows: Sequence[Row], results: Reports) -> tuple[Artist, str]:
    """Lay out an axis on which +0.1 % and +250 % can both be read, and return the margin's legend entry."""
    margin = min(report.recorded.plan.margin_percent for report in results.reports.values())
    centres = [row.delta_percent for row in rows if row.delta_percent is not None]
    # The interval of two noisy pairs can span powers of ten. It runs off the edge, rather than squeeze the rest.
    reach = 3 * max([2 * margin, *map(abs, centres)])
    ends = [end for row in rows for end in (row.low_percent, row.high_percent) if end is not None]
    low, high = max(-reach, min([-margin, *centres, *ends])), min(reach, max([margin, *centres, *ends]))
    axis, label = (ax.xaxis if which == "x" else ax.yaxis), "Change in time (%)"
    if max(high, -low) > 20 * margin and min(map(abs, centres)) < max(high, -low) / 20:
        (ax.set_xscale if which == "x" else ax.set_yscale)("symlog", linthresh=margin, linscale=0.6)
        ticks = [sign * margin * step * 10**power for power in range(7) for step in (1, 3) for sign in (1, -1)]
        axis.set_major_locator(FixedLocator(sorted([0, *ticks])))
        axis.set_minor_locator(NullLocator())
        limits, label = (1.5 * low, 1.5 * high), f"{label}, log past ±{margin:g}"
    else:
        limits = (low - 0.06 * (high - low), high + 0.06 * (high - low))
    ax.set(**{f"{which}lim": limits, f"{which}label": label})
    axis.set_major_formatter(FuncFormatter(style.signed))
    ax.grid(axis=which, color=style.SHADE)
    (ax.axvline if which == "x" else ax.axhline)(0, color=style.GREY, linewidth=0.8)
    band = (ax.axvspan if which == "x" else ax.axhspan)(-margin, margin, color=style.SHADE, zorder=0)
    return band, f"margin, ±{margin:g} %"
