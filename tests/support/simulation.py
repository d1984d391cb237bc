"""Simulated sweeps, scheduled and judged by the product's own code. Nothing here is a measurement of a cluster.

Each run has a level of its own. Its steps wander around that level (AR(1), 0.6), and now and then take 1 % longer.
The first two steps are far off, the next few are a little fast, and times are rounded to 1 ms.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from rcclab.bisection import answers
from rcclab.bisection.search import comparisons, search
from rcclab_analysis.history.noise import recent_noise
from rcclab_analysis.history.series import creep_note, split_series
from rcclab_analysis.results.plan import Arm, Cell, Gate, Plan
from rcclab_analysis.results.reading import CellResults
from rcclab_analysis.results.records import CellRecord, Rank, Run, Step
from rcclab_analysis.verdict import race
from rcclab_analysis.verdict.judgement import judge_cell
from rcclab_analysis.verdict.length import length_rule
from rcclab_analysis.verdict.schedule import extended, rounds, site_is_unfit, tries_again
from support.nights import make_night
from support.sweeps import PUBLISHED

ROWS = 10
REAL = None
CELL = Cell(index=0, name="2n", nodes=2, steps=50)


class Noise(NamedTuple):
    """The two parts of a run's noise, as standard deviations."""

    level: float
    steps: float
    """Of the mean of 20 steps. More steps shrink it."""


def real_noise(rng):
    """Draw a config's noise, as published runs on the same nodes have it.

    Over 20 steps it is 0.19 % at the median and 0.5 % at the 90th percentile. Over hundreds, 0.09 % is left.
    """
    scale = math.exp(rng.normal(0, math.log(0.005 / 0.0019) / 1.2816))
    return Noise(0.0009 * scale, math.sqrt(0.0019**2 - 0.0009**2) * scale)


def mostly_level(total):
    """Return noise that longer runs hardly shrink, as on a busy cluster."""
    steps = min(0.001, 0.6 * total)
    return Noise(math.sqrt(total**2 - steps**2), steps)


@dataclass
class World:
    """Makes each run's step seconds. `effects` holds each arm's slowdown, the baseline's first."""

    rng: np.random.Generator
    effects: tuple = (0, 0)
    noise: Noise | float | None = REAL
    """A number is the total, and `mostly_level`."""
    step: float = 3.0
    startup: float = 60.0
    stalls: tuple = (0, 2.0)
    """The share of a candidate's steps that stall, and how many times as long they are."""
    every: int = 0
    """If set, each such step of a candidate takes twice as long."""
    second_mode: float = 0.0
    """Half the runs are this much slower."""
    drift: float = 0.0
    jitter: float = 0.0
    """Of single steps, independently."""

    def __post_init__(self):
        if not isinstance(self.noise, Noise):
            self.noise = real_noise(self.rng) if self.noise is REAL else mostly_level(self.noise)
        self.fast_start = self.rng.exponential(0.015)

    def seconds(self, arm, number, count):
        rng = self.rng
        level = self.step * (1 + self.effects[arm]) * (1 + rng.normal(0, self.noise.level)) * (1 + self.drift) ** number
        level *= 1 + self.second_mode * (rng.random() < 0.5)
        shocks = rng.normal(0, self.noise.steps / 0.532, count)  # The mean of 20 steps keeps that share of one shock.
        wander = np.convolve(shocks, 0.6 ** np.arange(12))[:count]
        steps = level * (1 + wander + 0.01 * (rng.random(count) < 0.02))
        steps *= np.where(rng.random(count) < self.stalls[0] * bool(arm), self.stalls[1], 1)
        if self.jitter:
            steps *= rng.normal(1, self.jitter, count)
        if self.every and arm:
            steps[rng.integers(self.every) :: self.every] *= 2
        steps[:2] *= (1.5, 0.5)
        steps[2:] *= 1 - self.fast_start * 0.7 ** np.arange(count - 2)
        return steps.round(3).tolist()

    def finish(self, run):
        """Where a test plants its faults."""
        return run


def make_plan(arms=2, cell=CELL, **fields):
    named = tuple(Arm(name=f"arm{number}") for number in range(arms))
    return Plan(**{"name": "simulated", "created": 1.0, **fields}, arms=named, cells=(cell,))


def drive(plan, world, runs=(), allocation="a", most_runs=math.inf, retries=1):
    """Do what a cell's driver does. With `most_runs`, its job ends after that many."""
    cell, runs, stop_at = plan.cells[0], list(runs), len(runs) + most_runs
    for round_ in rounds(plan, cell, runs, allocation):
        for arm in round_.arms:
            for tries_left in range(retries, -1, -1):
                if len(runs) >= stop_at:
                    record = CellRecord(state="interrupted", cause="time-limit", detail="its job reached the limit")
                    return CellResults(cell=cell, runs=tuple(runs), record=record)
                run = world.finish(_run(plan, world, runs, arm, round_, allocation))
                again = tries_again(plan, run, tries_left)
                stops = not again and site_is_unfit(run)
                runs.append(replace(run, final=run.status != "ok" and not (again or stops)))
                if stops:
                    return CellResults(cell=cell, runs=tuple(runs), record=CellRecord(state="failed", cause=run.cause))
                if not again:
                    break
            if arm == 0 and runs[-1].final:
                return CellResults(cell=cell, runs=tuple(runs), record=CellRecord(state="failed", cause=run.cause))
    return CellResults(cell=cell, runs=tuple(runs), record=CellRecord(state="done"))


