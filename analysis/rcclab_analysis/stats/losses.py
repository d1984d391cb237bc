"""Whether two arms' losses agree, step by step, given how much the runs of one arm differ from each other."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rcclab_analysis.stats.quantiles import f_quantile, t_quantile

Loss = Literal["identical", "close", "diverged"]
Curves = NDArray[np.float64]
"""One row for each run, and one column for each step."""

_TOLERANCE = 0.01
"""Of the loss. Another order of reduction stays within this, even where the runs of one arm agree exactly."""
_SHARE_OF_MOVE, _LEAST_TOLERANCE = 0.25, 0.001
"""Where the baseline's loss moves little, as in a fine-tune, the tolerance shrinks to this share of its range."""
_FEWEST_FROZEN = 5
_SPIKE_OVER_USUAL, _LONGEST_SPIKE = 8, 25
"""A spike is this many times a pair's usual gap, and heals within this many printed steps."""
_LEAST_SHARE, _LEAST_LEVEL = 0.02, 0.25
"""A loss near 0 has no stable digits, so differences are relative to at least this share of the largest loss.

That stops at the second figure, or one huge first loss would hide all that follows.
"""
_CALM_STEPS, _JITTERS = 50, 3
"""Training amplifies a last digit. After these steps, the tolerance grows to this many of the loss's own jumps."""
_CLOSE_DEVIATIONS = 5
_WRONG_DIVERGED = 0.001
_ONE_PAIR_TOLERANCE = 0.5
_TWO_PAIR_MARGIN = 1.5
"""Two unseeded runs can stay together by luck, which understates the spread. So a narrow case waits for a third."""
_STEPS_IN_A_ROW = 3
_SPIKE = 10
"""A gap counts if it lasts `_STEPS_IN_A_ROW`, or if one step's is this many times the limit."""
_WINDOW = 11
_MOST_AVERAGED, _FEWEST_BLOCKS = 10, 6
"""Losses are also averaged over blocks of steps, which shows a lasting gap that each step's noise hides."""


class Gap(NamedTuple):
    """Where the arms' losses are furthest apart."""

    pair: int
    step: int
    """A row and a column of the curves."""


class LossFinding(NamedTuple):
    loss: Loss | None
    """None where the losses differ, and these runs cannot tell whether the arms are why."""
    gap: Gap | None = None


class _Noise(NamedTuple):
    """Of the gap between two runs of one arm."""

    deviation: Curves
    """At each step."""
    freedom: float


