"""What runs next, and what the rules cost. benchmarks/decisions.py has the long versions of the simulations."""

import numpy as np
import pytest
from msgspec.structs import replace

from rcclab_analysis.report.build import build_report
from rcclab_analysis.report.options import Options
from rcclab_analysis.results.plan import Arm
from rcclab_analysis.results.reading import Recorded
from rcclab_analysis.verdict.judgement import judge_cell
from rcclab_analysis.verdict.schedule import extended, next_round, run_counts
from support import simulation
from support.simulation import CELL, World, drive, make_plan, mean_pairs, share

ALARMS = ("slower", "faster")


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def verdicts(plan, results):
    return [row.verdict for row in judge_cell(plan, results)]


def crashing(world, wanted):
    world.finish = lambda run: replace(run, status="failed", cause="gpu-fault") if wanted(run) else run
    return world


def test_pairs_alternate(rng):
    plan = make_plan(3, replace(CELL, min_pairs=3, max_pairs=3))
    runs = drive(plan, World(rng, (0, 0, 0))).runs
    assert [(run.pair, int(run.arm[-1])) for run in runs] == list(
        zip([1, 1, 1, 2, 2, 2, 3, 3, 3], [0, 1, 2, 2, 1, 0, 0, 1, 2], strict=True)
    )


def test_a_decided_row_stops_while_another_goes_on(rng):
    plan = make_plan(3)
    rows = judge_cell(plan, drive(plan, World(rng, (0, 1, 0.05), 0.0005)))
    assert [(row.verdict, row.pairs_run) for row in rows] == [("slower", 2), ("slower", 3)]


def test_a_bad_arm_spoils_its_own_row_and_a_new_job_tries_it_again(rng):
    plan = make_plan(3)
    results = drive(plan, crashing(World(rng, (0, 1, 1)), lambda run: run.arm == "arm1"))
    assert verdicts(plan, results) == ["invalid", "slower"]
    assert sum(run.arm == "arm1" for run in results.runs) == 2
    assert next_round(plan, CELL, results.runs).arms == (0, 1)
    assert verdicts(plan, drive(plan, World(rng, (0, 1, 1)), results.runs, "b")) == ["slower", "slower"]


def test_many_arms_run_in_rounds_that_each_have_the_baseline(rng):
    plan = make_plan(21, replace(CELL, min_pairs=2, max_pairs=2))
    results = drive(plan, World(rng, (0, *[1] * 20)))
    assert verdicts(plan, results) == ["slower"] * 20
    assert len(results.runs) <= run_counts(plan, plan.cells[0]).most_timed
    assert (
        max(abs(one.number - other.number) for row in judge_cell(plan, results) for one, other in row.samples.pairs)
        <= 8
    )


def test_extending_counts_earlier_pairs_and_leaves_decided_rows_as_they_were(rng):
    world, plan = World(rng, (0, 1, 0.004), 0.01), make_plan(3, replace(CELL, max_pairs=2))
    results = drive(plan, world)
    before = judge_cell(plan, results)
    assert [row.verdict for row in before] == ["slower", "undecided"]
    plan = replace(plan, cells=(extended(plan, results, 100),))
    first, second = judge_cell(plan, drive(plan, world, results.runs, "b"))
    assert first.comparison == before[0].comparison
    assert second.verdict in ("slower", "same")
    assert second.samples.pairs[:2] == before[1].samples.pairs


def test_a_named_cell_takes_its_pairs_though_it_is_decided_and_a_new_arm_gets_its_own(rng):
    world, plan = World(rng, (0, 1, 1)), make_plan()
    results = drive(plan, world)
    assert extended(plan, results, 3) == CELL
    plan = replace(plan, cells=(extended(plan, results, 3, named=True),), arms=(*plan.arms, Arm(name="arm2")))
    assert [row.pairs_run for row in judge_cell(plan, drive(plan, world, results.runs, "b"))] == [5, 2]


def test_each_changed_row_is_profiled_once_beside_the_baseline_and_a_failure_changes_nothing(rng):
    plan = make_plan(3, explain=True)
    results = drive(
        plan, crashing(World(rng, (0, 0, 1), 0.0003), lambda run: run.purpose == "profiled" and run.arm == "arm2")
    )
    assert [run.arm for run in results.runs if run.purpose == "profiled"] == ["arm0", "arm2"]
    assert [(row.verdict, row.notes) for row in judge_cell(plan, results)] == [("same", []), ("slower", [])]
    assert next_round(plan, CELL, results.runs) is None
    assert next_round(plan, CELL, results.runs[:-1]).arms == (0, 2)


def test_equal_arms_are_cheap_and_raise_few_alarms(rng):
    rows = simulation.rows(rng, 400)
    assert share(rows, *ALARMS) <= 0.02
    assert mean_pairs(rows) <= 2.6


def test_a_small_effect_is_found(rng):
    assert share(simulation.rows(rng, 200, 0.0096), "slower") >= 0.92


@pytest.mark.slow
def test_two_modes_raise_few_alarms(rng):
    assert share(simulation.rows(rng, 300, noise=0.0005, second_mode=0.02), *ALARMS) <= 0.07


@pytest.mark.slow
def test_extending_raises_few_alarms(rng):
    assert share([simulation.extended_row(World(rng), 24) for _ in range(30)], *ALARMS) <= 0.1


def test_rare_stalls_are_not_the_same(rng):
    assert share(simulation.rows(rng, 100, stalls=(0.05, 2)), "same") <= 0.05


@pytest.mark.parametrize(("startup", "limit"), [(60, 27), (300, 60)])
def test_the_published_rows_cost_little(rng, startup, limit):
    assert np.mean([simulation.published_gpu_hours(rng, startup) for _ in range(60)]) <= limit


def test_an_extended_row_keeps_its_rule_whichever_arm_is_the_baseline(rng):
    world, plan = World(rng, (0, 0.004), 0.003), make_plan(cell=replace(CELL, max_pairs=2))
    results = drive(plan, world)
    plan = replace(plan, cells=(extended(plan, results, 100),))
    recorded = Recorded(plan=plan, cells=(drive(plan, world, results.runs, "b"),))
    (row,), (swapped,) = (build_report(recorded, Options(baseline=arm)).rows for arm in ("arm0", "arm1"))
    assert (row.rule, swapped.rule) == ("sequential", "sequential")
    assert (100 + row.low_percent) * (100 + swapped.high_percent) == pytest.approx(10_000, rel=1e-5)
