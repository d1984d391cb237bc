"""What profiler traces show: each arm's split of a step, each device's wait, and time by collective."""

from typing import Protocol

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from rcclab_analysis import wording
from rcclab_analysis.errors import InputError
from rcclab_analysis.plots import style
from rcclab_analysis.report.build import Reports
from rcclab_analysis.report.explained import Explained, explained_reports, time_unit
from rcclab_analysis.traces.explanation import ExplainedRow
from rcclab_analysis.traces.reason import PARTS, collective_changes, mean

_MOST_COLLECTIVES = 10
_PART_COLOURS = ("#009e73", "#e69f00", "#cc79a7", "#bbbbbb")


class _Explanation(Protocol):
    explained: Explained


Source = Reports | _Explanation


def split(results: Source, cell: str | None = None, *, candidate: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw each arm's step as compute, exposed communication, exposed copy and idle, each a mean over devices."""
    row, label = _select(results, cell, candidate)
    ax, places, left = style.axes(ax), range(len(row.arms)), np.zeros(len(row.arms))
    entries: list[tuple[Artist, str]] = []
    for (name, part), colour in zip(PARTS.items(), _PART_COLOURS, strict=True):
        lengths = [1e3 * mean(arm, part) for arm in row.arms]
        entries.append((ax.barh(places, lengths, 0.6, left=left, color=colour)[0], name))
        left = left + lengths
    ax.set_yticks(places, [style.text(arm.arm, 20) for arm in row.arms])
    ax.set(xlabel=f"Under the profiler, mean over devices ({time_unit(row)})", xlim=(0, 1.03 * left.max() or 1))
    ax.set_ylim(len(row.arms) - 0.4, -0.6)
    style.title(ax, _heading(row, "where the time went"), [label])
    style.legend(ax, entries, columns=2)
    return ax


def waits(results: Source, cell: str | None = None, *, candidate: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw how long each device waits for the others in collectives. A straggler is the one that waits least."""
    row, label = _select(results, cell, candidate)
    ax, width = style.axes(ax), 0.8 / len(row.arms)
    entries: list[tuple[Artist, str]] = []
    for index, (arm, colour) in enumerate(zip(row.arms, _colours(results, row), strict=True)):
        places = np.array([rank.rank for rank in arm.ranks]) + (index + 0.5) * width - 0.4
        heights = [1e3 * arm.per_step(rank.wait_seconds or 0) for rank in arm.ranks]
        remark = f" (straggler: device {arm.straggler})" if arm.straggler is not None else ""
        remark = " (unknown)" if arm.ranks[0].wait_seconds is None else remark
        entries.append((ax.bar(places, heights, width, color=colour)[0], style.text(arm.arm, 24) + remark))
    ax.set(xlabel="Device", ylabel=f"Wait ({time_unit(row)})", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(16, integer=True, min_n_ticks=1))
    style.title(ax, _heading(row, "wait for other devices"), [label])
    style.legend(ax, entries, columns=2)
    return ax


def collectives(
    results: Source, cell: str | None = None, *, candidate: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the transfer time of each kind and size of collective. Of many, it shows those that changed most."""
    row, label = _select(results, cell, candidate)
    shown = sorted(collective_changes(row.arms)[:_MOST_COLLECTIVES], key=lambda one: one.bytes or 0)
    if not shown:
        raise InputError("these traces hold no collectives, so there is nothing to draw.")
    ax, height = style.axes(ax), 0.8 / len(row.arms)
    entries: list[tuple[Artist, str]] = []
    for index, (arm, colour) in enumerate(zip(row.arms, _colours(results, row), strict=True)):
        places = np.arange(len(shown)) + (index + 0.5) * height - 0.4
        bars = ax.barh(places, [1e3 * one.seconds[index] for one in shown], height, color=colour)
        entries.append((bars[0], style.text(arm.arm, 24)))
    ax.set_yticks(range(len(shown)), [style.text(one.kind, 22) + _size(one.bytes) for one in shown], fontsize="small")
    ax.invert_yaxis()
    bound = ", at most" if any(arm.transfer_may_hold_waiting for arm in row.arms) else ""
    ax.set_xlabel(f"Transfer{bound} ({time_unit(row)})")
    style.title(ax, _heading(row, "collectives"), [label])
    style.legend(ax, entries, columns=2)
    return ax


def _select(results: Source, cell: str | None, candidate: str | None) -> tuple[ExplainedRow, str]:
    """Return the row to draw, by default the one that changed most, and its sweep's caveat."""
    explained = explained_reports(results) if isinstance(results, Reports) else results.explained
    rows = [row for row in explained.rows if row.arms]
    if not rows:
        reasons = [*explained.warnings, *(row.summary for row in explained.rows)]
        raise InputError(f"there are no traces to draw. {' '.join(reasons[:1])}")
    if named := [row for row in rows if cell in (None, row.cell) and candidate in (None, row.candidate)]:
        return max(named, key=lambda row: abs(row.delta_percent or 0)), explained.label
    choices = wording.some([f"cell {row.cell!r} with candidate {row.candidate!r}" for row in rows], 12)
    raise InputError(f"that row has no traces. Choose from {choices}.")


def _colours(results: Source, row: ExplainedRow) -> list[str]:
    names = [arm.arm for arm in row.arms]
    colours = style.colours(results) if isinstance(results, Reports) else style.in_turn(names)
    return [colours[name] for name in names]


def _heading(row: ExplainedRow, what: str) -> str:
    return f"{style.text(row.cell, 30)}: {what}" if row.cell else what.capitalize()


def _size(count: int | None) -> str:
    if count is None:
        return ""
    power = min(3, max(0, count.bit_length() - 1) // 10)
    return f", {count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"
