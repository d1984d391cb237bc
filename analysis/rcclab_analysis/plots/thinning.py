"""Reduce a long series to what a figure can show, so that a page stays small however long the runs were."""

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

MOST_POINTS = 600


def quantiles(values: Values) -> tuple[Values, Values]:
    """Return sorted values with the same distribution and extremes, and the percentage at or under each."""
    places = np.unique(np.linspace(0, len(values) - 1, MOST_POINTS).round().astype(int))
    return np.sort(values)[places], 100 * (places + 1) / len(values)


def envelope(by_step: dict[int, float]) -> tuple[Values, Values]:
    """Return the steps and values of a series. A long one keeps the least and greatest of each stretch."""
    steps, values = np.fromiter(by_step, float), np.fromiter(by_step.values(), float)
    if len(values) <= MOST_POINTS:
        return steps, values
    stretches = np.array_split(np.arange(len(values)), MOST_POINTS // 2)
    kept = np.unique([own[pick(values[own])] for own in stretches for pick in (np.argmin, np.argmax)])
    return steps[kept], values[kept]
