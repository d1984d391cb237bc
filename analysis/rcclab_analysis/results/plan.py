"""`plan.json`: what a sweep compares and how it decides. It is fixed before the first run."""

from typing import Literal

from msgspec import Struct

FORMAT = 1
"""The version of the whole results folder."""

Measure = Literal["steps", "bandwidth", "markers"]
"""What a run gives: step times, an rccl-tests table, or only a line that says that it passed."""


class Arm(Struct, frozen=True, kw_only=True):
    """One side of the comparison."""

    name: str
    settings: dict[str, str] = {}
    """All that defines the arm, flat and as typed: `image`, `library`, `overlay.cmake`, `env.NAME`."""


class Gate(Struct, frozen=True, kw_only=True):
    """What `nightly` asks of a cell."""

    threshold_percent: float = 2.0
    every: str = "night"
    """`night`, or a weekday in lower case."""


class Cell(Struct, frozen=True, kw_only=True):
    """One workload on one node count. It gives a row for each arm after the first."""

    index: int
    """Its place in `Plan.cells`."""
    name: str
    nodes: int
    model: str = ""
    note: str = ""
    settings: dict[str, str] = {}
    """Its values of the settings that vary between cells, other than `nodes`. Env is named bare: `NCCL_DEBUG`."""
    measure: Measure = "steps"
    steps: int | None = None
    """A run that ends with fewer has failed."""
    warmup: int | None = None
    """How many first steps to drop. None leaves it to the analysis."""
    sizes: tuple[int, ...] = ()
    """The message sizes, in bytes, that a bandwidth verdict rests on. Empty means the largest."""
    gpu: str | None = None
    precision: str | None = None
    min_pairs: int = 2
    max_pairs: int = 6
    gate: Gate = Gate()


class Plan(Struct, frozen=True, kw_only=True):
    """The resolved sweep, as the analysis sees it."""

    format: int = FORMAT
    name: str
    arms: tuple[Arm, ...]
    """The first is the baseline."""
    cells: tuple[Cell, ...]
    margin_percent: float = 1.0
    gate_rows: int | None = None
    """Set for a nightly sweep: cells then stop by the gate's rule, at a level corrected for this many rows."""
    label: str = ""
    """A caveat that every report shows, such as that the library is a stand-in."""
    created: float = 0.0
    rcclab_version: str = ""
    rerun: tuple[str, ...] = ()
    """The command that submits this sweep again."""
