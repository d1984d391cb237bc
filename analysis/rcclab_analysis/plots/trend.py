"""The trend of one cell: each night's delta and interval, the levels between change points, and the threshold."""

from collections.abc import Sequence

from matplotlib import dates
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from rcclab_analysis.history.series import Entry, Series, labels
from rcclab_analysis.plots import style

SIZE = (style.WIDE, 3.8)

_COLOURS = ("#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_ALARM = "#d55e00"
_DAY = 86400


def trend(every: Sequence[Series], *, ax: Axes | None = None) -> Axes:
    """Draw the series of one cell, each in its own colour. An undecided night is hollow."""
    ax = style.axes(ax, SIZE)
    entries: list[tuple[Artist, str]] = []
    for index, series in enumerate(every):
        colour = _COLOURS[index % len(_COLOURS)]
        _draw(ax, series, colour)
        entries.append((Line2D([], [], color=colour, marker="o", markersize=4), style.text(series.name)))
    threshold = every[-1].entries[-1].point.threshold_percent
    ax.axhline(0, color=style.GREY, linewidth=0.6)
    entries.append((ax.axhline(threshold, color=_ALARM, linestyle="--", linewidth=0.8), "threshold"))
    if any(point.outcome == "regression" for series in every for _, point in series.entries):
        entries.append((Line2D([], [], color=_ALARM, marker="o", markersize=4, linestyle=""), "regression"))
    if failed := [
        _day(entry) for one in every for entry in one.entries if entry.point.outcome in ("broken", "invalid")
    ]:
        (marks,) = ax.plot(failed, [0.03] * len(failed), "x", color=_ALARM, transform=ax.get_xaxis_transform())
        entries.append((marks, "broken or invalid"))
    _frame(ax, every, threshold)
    style.title(ax, style.text(every[0].cell, 70), labels(every))
    style.legend(ax, entries, columns=4)
    return ax


def _day(entry: Entry) -> float:
    started = entry.night.started
    local = started.timestamp() + (offset.total_seconds() if (offset := started.utcoffset()) else 0)
    return local / _DAY


def _draw(ax: Axes, series: Series, colour: str) -> None:
    days, points = [_day(entry) for entry in series.measured], [entry.point for entry in series.measured]
    lows, highs = ([100 * ((getattr(one, end) or one.ratio or 1) - 1) for one in points] for end in ("low", "high"))
    ax.vlines(days, lows, highs, color=colour, alpha=0.25, linewidth=1)
    edges = [_ALARM if point.outcome == "regression" else colour for point in points]
    faces = ["white" if point.outcome == "undecided" else edge for point, edge in zip(points, edges, strict=True)]
    ax.scatter(days, [point.estimate.delta_percent or 0 for point in points], 14, faces, edgecolors=edges, zorder=3)
    for stretch in series.stretches:
        ends = [days[stretch.first], days[stretch.last]]
        ax.plot(ends, [stretch.percent] * 2, color="black", linewidth=1.2, zorder=4)


def _frame(ax: Axes, every: Sequence[Series], threshold: float) -> None:
    """Fit the deltas. A night of two pairs has an interval many times as wide, which would flatten them."""
    deltas = [0, threshold, *(point.estimate.delta_percent or 0 for series in every for _, point in series.measured)]
    room = 0.25 * (max(deltas) - min(deltas))
    days = [_day(entry) for series in every for entry in series.entries]
    margin = max(1, 0.02 * (max(days) - min(days)))
    ax.set(xlim=(min(days) - margin, max(days) + margin), ylim=(min(deltas) - room, max(deltas) + room))
    ax.set_ylabel("Step time against the baseline (%)")
    ax.xaxis.set_major_locator(locator := dates.AutoDateLocator())  # type: ignore[no-untyped-call]
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
