"""The types and helpers that all step formats share."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from rcclab_analysis.logs.prefixes import Clock
from rcclab_analysis.results.records import Step

if TYPE_CHECKING:
    from rcclab_analysis.logs.bounded import BoundedPattern

WALL_TIME = "tensorboard_wall_time"
"""The key, in a step's record, of the moment at which TensorBoard's writer got its values."""

Setup = Mapping[str, str]
"""What the log has said of its run so far. See `logs.setup`."""


class Beside(NamedTuple):
    """What else a step's line says of the time."""

    stamp: Clock | None = None
    elapsed: Clock | None = None
    rate: float | None = None
    """Steps a second."""


class StepLine(Struct, frozen=True, gc=False):
    """One step, as one line reports it."""

    step: Step
    resolution: float | None = None
    nan: bool = False
    remaining: int | None = None
    """How many steps the run planned after this one, where the log says."""
    clock: Clock | None = None
    open_ended: bool = False
    """The line ends in the time's digits, so it may have lost some."""
    evaluation: int = 0
    """How many words like `eval` a line of the user's pattern has. Training lines are those with the fewest."""
    misread: str | None = None
    """The error to show if the user's pattern caught only part of a number. The step then has no time."""
    wording: str = ""
    """The words of a line of the user's pattern, which tell one kind of line from another."""
    after_break: bool = False
    """A new epoch, a restart or an evaluation lies between this line and the one before."""
    batch: float | None = None
    tokens: float | None = None
    """The step's samples and tokens, over all devices."""
    beside: Beside = Beside()
    averaged: bool = False
    """The line shows that its time is an average over several steps."""
    values: tuple[tuple[str, str], ...] = ()
    """Of a JSON record: each key that may give the time, with its value."""
    source: str = ""
    """The key that gave it."""


class Trust(IntEnum):
    """Of the formats in a run's logs, only the most trusted count."""

    KEYS = 0
    """Records whose keys any program may print."""
    PROBE = 1
    OWN_LINES = 2


class Format(NamedTuple):
    name: Callable[[Setup], str]
    title: str
    literals: tuple[str, ...]
    """Each step line holds one of these."""
    parse: Callable[[str, Setup], Iterable[StepLine | None]]
    """The steps in a line, with None for one too damaged to read."""
    add_times: Callable[[Sequence[StepLine], Setup], Sequence[StepLine]] | None = None
    """For a format that prints no times: work them out from one rank's steps, in order."""
    pattern: "BoundedPattern | None" = None
    """The user's pattern. It has no literals, and is tried on every line."""
    group: str = ""
    """The pattern's group that gives the time."""
    trust: Trust = Trust.OWN_LINES
    pytorch: bool = False
    """Only PyTorch trainers print it."""
    amount: str = ""
    """Set if its times are not for a step, but for this amount of work."""
    unreadable: str = "cut or spliced step line(s)"
    """What the lines are that `parse` gives None for."""

    @property
    def own(self) -> bool:
        return self.pattern is not None


def timed(line: StepLine, seconds: float | None, resolution: float | None) -> StepLine:
    return replace(line, step=replace(line.step, seconds=seconds), resolution=resolution)


def number(text: str | float | None) -> float | None:
    """A finite number, with or without thousands commas."""
    try:
        value = float(text.replace(",", "") if isinstance(text, str) else math.nan if text is None else text)
    except (ValueError, OverflowError):
        return None
    return value if math.isfinite(value) else None


def is_nan(text: str | None) -> bool:
    return text is not None and text.lower().lstrip("+-") in ("nan", "inf", "infinity")


def last_place(text: str) -> float:
    """What one unit in the last printed digit of a number is worth."""
    digits, _, exponent = text.lower().partition("e")
    return float(f"1e{int(exponent or 0) - len(digits.partition('.')[2])}")
