"""A race's ranking, and how much each variable seems to matter. Neither is confirmed, and their titles say so."""

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, SymmetricalLogLocator

from rcclab_analysis import wording
from rcclab_analysis.errors import InputError
from rcclab_analysis.plots import style
from rcclab_analysis.report.build import Reports
from rcclab_analysis.report.race import Race

_MOST_NAMED = 25
_MOST_VALUES = 40
_LINEAR_UP_TO = 30
_BLUE = style.VERDICT_COLOURS["faster"]


def ranking(results: Reports, cell: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw how far each arm of a race is behind the first. Too many arms to name are drawn by their place."""
    name, label, race = _select(results, cell)
    if not (placed := race.placed):
        raise InputError(f"no arm of {name} has a time yet. See the results' `ranking`.")
    ax = style.axes(ax, (style.WIDE, 1.9 + 0.22 * min(len(placed), _MOST_NAMED)))
    named = len(placed) <= _MOST_NAMED
    entries: list[tuple[Artist, str]] = []
    groups = {
        f"{placed[0].state}: {style.text(placed[0].arm, 64)}": (placed[:1], _BLUE, _BLUE),
        "ran more than once": ([one for one in placed[1:] if one.runs > 1], style.GREY, style.GREY),
        "ran once": ([one for one in placed[1:] if one.runs <= 1], style.GREY, "white"),
    }
    for what, (own, edge, face) in groups.items():
        if own:
            behind, places = [one.behind_percent or 0 for one in own], [one.place or 0 for one in own]
            (line,) = ax.plot(behind, places, "o", color=edge, markerfacecolor=face, markersize=6 if named else 4)
            entries.append((line, what))
    if named:
        names = style.short_names([one.arm for one in placed], 48)
        ax.set_yticks(range(1, len(placed) + 1), names.values(), fontsize="small")
    else:
        ax.set_ylabel("Place")
    room = max(0.6, 0.02 * len(placed))
    ax.set_ylim(len(placed) + room, 1 - room)
    _percent_axis(ax, "Time behind the first (%)")
    style.title(ax, f"{style.text(name, 36)}: ranking (unconfirmed)", [label])
    style.legend(ax, entries, columns=3)
    return ax


def variables(results: Reports, cell: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the change in time for each value of each variable, among arms of a race that differ in it alone."""
    name, label, race = _select(results, cell)
    if not (effects := race.effects[:_MOST_VALUES]):
        raise InputError(f"no two arms of {name} that have a time differ in a single variable.")
    ax, names = style.axes(ax, (style.WIDE, 1.9 + 0.26 * len(effects))), []
    for place, one in enumerate(effects):
        ax.plot([one.least_percent, one.most_percent], [place, place], color=style.GREY, linewidth=1)
        ax.plot(one.delta_percent, place, "o", color=_BLUE)
        old, new = ("not set" if value is None else style.text(value, 20) for value in (one.reference, one.value))
        names.append(f"{style.text(one.variable.removeprefix('env.'), 36)}: {old} → {new}")
    ax.set_yticks(range(len(effects)), names, fontsize="small")
    ax.set_ylim(len(effects) - 0.4, -0.6)
    _percent_axis(ax, "Change in time (%)")
    part = f", {len(effects)} of {len(race.effects)} values" if len(effects) < len(race.effects) else ""
    style.title(ax, f"{style.text(name, 36)}: each variable alone (unconfirmed){part}", [label])
    median, spread = Line2D([], [], ls="", marker="o", color=_BLUE), Line2D([], [], color=style.GREY, linewidth=1)
    style.legend(ax, [(median, "median"), (spread, "range of the comparisons")], columns=2)
    return ax


def _percent_axis(ax: Axes, label: str) -> None:
    if max(map(abs, ax.get_xlim())) > _LINEAR_UP_TO:  # One very slow arm would squeeze all the others together.
        ax.set_xscale("symlog", linthresh=1, linscale=0.6)
        ax.xaxis.set_major_locator(SymmetricalLogLocator(linthresh=1, base=10, subs=(1, 3)))
        ax.autoscale_view(scaley=False)
        label += ", log past ±1"
    ax.set_xlabel(label)
    ax.xaxis.set_major_formatter(FuncFormatter(style.signed))
    ax.axvline(0, color=style.GREY, linewidth=0.8, zorder=1)
    ax.grid(color=style.SHADE)


def _select(results: Reports, cell: str | None) -> tuple[str, str, Race]:
    """Return the cell's name, its sweep's label and its race. The default is the first cell."""
    every = [
        (results.qualified(sweep, race.best.cell), report.recorded.plan.label, race)
        for sweep, report in results.reports.items()
        for race in report.races
    ]
    if not every:
        raise InputError("there was no race. Only a sweep with `goal: best` has one; for any other, use `deltas`.")
    named = [one for one in every if cell in (one[0], one[2].best.cell)] if cell else every[:1]
    if len(named) != 1:
        fault = "several sweeps have a cell" if named else "there is no cell"
        raise InputError(f"{fault} {cell!r}. Choose from {wording.some([one[0] for one in named or every], 12)}.")
    return named[0]
