"""Simulate what verdicts, nights, bisections and races cost, and how often they are wrong. It is seeded.

Nothing here is a measurement of a cluster. tests/support/simulation.py has the model of the noise, and calls the
product's own scheduling and judging code.

    python benchmarks/decisions.py [--times 1000] [verdicts] [levels] [nights] [bisect] [races]
"""

import argparse
import math
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from common import report
from support import simulation as sim
from support.simulation import World, mean_pairs, rows, share

Figures = Iterator[bool]
ALARMS = ("slower", "faster")


def at_most(what: str, value: float, limit: float, unit: str = "") -> bool:
    return report(what, _shown(value, unit), f"at most {_shown(limit, unit)}", value <= limit)


def at_least(what: str, value: float, limit: float) -> bool:
    return report(what, _shown(value, "%"), f"at least {_shown(limit, '%')}", value >= limit)


def note(what: str, value: float, unit: str = "%") -> None:
    print(f"{what:<40}{_shown(value, unit)}", flush=True)


def _shown(value: float, unit: str) -> str:
    return f"{100 * value:.1f} %" if unit == "%" else f"{value:.2f} {unit}".strip()


def verdicts(rng: np.random.Generator, times: int) -> Figures:
    for startup, limit in ((60, 27), (300, 60)):
        auto, full = (
            np.mean([sim.published_gpu_hours(rng, startup, length) for _ in range(count)])
            for length, count in (("auto", times // 2), ("full", times // 10))
        )
        yield at_most(f"published rows, {startup} s start-up", auto, limit, "GPU-h")
        note("  with length: full", full, "GPU-h")
    equal = rows(rng, 2 * times)
    yield at_most("equal arms: false alarms", share(equal, *ALARMS), 0.01, "%")
    yield at_most("equal arms: pairs", mean_pairs(equal), 2.6)
    yield at_least("+0.96 %: found", share(rows(rng, times, 0.0096), "slower"), 0.93)
    modes = rows(rng, 2 * times, noise=0.0005, second_mode=0.02)
    yield at_most("two modes: false alarms", share(modes, *ALARMS), 0.05, "%")
    alarms = np.mean([sim.any_false_alarm(rng) for _ in range(times // 5)])
    yield at_most("30 equal rows: any false alarm", alarms, 0.05, "%")
    yield at_least("steps of 0.1 s printed to 1 ms: same", share(fast_steps(rng, times), "same"), 0.85)
    yield at_least("every 10th step doubled: slower", share(rows(rng, times // 2, every=10), "slower"), 0.95)
    longer = [sim.extended_row(World(rng)) for _ in range(times // 5)]
    note("extended to 60 pairs: false alarms", share(longer, *ALARMS))
    yield at_most("1 step in 20 doubled: same", share(rows(rng, times, stalls=(0.05, 2)), "same"), 0.05, "%")
    short = [sim.row(World(rng, stalls=(0.05, 2)), length="auto") for _ in range(times)]
    note("  with length: auto", share(short, "same"))
    note("1 % noise: false alarms", share(rows(rng, times, noise=0.01), *ALARMS))
    note("+0.96 %, drift of 0.5 % a run: found", share(rows(rng, times, 0.0096, noise=0.001, drift=0.005), "slower"))


def fast_steps(rng: np.random.Generator, times: int) -> list[object]:
    """Single steps of nanogpt stray by about 0.6 ms, as much as they are rounded."""
    return [sim.row(World(rng, step=rng.uniform(0.09, 0.11), jitter=0.006)) for _ in range(times)]


def levels(rng: np.random.Generator, times: int) -> Figures:
    """The same cases if all the noise of 20 steps lay in a run's level, so that more steps did not shrink it."""

    def noise(rng: np.random.Generator) -> float:
        return math.hypot(*sim.real_noise(rng))

    for startup in (60, 300):
        hours = [sim.published_gpu_hours(rng, startup, noise=noise) for _ in range(times // 2)]
        note(f"noisier: published rows, {startup} s", np.mean(hours), "GPU-h")
    equal, slower = ([sim.row(World(rng, (0, effect), noise(rng))) for _ in range(times)] for effect in (0, 0.0096))
    note("noisier: equal arms, pairs", mean_pairs(equal), "")
    note("noisier: +0.96 % found", share(slower, "slower"))
    yield at_most("noisier: equal arms, false alarms", share(equal, *ALARMS), 0.05, "%")


def nights(rng: np.random.Generator, times: int) -> Figures:
    quiet = [one for _ in range(times // 10) for one in sim.night_after_night(rng, [0] * 24)[0][14:]]
    yield at_most("quiet night with history: pairs", mean_pairs(quiet), 1.3)
    unchanged = sim.gated_rows(rng, 2 * times, 0.01)
    yield at_most("1 % noise, unchanged: undecided", share(unchanged, "undecided"), 0.4, "%")
    yield at_most("1 % noise: unchanged nights that fail", sim.failing_nights(unchanged), 0.05, "%")
    yield at_least(
        "1 % noise, +4.44 %: caught", share(sim.gated_rows(rng, 2 * times, 0.01, 0.0444), "regression"), 0.85
    )
    borderline = sim.gated_rows(rng, 2 * times, 0.01, 0.02)
    yield at_most("1 % noise, +2 %, the threshold: passes", share(borderline, "pass"), 0.05, "%")
    history = sim.recent_noise([night.points[0] for night in sim.night_after_night(rng, [0] * 14, 0.001)[1]])
    stalling = [sim.gated(World(rng, noise=0.001, stalls=(0.05, 2)), history) for _ in range(times)]
    note("1 step in 20 doubled, history: passes", share(stalling, "pass"))
    histories = range(times // 20)
    note("a 1 % step in 60 nights: located", np.mean([sim.locates_step(rng) for _ in histories]))
    waits = [sim.first_mention(rng, [0] * 30 + [0.01] * 10) - 29 for _ in histories]
    note("  mentioned on its night (median)", np.median(waits), "")
    note("90 unchanged nights: mentioned", np.mean([sim.first_mention(rng, [0] * 90) < 90 for _ in histories]))


def bisect(rng: np.random.Generator, times: int) -> Figures:
    for name, noise in (("64 commits, +4.44 %", sim.REAL), ("  at 1 % noise", 0.01)):
        found = [sim.bisection(rng, 0.0444, noise) for _ in range(times // 2)]
        pairs = np.mean([pairs for _, _, pairs in found])
        if noise is sim.REAL:
            yield at_most(f"{name}: pairs", pairs, 15)
        else:
            note(f"{name}: pairs", pairs, "")
        note(f"{name}: named", np.mean([suspects == [bad] for bad, suspects, _ in found]))
        yield at_most(f"{name}: wrong", sum(bool(suspects) and bad not in suspects for bad, suspects, _ in found), 0)


def races(rng: np.random.Generator, times: int) -> Figures:
    for arms, limit in ((8, 18), (30, 56)):
        runs, named, behind = np.transpose([sim.best_of(rng, arms, 0.001) for _ in range(times // 2)])
        yield at_most(f"{arms} arms: runs", runs.mean(), limit)
        yield at_least(f"{arms} arms: within 0.5 % of the best", np.mean(behind <= 0.005), 0.97)
        note("  confirmed as the winner", named.mean())
        runs, named, behind = np.transpose([sim.best_of(rng, arms, 0.01) for _ in range(times // 2)])
        note("  at 1 % noise: runs", runs.mean(), "")
        note("  at 1 % noise: within 0.5 %", np.mean(behind <= 0.005))
        note("  at 1 % noise: confirmed as the winner", named.mean())
    for noise in (0.001, 0.01):
        named = np.mean([sim.best_of(rng, 8, noise, spread=0)[1] for _ in range(times)])
        yield at_most(f"equal arms, {100 * noise:g} % noise: a winner", named, 0.05, "%")


def main() -> int:
    parts = {part.__name__: part for part in (verdicts, levels, nights, bisect, races)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=1000)
    parser.add_argument("parts", nargs="*")
    args = parser.parse_args()
    met = [one for name in args.parts or parts for one in parts[name](np.random.default_rng(2026), args.times)]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
