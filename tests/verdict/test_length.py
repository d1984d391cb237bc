import numpy as np
import pytest
from msgspec.structs import replace

from rcclab_analysis.verdict.judgement import judge_cell
from rcclab_analysis.verdict.length import LengthRule
from rcclab_analysis.verdict.times import WHOLE_STEPS
from support.simulation import CELL, World, drive, make_plan


class Scripted(World):
    """The baseline's steps take 1 s, and the candidate's what `candidate` says of each step."""

    def seconds(self, arm, number, count):
        return [self.candidate(step) if arm else 1.0 for step in range(count)]


def sweep(candidate, startup=10, cell=CELL, **fields):
    world, plan = (
        Scripted(np.random.default_rng(0), startup=startup),
        make_plan(cell=cell, **{"length": "auto", **fields}),
    )
    world.candidate = candidate
    results = drive(plan, world)
    return [len(run.ranks[0].steps) for run in results.runs], judge_cell(plan, results)[0]


@pytest.mark.parametrize(("startup", "steps"), [(10, 22), (215, 32), (1000, 42)])
def test_a_longer_start_up_is_worth_more_steps(startup, steps):
    lengths, row = sweep(lambda step: 1.0, startup)
    assert (lengths, row.verdict, row.warmup) == ([steps, steps, 50, 50], "same", 2)


@pytest.mark.parametrize(
    ("cell", "fields", "lengths"),
    [
        (CELL, {"length": "full"}, [50] * 4),
        (CELL, {"gate_rows": 1}, [50, 50, 22, 22]),
        (replace(CELL, max_pairs=1), {}, [50, 50]),
        (replace(CELL, steps=None), {}, [22, 22, WHOLE_STEPS, WHOLE_STEPS]),
    ],
)
def test_which_pair_makes_every_step(cell, fields, lengths):
    assert sweep(lambda step: 1.0, cell=cell, **fields)[0] == lengths


@pytest.mark.parametrize(
    ("seconds", "verdict", "steps"),
    [
        (3.5, "slower", [22, 12]),
        (1.5, "slower", [22, 12, 8, 8]),
        (1.1, "slower", [22] * 6),
        (0.5, "faster", [22, 22, 50, 50]),
    ],
)
def test_only_a_far_slower_arm_is_cut_and_no_slower_one_needs_a_whole_pair(seconds, verdict, steps):
    lengths, row = sweep(lambda step: seconds)
    assert (lengths, row.verdict, row.has("cut-short")) == (steps, verdict, seconds > 1.25)
    assert row.comparison.delta_percent == pytest.approx(100 * (seconds - 1))


@pytest.mark.parametrize(
    ("candidate", "cell", "made"),
    [
        (lambda step: 61.0, CELL, 6),
        (lambda step: 31.0, CELL, 7),
        (lambda step: 61.0, replace(CELL, warmup=10), 12),
        (lambda step: 61.0 + 6 * (step % 2), CELL, 12),
    ],
    ids=["long", "less-long", "stated-warm-up", "uneven"],
)
def test_level_steps_that_lose_minutes_are_cut_sooner(candidate, cell, made):
    lengths, row = sweep(candidate, cell=cell)
    assert (lengths[1:], row.verdict) == ([made], "slower")
    assert row.comparison.candidate_seconds == pytest.approx(np.mean([candidate(step) for step in range(3, made)]))


def test_a_slowdown_that_only_a_whole_pair_shows_is_not_diluted_by_more_short_ones():
    lengths, row = sweep(lambda step: 1.2 if step >= 40 else 1.0)
    assert (set(lengths[2:]), row.verdict) == ({50}, "slower")


def test_a_short_pair_that_ended_before_a_stall_does_not_count_beside_whole_ones():
    _, row = sweep(lambda step: 6.0 if step % 25 == 24 else 1.0)
    assert (row.verdict, row.comparison.pairs, row.has("whole-pairs-only")) == ("slower", 3, True)
    assert row.comparison.delta_percent == pytest.approx(100 * 10 / 48)


@pytest.mark.parametrize("gate_rows", [0, 1])
@pytest.mark.parametrize(("arms", "broken"), [({"arm1"}, True), ({"arm0", "arm1"}, False)])
def test_a_crash_after_the_last_step_gets_a_second_whole_pair(gate_rows, arms, broken):
    world, plan = World(np.random.default_rng(0), noise=0.0005), make_plan(length="auto", gate_rows=gate_rows)
    world.finish = lambda run: replace(run, late_cause="unknown") if run.arm in arms and not run.stopped_after else run
    (row,) = judge_cell(plan, drive(plan, world))
    assert (row.has("candidate-fails"), row.verdict) == (broken, "invalid" if broken else "same")


@pytest.mark.parametrize(("seconds", "told"), [(1.4, True), (1.1, False)])
def test_a_long_warm_up_does_not_hide_what_it_lost(seconds, told):
    _, row = sweep(lambda step: seconds if step < 30 else 1.0, length="full")
    assert (row.verdict, row.warmup, row.has("slow-start")) == ("same", 30, told)


def test_an_arm_that_cures_a_stall_is_not_cut_for_its_slower_steps():
    world, plan = World(np.random.default_rng(0)), make_plan(length="auto", gate_rows=1)
    world.seconds = lambda arm, _, count: [1.3 if arm else 30.0 if step % 25 == 24 else 1.0 for step in range(count)]
    (row,) = judge_cell(plan, drive(plan, world))
    assert (row.verdict, row.gate.outcome) == ("faster", "pass")
    assert row.comparison.delta_percent == pytest.approx(100 * (1.3 * 48 / 106 - 1))