def compare_losses(
    baseline: Curves, candidate: Curves, steps: Sequence[int] = (), *, last_pair: bool = False
) -> LossFinding:
    """Compare the i-th runs of each side. A step that a run lacks is NaN, and every pair shares at least one step.

    `steps` numbers the columns, where not every step was printed.
    One pair shows no spread. It is `diverged` only if it is the `last_pair` that there will be, and the gap is gross.
    """
    gaps = np.nan_to_num(candidate - baseline)
    if not gaps.any():
        return LossFinding("identical")
    level = _level(baseline, candidate)
    digit = _last_digit(baseline, candidate)
    if _is_frozen(baseline, candidate, digit):
        return LossFinding("diverged", _widest(gaps / level))
    move = np.nanmax(baseline) - np.nanmin(baseline)
    tolerance = np.clip(_SHARE_OF_MOVE * move / level, _LEAST_TOLERANCE, _TOLERANCE) if move > digit else _TOLERANCE
    floor = np.maximum(tolerance, 1.5 * digit / level)
    age = np.subtract(steps, steps[0]) if len(steps) else np.arange(len(level))
    grown = np.clip((age - _CALM_STEPS) / (2 * _CALM_STEPS), 0, 1)
    floor = np.maximum(floor, grown * _JITTERS * np.minimum(_jitter(baseline), _jitter(candidate)) / level)
    spikes = (
        _lone_spikes((candidate - baseline) / level, floor)
        if len(baseline) > 1 or last_pair
        else np.zeros(gaps.shape, bool)
    )
    old, new = (np.where(spikes, np.nan, runs / level) for runs in (baseline, candidate))
    found = [_judge(old, new, np.nan_to_num(new - old), floor, last_pair)]
    if (size := min(_MOST_AVERAGED, len(level) // _FEWEST_BLOCKS)) > 1:
        shared = np.where(np.isfinite(old + new), 1, np.nan)
        old, new, (limit,) = (_block_means(curves, size) for curves in (old * shared, new * shared, floor[np.newaxis]))
        found.append(_judge(old, new, _in_every_pair(np.nan_to_num(new - old)), limit, last_pair))
    if all(loss == "close" for loss in found):
        return LossFinding("close")
    gap, repeated = _widest(np.where(spikes, 0, gaps / level)), np.isfinite(baseline + candidate).sum(axis=0) > 1
    if "diverged" in found and not last_pair and repeated.any() and not repeated.all():
        # The late steps that only one pair has made show no spread, so they wait for a second pair that makes them.
        numbers = np.compress(repeated, steps).tolist() if len(steps) else ()
        found = [compare_losses(baseline[:, repeated], candidate[:, repeated], numbers).loss]
    return LossFinding("diverged" if "diverged" in found else None, gap)


def _widest(gaps: Curves) -> Gap:
    pair, step = np.unravel_index(np.abs(gaps).argmax(), gaps.shape)
    return Gap(int(pair), int(step))


def _is_frozen(baseline: Curves, candidate: Curves, digit: float) -> bool:
    """Whether in every pair the candidate's loss never moves, and the baseline's does."""
    for old, new in zip(baseline, candidate, strict=True):
        shared = np.isfinite(old + new)
        if shared.sum() < _FEWEST_FROZEN or np.ptp(new[shared]) > 0 or np.ptp(old[shared]) <= 2.5 * digit:
            return False
    return True


def _lone_spikes(gaps: Curves, floor: Curves) -> NDArray[np.bool_]:
    """Mark each pair's widest gap if it is a spike that heals, or that the run's end leaves no time to heal.

    One that most pairs have, the same way, is the arm's.
    """
    marked, signs = np.zeros(gaps.shape, bool), np.zeros(len(gaps))
    for pair, sizes in enumerate(np.abs(gaps)):
        if np.isnan(sizes).all():
            continue
        peak, usual = int(np.nanargmax(sizes)), np.nanmedian(sizes)
        calm = np.flatnonzero(sizes <= np.maximum(floor, 2 * usual))
        before, after = calm[calm < peak], calm[calm > peak]
        if not len(before) or sizes[peak] <= max(floor[peak], _SPIKE_OVER_USUAL * usual):
            continue
        last = np.flatnonzero(np.isfinite(sizes))[-1]
        start, end = before[-1] + 1, after[0] if len(after) else last + 1
        had_no_time = len(gaps) > 1 and last - start < _STEPS_IN_A_ROW
        if (len(after) >= _STEPS_IN_A_ROW or last in after or had_no_time) and end - start <= _LONGEST_SPIKE:
            marked[pair, start:end], signs[pair] = True, np.sign(gaps[pair, peak])
    for sign in (-1, 1):
        if (signs == sign).sum() > max(1, len(gaps) / 2):
            marked[signs == sign] = False
    return marked


def _judge(baseline: Curves, candidate: Curves, relative: Curves, floor: Curves, last_pair: bool) -> Loss | None:
    """Take the losses and their gaps relative to the loss's size, and the gap that is always allowed."""
    if not _diverges(relative, floor):
        return "close"
    if len(baseline) == 1:
        jitter = np.abs(np.diff(relative[0])).mean() if relative.size > 1 else 0
        gross = last_pair and _diverges(
            relative, np.maximum(floor, max(_ONE_PAIR_TOLERANCE, _CLOSE_DEVIATIONS * jitter))
        )
        return "diverged" if gross else None
    # By the steadier arm, or one run that diverges would widen the limit that it is held to.
    steadier, other = sorted(map(_noise, (baseline, candidate)), key=lambda noise: noise.deviation.mean())
    if not _diverges(relative, np.maximum(floor, _CLOSE_DEVIATIONS * steadier.deviation)):
        return "close"
    noise = _pooled(steadier, other)
    deviations = max(_CLOSE_DEVIATIONS, t_quantile(noise.freedom, 1 - _WRONG_DIVERGED / 2))
    if len(baseline) == 2 and not last_pair:
        deviations *= _TWO_PAIR_MARGIN
    return "diverged" if _diverges(relative, np.maximum(floor, deviations * noise.deviation)) else None


def _pooled(steadier: _Noise, other: _Noise) -> _Noise:
    """Of few runs, one arm's are often steadier by chance. So both arms count, unless chance cannot explain it."""
    low, high = (np.mean(noise.deviation**2) for noise in (steadier, other))
    if not low or high > low * f_quantile(other.freedom, steadier.freedom, 1 - _WRONG_DIVERGED):
        return steadier
    return _Noise(np.hypot(steadier.deviation, other.deviation) / np.sqrt(2), steadier.freedom + other.freedom)


def _in_every_pair(gaps: Curves) -> Curves:
    """Return the part of the gap that all pairs show, as one row. Unseeded runs stray for long, but not all alike."""
    shared: Curves = np.maximum(gaps.min(axis=0), 0) + np.minimum(gaps.max(axis=0), 0)
    return shared[np.newaxis]


def _block_means(runs: Curves, size: int) -> Curves:
    """The blocks end at the last step, where a gap that grows is widest."""
    blocks = runs[:, runs.shape[1] % size :].reshape(len(runs), -1, size)
    return _mean(np.moveaxis(blocks, 2, 0))


def _level(baseline: Curves, candidate: Curves) -> Curves:
    """Return the size of the loss at each step, by the arm where it is smaller."""
    sizes = np.nan_to_num(np.fmin(*(_mean(np.abs(runs)) for runs in (baseline, candidate))))
    level: Curves = np.maximum(sizes, min(_LEAST_SHARE * sizes.max(), _LEAST_LEVEL) or 1)
    return level


def _last_digit(*sides: Curves) -> float:
    """Return the step to which the losses were printed. A loss of 2.5 at every step does not show that it is 0.1."""
    values = np.nan_to_num(np.concatenate(sides))
    return next((10.0**-digits for digits in range(2, 7) if np.array_equal(values.round(digits), values)), 0)


def _noise(runs: Curves) -> _Noise:
    residuals = np.nan_to_num(runs - _mean(runs))
    freedom = np.maximum(np.isfinite(runs).sum(axis=0) - 1, 0)
    squares = (residuals**2).sum(axis=0)
    if not squares.any():
        return _Noise(squares, np.inf)
    variance = np.maximum(_sum_nearby(squares) / np.maximum(_sum_nearby(freedom), 1), squares.sum() / freedom.sum())
    # Runs that differ by a steady offset give one observation each, however many steps they have.
    carry_over = np.clip((residuals[:, 1:] * residuals[:, :-1]).sum() / squares.sum(), 0, 1)
    return _Noise(np.sqrt(2 * variance), max(len(runs) - 1, freedom.sum() * (1 - carry_over) / (1 + carry_over)))


def _jitter(runs: Curves) -> Curves:
    """Return how far an arm's loss jumps to and fro between printed steps. A steady fall is no part of that."""
    moves = np.diff(runs, prepend=runs[:, :1])
    up, down = (_sum_nearby(np.nan_to_num(_mean(np.maximum(way * moves, 0)))) for way in (1, -1))
    jitter: Curves = 2 * np.minimum(up, down) / _WINDOW
    return jitter


def _sum_nearby(terms: Curves) -> Curves:
    return np.convolve(np.pad(terms, _WINDOW // 2, "symmetric"), np.ones(_WINDOW), "valid")


def _diverges(gaps: Curves, limit: Curves) -> bool:
    """Whether some pair's gap lies beyond the limit, on one side, for several steps in a row or far beyond for one."""
    if (np.abs(gaps) > _SPIKE * limit).any():
        return True
    beyond = np.sign(gaps) * (np.abs(gaps) > limit)
    length = min(_STEPS_IN_A_ROW, beyond.shape[1])
    return any((np.abs(np.convolve(row, np.ones(length), "valid")) == length).any() for row in beyond)


def _mean(runs: Curves) -> Curves:
    counts = np.isfinite(runs).sum(axis=0)
    return np.where(counts, np.nansum(runs, axis=0) / np.maximum(counts, 1), np.nan)
