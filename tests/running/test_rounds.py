"""Short runs, races and profiled runs, from the sweep file to the report."""

import itertools
import signal
import sys

import pytest

from rcclab.rank.leftovers import REMOVED
from support.fanout import like_the_scripted_trainer, prints
from support.lab import SCRIPTED


def workload(steps):
    return {"command": [sys.executable, str(SCRIPTED)], "steps": steps}


@pytest.mark.slow
@pytest.mark.parametrize("docker", [False, True], ids=["none", "docker"])
def test_length_auto_cuts_a_slow_arm_cleanly_and_still_proves_it(lab, docker):
    lab.write(length="auto", workload=workload(5000), env={"STEPS": 5000}, docker=docker).submit("--local")
    runs = lab.runs()
    assert [(run.arm, run.cut) for run in runs] == [("A", False), ("B", True), ("B", True), ("A", True)]
    assert 22 <= runs[0].stopped_after <= 42
    assert [run.stopped_after for run in runs[1:]] == [12, 8, 8]
    for run in runs:
        assert (run.status, run.late_cause) == ("ok", None)
        assert [note for note in run.notes if REMOVED not in note] == []  # Another test may have left a container.
        assert [len(rank.steps) for rank in run.ranks] == [run.stopped_after] * 2
        assert [check.outcome for check in run.checks if check.name.startswith("setting")] == ["proved"]
    [row] = lab.report()["rows"]
    assert (row["verdict"], row["delta_percent"]) == ("slower", pytest.approx(50))
    lab.assert_nothing_left(docker=docker)


def test_a_profiled_run_that_fails_changes_neither_the_verdict_nor_the_cells_state(lab):
    numbers = itertools.count(1)

    def trainer(env, rank):
        number = next(numbers)
        if number == 5:  # It goes on until it is stopped.
            return like_the_scripted_trainer(env | {"STEPS": "20"}, rank)._replace(code=None)
        return prints(code=9) if number > 5 else like_the_scripted_trainer(env, rank)

    keys = {"workload": workload(40) | {"warmup": 3}, "env": {"STEPS": 40}}
    lab.in_process(trainer).write(nodes=1, explain=True, retries=1, **keys).submit("--local")
    profiled = [(run.arm, run.status, run.stopped_after) for run in lab.runs() if run.purpose == "profiled"]
    assert profiled == [("A", "ok", 9), ("B", "failed", None)]
    assert (lab.status()[0]["state"], lab.report()["rows"][0]["verdict"]) == ("done", "slower")


def test_a_race_of_twelve_settings_names_the_winner_though_one_crashes_and_it_is_cancelled(lab):
    numbers = itertools.count(1)

    def trainer(env, rank):
        if next(numbers) == 9:
            signal.raise_signal(signal.SIGTERM)
            return prints(code=None)
        return like_the_scripted_trainer(env, rank)

    seconds = ["1.200", "1.100", "0.950", "1.050", "0.800", "1.300", "0.900", "1.020", "0.850", "1.150", "0.980"]
    arms = {"default": {}, "tuned": {"env": {"SECONDS_SAID": seconds}}, "broken": {"env": {"FAULT": "crash"}}}
    lab.in_process(trainer).write(nodes=1, arms=arms, goal="best", pairs={"min": 2, "max": 6}, retries=1)
    lab.submit("--local", expect=3)
    assert lab.status()[0]["state"] == "interrupted"
    lab.rcclab("resume", lab.out)
    report = lab.report()
    [best] = report["best"]
    assert ("0.800" in best["arm"], best["verdict"], best["delta_percent"]) == (True, "faster", pytest.approx(-20))
    assert len(report["runs"]) <= 30
    assert [run.arm for run in lab.runs() if run.status == "failed"] == ["broken"]
    assert len({run.allocation for run in lab.runs()}) == 2


def test_an_only_arm_that_failed_is_done_once_a_resume_has_made_its_runs(lab):
    lab.in_process(lambda env, rank: prints(code=7)).write(arms={"A": {}}, nodes=1).submit("--local", expect=3)
    lab.in_process().rcclab("resume", lab.out)
    assert [(cell["state"], cell["pairs"]) for cell in lab.status()] == [("done", 2)]
