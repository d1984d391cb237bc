"""Simulate the nightly gate and the history's change points. Nothing here is a measurement of a cluster.

A run is 40 steady steps of 3 s: its level has Gaussian noise, its steps wander (AR(1), 0.6, 0.2 %), 2 % of them are
5 % longer, and times are rounded to 1 ms. Each of a night's 10 rows takes 2 to 6 pairs, and stops by the gate's rule.

    python benchmarks/gate.py [--nights 2000] [--histories 300]
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import simulation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=2000)
    parser.add_argument("--histories", type=int, default=300)
    args, rng = parser.parse_args(), np.random.default_rng(2026)
    for noise in (0.003, 0.01):
        print(f"Simulated, {noise:.1%} run noise, {args.nights} nights of {simulation.ROWS} rows")
        rows = simulation.gated_rows(rng, args.nights * simulation.ROWS, noise)
        print(f"  unchanged nights that fail: {simulation.failing_nights(rows):.1%}")
        cases = {"unchanged": rows, "+4.44 %": simulation.gated_rows(rng, args.nights, noise, slowdown=0.0444)}
        cases["a fifth of the steps 30 % longer"] = simulation.gated_rows(rng, args.nights, noise, stalls=0.2)
        for name, found in cases.items():
            shares = (f"{simulation.share(found, one):.1%} {one}" for one in ("regression", "pass", "undecided"))
            print(f"  rows, {name}: {', '.join(shares)}; {np.mean([len(ratios) for _, ratios in found]):.1f} pairs")
    print(f"Simulated, 0.3% run noise, {args.histories} histories")
    located = np.mean([simulation.locates_step(rng) for _ in range(args.histories)])
    print(f"  a 1 % step in 60 nights is the only change point, and within 2 nights of its place: {located:.1%}")
    cases = {"a 1 % step": [0] * 30 + [0.01] * 30, "0.5 % a week": [0] * 30 + [0.005 * day / 7 for day in range(60)]}
    for name, levels in cases.items():
        waits = [simulation.first_mention(rng, levels) - 29 for _ in range(args.histories)]
        print(
            f"  {name} is mentioned on its night {np.median(waits):.0f} (median), {np.percentile(waits, 95):.0f} (95 %)"
        )
    false = np.mean([simulation.first_mention(rng, [0] * 90) < 90 for _ in range(args.histories)])
    print(f"  an unchanged row is mentioned in 90 nights: {false:.1%}")


if __name__ == "__main__":
    main()
