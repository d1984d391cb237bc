"""Simulated nights, put through the real gate and the real change-point search. benchmarks/gate.py gives the model."""

import math

import numpy as np

from rcclab_analysis.history.series import creep_note, split_series
from rcclab_analysis.results.plan import Cell
from rcclab_analysis.stats.effect import Effect
from rcclab_analysis.verdict import gate
from support.nights import make_night

ROWS = 10
CELL = Cell(index=0, name="2n", nodes=2)


def simulated_steps(rng, count, noise, slowdown=0.0, stalls=0.0):
    """Step seconds by row, arm, pair and step."""
    shape = (count, 2, CELL.max_pairs, 40)
    wander = rng.normal(0, 0.002, shape)
    for step in range(1, shape[-1]):
        wander[..., step] += 0.6 * wander[..., step - 1]
    steps = 3 * (1 + rng.normal(0, noise, (*shape[:-1], 1))) * (1 + wander + 0.05 * (rng.random(shape) < 0.02))
    steps[:, 1] *= (1 + np.reshape(slowdown, (-1, 1, 1))) * (1 + 0.3 * (rng.random(steps[:, 1].shape) < stalls))
    return steps.round(3)


def gated(steps, threshold=CELL.gate.threshold_percent, rows=ROWS):
    """Run one row to its stop. Return its outcome, and the log ratios of its medians."""
    values = np.median(steps, axis=-1).tolist(), steps.mean(axis=-1).tolist()
    for pairs in range(CELL.min_pairs, CELL.max_pairs + 1):
        medians, means = (Effect.between(old[:pairs], new[:pairs], 0.001) for old, new in values)
        if (outcome := gate.by_effects(medians, means, gate.level(CELL, rows), threshold)) != "undecided":
            break
    return outcome, medians.log_ratios


def gated_rows(rng, count, noise, **change):
    return [gated(steps) for steps in simulated_steps(rng, count, noise, **change)]


def share(rows, outcome):
    return np.mean([found == outcome for found, _ in rows])


def failing_nights(rows):
    return np.mean([share(rows[start : start + ROWS], "regression") > 0 for start in range(0, len(rows), ROWS)])


def simulated_history(rng, levels):
    rows = gated_rows(rng, len(levels), 0.003, slowdown=levels)
    return [make_night(day, [100 * math.expm1(one) for one in ratios]) for day, (_, ratios) in enumerate(rows)]


def locates_step(rng):
    place = int(rng.integers(10, 55))
    nights = simulated_history(rng, [0] * place + [0.01] * (60 - place))
    found = [nights.index(change.after.night) for change in split_series(nights)[0].changes]
    return len(found) == 1 and abs(found[0] - place) <= 2


def first_mention(rng, levels):
    """The night, from 0, whose summary first says that the row has crept up. Past the end if none does."""
    nights = simulated_history(rng, levels)
    return next((day for day in range(len(nights)) if creep_note(split_series(nights[: day + 1])[0])), len(nights))
