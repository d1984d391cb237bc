"""What a step does, as far as a run's logs say. Runs are comparable only if they agree in all of it."""

from collections.abc import Iterable
from typing import NamedTuple

from rcclab_analysis.logs.facts import LibraryFacts
from rcclab_analysis.logs.formats.base import Setup, number

_STATED = {
    "batch": "batch size",
    "device_batch": "batch size a device",
    "sequence": "sequence length",
    "step_tokens": "tokens a step",
    "ranks": "ranks",
}
_FEWEST_STEPS = 3


class Range(NamedTuple):
    """The values that step lines gave for one quantity."""

    low: float
    high: float
    steps: int


def value_range(values: Iterable[float | None]) -> Range | None:
    known = [value for value in values if value]
    return Range(min(known), max(known), len(known)) if known else None


def describe_work(
    setup: Setup, batch: Range | None, tokens: Range | None, facts: Iterable[LibraryFacts]
) -> dict[str, str]:
    """Leave out what varies from step to step: packed sequences change the tokens, and a ramp-up the batch."""
    values: dict[str, float | None] = {}
    for name, seen in (("batch size", batch), ("tokens a step", tokens)):
        if seen and seen.low == seen.high and seen.steps >= _FEWEST_STEPS:
            values[name] = seen.low
    for each in facts:
        values |= {name: count for name, count in (("ranks", each.jax_devices), ("nodes", each.jax_processes)) if count}
    values |= {name: number(setup[key]) for key, name in _STATED.items() if key in setup}
    return {name: f"{value:.12g}" for name, value in values.items() if value}
