import numpy as np
import pytest
from msgspec.structs import replace

from rcclab_analysis.results.plan import Gate
from rcclab_analysis.results.records import Check
from rcclab_analysis.verdict import gate
from rcclab_analysis.verdict.judgement import judge_cell
from rcclab_analysis.verdict.schedule import next_round
from support import simulation
from support.sweeps import make_cell, make_pairs, make_run, make_sweep


def decide(runs, state="done", **fields):
    recorded = make_sweep(results := make_cell(runs, state, **fields), gate_rows=10)
    return judge_cell(recorded.plan, results)[0].gate


def failed(number, arm, cause, status="failed", **fields):
    return make_run(number, arm, 1, status=status, cause=cause, **fields)


@pytest.mark.parametrize("noise", [0.003, 0.01])
def test_at_most_one_unchanged_night_in_twenty_fails(noise):
    rows = simulation.gated_rows(np.random.default_rng(1), 400 * simulation.ROWS, noise)
    assert simulation.failing_nights(rows) <= 0.05


def test_the_published_slowdown_is_caught():
    rows = simulation.gated_rows(np.random.default_rng(2), 400, 0.003, slowdown=0.0444)
    assert simulation.share(rows, "regression") >= 0.95


def test_a_step_of_one_percent_is_located_within_two_nights():
    rng = np.random.default_rng(3)
    assert np.mean([simulation.locates_step(rng) for _ in range(60)]) >= 0.95


def test_the_driver_stops_where_the_simulation_does():
    plan = make_sweep(make_cell([]), gate_rows=simulation.ROWS).plan
    cell, stops = replace(simulation.CELL, warmup=0), set()
    for steps in simulation.simulated_steps(np.random.default_rng(4), 20, 0.003, slowdown=[0, 0.0444] * 10):
        runs = make_pairs(*zip(*steps.tolist(), strict=True))
        pairs = next(count for count in range(7) if not next_round(plan, cell, runs[: 2 * count]))
        outcome, ratios = simulation.gated(steps)
        assert (decide(runs[: 2 * pairs], warmup=0).outcome, pairs) == (outcome, len(ratios))
        stops.add(pairs)
    assert len(stops) > 2


@pytest.mark.parametrize(
    ("seconds", "threshold", "outcome"),
    [(1.01, 2, "pass"), (1.03, 2, "regression"), (1.03, 5, "pass"), (0.5, 2, "pass")],
)
def test_the_threshold_is_the_cells(seconds, threshold, outcome):
    runs = make_pairs((1.0, seconds), (1.0, seconds))
    assert decide(runs, gate=Gate(threshold_percent=threshold)).outcome == outcome


def test_rare_stalls_fail_the_gate_by_means():
    stalling = ([1.0] * 9 + [1.5]) * 3
    outcome, reason = decide(make_pairs((1.0, stalling), (1.0, stalling)), warmup=0)
    assert outcome == "regression"
    assert reason.startswith("+5.00 % by means")


def test_one_pair_decides_nothing():
    assert decide(make_pairs((1.0, 3.0))).outcome == "undecided"


OK = make_run(1, "OFF", 1)
DISPROVED = (Check(name="library", outcome="failed", detail="mapped another"),)


@pytest.mark.parametrize(
    ("runs", "state", "outcome"),
    [
        ([OK, failed(2, "ON", "clique-stall")], "failed", "broken"),
        ([OK, failed(2, "ON", "socket-fallback", "invalid", checks=DISPROVED)], "failed", "broken"),
        ([OK, failed(2, "ON", "unknown", "invalid", detail="wrong values")], "failed", "broken"),
        ([*make_pairs((1.0, 1.0)), failed(3, "ON", "gpu-fault")], "failed", "broken"),
        ([OK, failed(2, "ON", "clique-stall")], "running", "undecided"),
        ([OK, failed(2, "ON", "wrong-library", "invalid", checks=DISPROVED)], "failed", "invalid"),
        ([OK, failed(2, "ON", "preempted", "abandoned")], "interrupted", "invalid"),
        ([OK, failed(2, "ON", "cancelled", "abandoned")], "interrupted", "invalid"),
        ([OK, failed(2, "ON", "node-failure")], "failed", "invalid"),
        ([OK, failed(2, "ON", "ib-error", allocation="other nodes")], "failed", "invalid"),
        ([failed(1, "OFF", "device-oom")], "failed", "invalid"),
        ([failed(1, "OFF", "ib-error"), make_run(2, "OFF", 1), failed(3, "ON", "ib-error")], "failed", "invalid"),
    ],
)
def test_only_its_own_failure_is_held_against_the_candidate(runs, state, outcome):
    assert decide(runs, state).outcome == outcome


def test_a_cell_with_no_pair_does_not_hide_a_regression():
    nights = (["pass", "undecided"], ["invalid", "pass"], ["invalid", "regression"], ["broken"])
    assert [gate.exit_code(outcomes) for outcomes in nights] == [0, 3, 1, 1]
