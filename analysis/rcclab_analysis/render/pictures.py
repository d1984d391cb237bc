"""Plots as pictures that a page holds inline."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from matplotlib import style

from rcclab_analysis.plots.style import SIZE, FittedFigure


@dataclass(frozen=True)
class Picture:
    description: str
    source: str
    wide: bool


@contextmanager
def drawing() -> Iterator[None]:
    """Set the user's matplotlib settings aside, so that a page looks the same whoever writes it."""
    with warnings.catch_warnings(), style.context(["default", {"svg.fonttype": "none", "svg.hashsalt": "rcclab"}]):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text, with its own fonts.
        yield


def draw(description: str, plot: Callable[..., object], *args: object, **options: object) -> Picture:
    """Call a plot with these arguments, on a new figure."""
    with drawing():
        figure, out = FittedFigure(layout="constrained"), io.BytesIO()
        plot(*args, **options, ax=figure.add_subplot())
        figure.savefig(out, format="svg", metadata={"Date": None, "Creator": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(out.getvalue()).decode()}"
    return Picture(description, source, wide=figure.get_figwidth() > SIZE[0])
