"""`plan.json`: what a sweep compares and how it decides. It is fixed at submit, and only `extend` adds to it."""

from typing import Literal

from msgspec import Struct, field

FORMAT = 2
"""The version of the whole results folder. `migration.py` reads the earlier ones."""

Measure = Literal["steps", "bandwidth", "markers"]
"""What a run gives: step times, an rccl-tests table, or only a line that says that it passed."""

MeantDifference = Literal["loss-differs", "work-differs"]
"""A way in which the arms are meant to differ, and that would otherwise make a row invalid."""
Allowance = Literal[
    MeantDifference,
    "library-differs",
    "library-unseen",
    "one-library",
    "other-code",
    "setting-unknown",
    "setting-unread",
    "stale-branch",
    "uncommitted",
]
"""A reason to refuse a sweep or to withhold a verdict, which the user has lifted."""

INHERITED = "..."
"""In an arm's value of a path variable, such as `/venv/bin:...`, it stands for the value that the node has."""


class Arm(Struct, frozen=True, kw_only=True):
    """One side of the comparison."""

    name: str
    settings: dict[str, str] = {}
    """All that defines the arm, flat and as typed: `image`, `library`, `overlay.cmake`, `env.NAME`, `workload.KEY`."""
    expanded: tuple[str, ...] = ()
    """The variables whose values are templates, in which each run puts its own `$RCCLAB_SCRATCH` and the like."""
    source_commit: str | None = None
    """The whole hash that `source.commit` was pinned to."""


class Noise(Struct, frozen=True):
    """How far one pair's log ratio strays, as earlier comparisons showed: a standard deviation."""

    by_medians: float
    by_means: float
    degrees_of_freedom: int


class Calibration(Struct, frozen=True):
    """What a bisection's first comparison showed, by which its later steps place a commit in a pair or two."""

    noise: Noise
    statistic: Literal["median", "mean"]


class Gate(Struct, frozen=True, kw_only=True):
    """What `nightly` asks of a cell."""

    threshold_percent: float = 2.0
    every: str = "night"
    """`night`, or a weekday in lower case."""
    history: dict[str, Noise] = {}
    """By candidate: the noise of its recent nights, which is the rule's prior."""
    calibration: Calibration | None = field(default=None, name="probe")


class Extension(Struct, frozen=True):
    """The limits that `extend` gave one row, in place of its cell's. Earlier pairs count toward them."""

    min_pairs: int
    max_pairs: int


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
    gpus: int | None = None
    """On each node."""
    precision: str | None = None
    min_pairs: int = 2
    max_pairs: int = 6
    min_pairs_set: bool = False
    """Whether the user chose `min_pairs`. Otherwise a row that one pair decides stops there."""
    extensions: dict[str, Extension] = {}
    """By candidate."""
    gate: Gate = Gate()


class Plan(Struct, frozen=True, kw_only=True):
    """The resolved sweep, as the analysis sees it."""

    format: int = FORMAT
    name: str
    arms: tuple[Arm, ...]
    """The first is the baseline."""
    cells: tuple[Cell, ...]
    margin_percent: float = 1.0
    goal: Literal["compare", "best"] = "compare"
    length: Literal["full", "auto"] = "full"
    explain: bool = False
    allow: tuple[Allowance, ...] = ()
    same_library: bool = False
    """A declared A/A test: the arms may map one library."""
    gate_rows: int | None = None
    """Set for a nightly sweep: cells then stop by the gate's rule, at a level corrected for this many rows."""
    label: str = ""
    """A caveat that every report shows, such as that the library is a stand-in."""
    created: float = 0.0
    rcclab_version: str = ""
    left_out: tuple[str, ...] | None = None
    """The cells of the sweep file that `--only` left out. None where that is not on record."""
    rerun: tuple[str, ...] = ()
    """The command that submits this sweep again."""
