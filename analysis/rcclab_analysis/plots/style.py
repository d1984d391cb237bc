"""What all plots share. Nothing here changes matplotlib's global settings."""

import itertools
import re
import textwrap
from collections.abc import Iterable, Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from rcclab_analysis.report.build import Reports
from rcclab_analysis.wording import printable

SIZE = (6.4, 4.0)
WIDE = 9.0
"""In inches, for a plot that takes the whole width of a page."""
GREY = "#6b6b6b"
SHADE = "#e9e9e9"

_OKABE_ITO = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#b8a900")
COLOUR_COUNT = len(_OKABE_ITO)
VERDICT_COLOURS = {"faster": "#0072b2", "slower": "#d55e00", "same": GREY, "undecided": GREY}


class FittedFigure(Figure):
    """A figure that takes the size that its one plot asks for. A figure of the user's keeps its own."""


def colours(results: Reports) -> dict[str, str]:
    """Colour each arm by its place in the sweep file, so that choosing another baseline changes no colour."""
    names = dict.fromkeys(arm.name for report in results.reports.values() for arm in report.original.plan.arms)
    return in_turn(names)


def in_turn(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(names, itertools.cycle(_OKABE_ITO), strict=False))


def axes(ax: Axes | None, size: tuple[float, float] = SIZE) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # It picks a GUI backend, which a caller with its own Axes may not want.

        ax = pyplot.figure(figsize=size, layout="constrained").add_subplot()
    elif isinstance(ax.figure, FittedFigure):
        ax.figure.set_size_inches(size)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def text(name: str, most: int = 44) -> str:
    """Escape a user's text so that it is not read as mathtext, and shorten it in the middle if it is long."""
    name = printable(name)
    if len(name) > most:
        name = f"{name[: most // 2 - 1]}…{name[-(most // 2) :]}"
    return name.replace("$", r"\$")


def short_names(names: Iterable[str], most: int) -> dict[str, str]:
    """Label arms. Names that show settings differ in the values, so if any is too long, all lose their variables."""
    every = list(names)
    too_long = any(len(name) > most for name in every)
    values = [re.sub(r"(?<=-)[\w.]+=", "", name) for name in every]
    shown = values if too_long and len(set(values)) == len(set(every)) else every
    return {name: text(label, most) for name, label in zip(every, shown, strict=True)}


def signed(value: float, _position: int | None = None) -> str:
    """Label a tick of an axis in percent."""
    return f"{value:+g}" if abs(value) > 1e-9 else "0"


def title(ax: Axes, heading: str, labels: Sequence[str]) -> None:
    """Set the title, with the sweep's label under it, because people paste a plot without its report."""
    lines = textwrap.wrap(" ".join(labels), 84, max_lines=2, placeholder=" …")
    ax.set_title(heading, loc="left", fontsize="medium", fontweight="bold", pad=8 + 10 * len(lines))
    if lines:
        caveat = "\n".join(text(line, 200) for line in lines)
        note = ax.annotate(
            caveat, (0, 1), (0, 4), "axes fraction", "offset points", va="bottom", fontsize="x-small", color=GREY
        )
        note.set_in_layout(False)


def legend(ax: Axes, entries: Sequence[tuple[Artist, str]], columns: int = 1) -> None:
    """Put the legend under the plot, where it hides no data. Long labels get a single column."""
    if max(len(label) for _, label in entries) > 34:
        columns = 1
    below = ax.transAxes + ScaledTranslation(0, -0.5, ax.figure.dpi_scale_trans)
    ax.legend(
        [handle for handle, _ in entries],
        [f" {label}" for _, label in entries],  # matplotlib drops a label that starts with an underscore.
        loc="upper left",
        bbox_to_anchor=(0, 0),
        bbox_transform=below,
        ncols=columns,
        frameon=False,
        fontsize="small",
        borderaxespad=0,
    )