def test_short_pairs_alone_do_not_show_same():
    plan = make_plan(length="auto")
    results = drive(plan, World(np.random.default_rng(0), noise=0.0005))
    (row,) = judge_cell(plan, replace(results, runs=tuple(replace(run, stopped_after=22) for run in results.runs)))
    assert (row.verdict, row.comparison.pairs_needed, row.has("no-whole-pair")) == ("undecided", 1, True)


@pytest.mark.parametrize("goal", ["compare", "best"])
def test_an_arm_that_fails_only_late_is_never_faster(goal):
    def finish(run):
        fails = run.arm == "arm1" and len(run.ranks[0].steps) > 42
        return replace(run, status="failed", cause="nan-loss") if fails else run

    world, plan = World(np.random.default_rng(0), (0, -0.1, -0.05), 0.0005), make_plan(3, length="auto", goal=goal)
    world.finish = finish
    assert [row.verdict for row in judge_cell(plan, drive(plan, world))] == ["invalid", "faster"]


def test_a_far_faster_arm_runs_long_enough_for_its_loss_to_part():
    def finish(run):
        (rank,), wrong = run.ranks, run.arm == "arm1"
        steps = tuple(replace(step, loss=2.0 + wrong * max(0, step.step - 14)) for step in rank.steps)
        return replace(run, ranks=(replace(rank, steps=steps),))

    world, plan = World(np.random.default_rng(0), (0, -0.5)), make_plan(length="auto")
    world.finish = finish
    (row,) = judge_cell(plan, drive(plan, world))
    assert (row.verdict, row.loss) == ("invalid", "diverged")


def test_unseeded_losses_that_fan_out_late_are_not_judged_by_the_spread_of_a_short_pair():
    rng = np.random.default_rng(0)

    def finish(run):
        (rank,) = run.ranks
        steps = tuple(replace(step, loss=rng.normal(5, 0.001 if step.step < 14 else 0.3)) for step in rank.steps)
        return replace(run, ranks=(replace(rank, steps=steps),))

    world, plan = World(rng, (0, -0.5)), make_plan(length="auto")
    world.finish = finish
    (row,) = judge_cell(plan, drive(plan, world))
    assert (row.verdict, row.loss) == ("faster", "close")


def test_an_arm_that_is_faster_only_in_its_first_steps_is_not_cut():
    lengths, row = sweep(lambda step: 0.5 if step < 13 else 1.0)
    assert (min(lengths), row.comparison.delta_percent) == (22, 0)


@pytest.mark.parametrize(
    ("candidate", "cell"),
    [
        (lambda step: 2.0 if step < 10 else 1.0, CELL),
        (lambda step: 2.0 if step < 15 else 1.0, replace(CELL, warmup=15)),
        (lambda step: 1 + max(0, 13 - step), replace(CELL, steps=500)),
        (lambda step: 100 * 0.9**step if step < 10 else 1.0, CELL),
    ],
    ids=["slow-warm-up", "stated-warm-up", "still-settling", "minutes-of-settling"],
)
def test_an_arm_that_is_only_slow_to_warm_up_is_not_cut(candidate, cell):
    lengths, row = sweep(candidate, cell=cell)
    assert min(lengths) >= 22
    assert row.comparison.delta_percent == 0


@pytest.mark.parametrize(("seconds", "slow_steps", "made"), [(3.5, 15, 12), (1.5, 15, 12), (1.1, 30, 22)])
def test_a_warm_up_that_outlasts_the_short_runs_is_owned_up_to_and_the_advice_works(seconds, slow_steps, made):
    def candidate(step):
        return seconds if step < slow_steps else 1.0

    _, short = sweep(candidate)
    (text,) = (note.text for note in short.notes if note.code == "first-steps-only")
    assert short.verdict == "slower"
    assert f"Only the first {made} of 50 steps" in text
    assert "`length: full`" in text
    _, full = sweep(candidate, length="full")
    assert (full.verdict, full.warmup) == ("same", slow_steps)


def test_a_slowdown_that_a_whole_pair_shows_is_not_put_down_to_warm_up():
    _, row = sweep(lambda step: 1.1, gate_rows=1)
    assert (row.verdict, row.has("first-steps-only")) == ("slower", False)


def test_steps_printed_while_a_run_is_being_stopped_do_not_count():
    plan = make_plan(length="auto")
    results = drive(plan, World(np.random.default_rng(0), (0, 1)))
    longer = [
        replace(rank, steps=(*rank.steps, replace(rank.steps[0], step=99, seconds=500.0)))
        for run in results.runs
        for rank in run.ranks
    ]
    runs = tuple(replace(run, ranks=(rank,)) for run, rank in zip(results.runs, longer, strict=True))
    assert judge_cell(plan, replace(results, runs=runs))[0].comparison == judge_cell(plan, results)[0].comparison


def test_a_steady_slow_arm_is_cut_against_a_jittery_baseline():
    rule = LengthRule(10, 50, cut_after=8, reference=(9, 1, 0.2, 0.17, 0.12, 0.14, 0.10, 0.08))
    assert rule.stop([9, 1, 0.4, 0.32, 0.33, 0.31, 0.32, 0.33], 20) == "cut"
