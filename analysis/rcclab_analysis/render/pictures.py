"""Plots as pictures that a page holds inline."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from matplotlib import style
from matplotlib.figure import Figure

from rcclab_analysis.plots.style import SIZE


@dataclass(frozen=True)
class Picture:
    description: str
    source: str
    wide: bool = False


@contextmanager
def drawing() -> Iterator[None]:
    """Set the user's matplotlib settings aside, so that a page looks the same whoever writes it."""
    with warnings.catch_warnings(), style.context(["default", {"svg.fonttype": "none", "svg.hashsalt": "rcclab"}]):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text, with its own fonts.
        yield


def draw(description: str, plot: Callable[..., object], size: tuple[float, float] = SIZE) -> Picture:
    """Call `plot(ax=...)` on a new figure."""
    with drawing():
        figure, out = Figure(figsize=size, layout="constrained"), io.BytesIO()
        plot(ax=figure.add_subplot())
        figure.savefig(out, format="svg", metadata={"Date": None, "Creator": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(out.getvalue()).decode()}"
    return Picture(description, source, wide=size[0] > SIZE[0])
