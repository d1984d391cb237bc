"""Count the pairs that the five published rows need under early stopping, beside a fixed 10 a row.

This is a simulation: each run's step time is the published one, times 0.3 % of normal noise, rounded to 1 ms.
"""

import random
import sys
from statistics import fmean

from common import report
from rcclab_analysis import compare

ROWS = ((2.92, 2.924), (3.032, 3.0335), (3.03, 3.059), (3.0835, 3.2205), (17.4, 61.02))
NOISE, SWEEPS, FIXED = 0.003, 1000, 10


def run_row(row: tuple[float, float], cap: int, noise: random.Random) -> tuple[int, bool]:
    """Return the pairs that were run, and whether they gave a verdict."""
    arms: tuple[list[list[float]], list[list[float]]] = ([], [])
    for pairs in range(1, cap + 1):
        for runs, seconds in zip(arms, row, strict=True):
            runs.append([round(seconds * noise.gauss(1, NOISE), 3)])
        if compare(*arms, max_pairs=cap).verdict != "undecided":
            return pairs, True
    return cap, False


def main() -> int:
    results, noise = [], random.Random(0)
    for cap in (6, FIXED):
        pairs, decided = zip(*(run_row(row, cap, noise) for row in ROWS * SWEEPS), strict=True)
        figure = f"{fmean(pairs):.2f} / {FIXED} pairs = {fmean(pairs) / FIXED:.2f}x, {fmean(decided):.0%} decided"
        results.append(report(f"simulated rows, cap of {cap}", figure, "at most 0.5x", fmean(pairs) <= FIXED / 2))
    return not results[0]  # The default cap is the one that is held to the target.


sys.exit(main())