def _run(plan, world, runs, arm, round_, allocation):
    cell, stop = plan.cells[0], None
    seconds = world.seconds(arm, len(runs), cell.steps or 1000)
    if rule := length_rule(plan, cell, runs, arm, round_, allocation):
        for count in range(1, len(seconds) + 1):
            if stop := rule.stop(seconds[:count], world.startup + sum(seconds[:count])):
                seconds = seconds[:count]
                break
    return Run(
        number=len(runs) + 1,
        arm=plan.arms[arm].name,
        pair=round_.number * (round_.purpose == "timed"),
        purpose=round_.purpose,
        round=round_.number * (round_.purpose == "race"),
        allocation=allocation,
        status="ok",
        stopped_after=len(seconds) if stop else None,
        cut=stop == "cut",
        ended=world.startup + sum(seconds),
        ranks=(Rank(rank=0, steps=tuple(map(Step, range(len(seconds)), seconds))),),
    )


def row(world, cell=CELL, **plan_fields):
    plan = make_plan(cell=cell, **plan_fields)
    return judge_cell(plan, drive(plan, world))[0]


def rows(rng, count, effect=0.0, **world):
    return [row(World(rng, (0, effect), **world)) for _ in range(count)]


def share(judged, *outcomes):
    return np.mean([(one.gate.outcome if one.gate else one.verdict) in outcomes for one in judged])


def mean_pairs(judged):
    return np.mean([one.pairs_run for one in judged])


def extended_row(world, most_pairs=60):
    """Extend the row, in a new allocation each time, while it is undecided. A tiny margin rules out `same`."""
    plan = make_plan(margin_percent=1e-6)
    results = drive(plan, world)
    while (judged := judge_cell(plan, results)[0]).verdict == "undecided" and judged.pairs_run < most_pairs:
        plan = replace(plan, cells=(extended(plan, results),))
        results = drive(plan, world, results.runs, allocation=str(judged.pairs_run))
    return judged


def any_false_alarm(rng, count=30):
    """Run a sweep of so many cells of equal arms."""
    plan = make_plan()
    plan = replace(plan, cells=plan.cells * count)
    judged = (judge_cell(plan, drive(plan, World(rng)))[0] for _ in range(count))
    return any(one.verdict in ("slower", "faster") for one in judged)


def published_gpu_hours(rng, startup, length="auto", noise=real_noise):
    plan, hours = make_plan(length=length), 0
    for _, nodes, _, off, on in PUBLISHED:
        results = drive(plan, World(rng, (0, on / off - 1), noise(rng), step=off, startup=startup))
        hours += 8 * nodes * sum(run.ended for run in results.runs) / 3600
    return hours


def gated(world, history=None):
    """One row of a night of `ROWS`."""
    return row(world, replace(CELL, gate=Gate(history={"arm1": history} if history else {})), gate_rows=ROWS)


def gated_rows(rng, count, noise, effect=0.0, **world):
    return [gated(World(rng, (0, effect), noise, **world)) for _ in range(count)]


def failing_nights(judged):
    return np.mean([share(judged[start : start + ROWS], "regression") > 0 for start in range(0, len(judged), ROWS)])


def night_after_night(rng, levels, noise=REAL):
    """Run one row each night, with the history that it has so far. Return its judgements, and the nights."""
    noise, judged, nights = World(rng, noise=noise).noise, [], []
    for day, level in enumerate(levels):
        judged.append(gated(World(rng, (0, level), noise), recent_noise([night.points[0] for night in nights])))
        effects = judged[-1].comparison.medians, judged[-1].comparison.means
        percents, mean_ratios = 100 * np.expm1(effects[0].log_ratios), tuple(np.exp(effects[1].log_ratios).tolist())
        nights.append(make_night(day, percents.tolist(), outcome=judged[-1].gate.outcome, mean_pair_ratios=mean_ratios))
    return judged, nights


def locates_step(rng):
    place = int(rng.integers(10, 55))
    _, nights = night_after_night(rng, [0] * place + [0.01] * (60 - place), 0.003)
    found = [nights.index(change.after.night) for change in split_series(nights)[0].changes]
    return len(found) == 1 and abs(found[0] - place) <= 2


def first_mention(rng, levels):
    """The night, from 0, whose summary first says that the row has crept up. Past the end if none does."""
    _, nights = night_after_night(rng, levels, 0.003)
    return next((day for day in range(len(nights)) if creep_note(split_series(nights[: day + 1])[0])), len(nights))


def compare_commits(rng, effect, noise, commits, threshold, calibration):
    """Answer one question of a bisection. Return the answer, and the pairs that it took."""
    cell = answers.asking(replace(CELL, max_pairs=2 * CELL.max_pairs), threshold, calibration)
    plan = make_plan(cell=cell, gate_rows=comparisons(commits))
    results = drive(plan, World(rng, (0, effect), noise))
    return answers.answer(plan, results), len(results.runs) // 2


def bisection(rng, effect, noise=REAL, commits=64):
    """Return the bad commit, the suspects that the search names, and the pairs that it takes."""
    bad, noise, taken = int(rng.integers(1, commits + 1)), World(rng, noise=noise).noise, []

    def measure(old, new, threshold, calibration):
        answer, pairs = compare_commits(
            rng, effect * (int(old) < bad <= int(new)), noise, commits, threshold, calibration
        )
        taken.append(pairs)
        return answer

    finding = search("0", [str(number) for number in range(1, commits + 1)], 0.5, measure)
    return bad, [int(commit) for commit in finding.suspects], sum(taken)


def best_of(rng, arms, noise, spread=0.02):
    """Return the runs taken, whether a winner was named, and how far the leader is behind the best candidate."""
    effects = (0, *rng.normal(0, spread, arms - 1))
    plan = make_plan(arms, goal="best", created=float(rng.random()))
    results = drive(plan, World(rng, effects, noise))
    standing = race.standing(plan, CELL, results.runs)
    behind = effects[int(standing.leader.removeprefix("arm"))] - min(effects[1:])
    return len(results.runs), standing.winner is not None, behind
