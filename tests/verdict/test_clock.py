"""The agent's clock beside the printed times, through the real reporter, driver and report."""

import itertools
from collections import Counter

import pytest
import yaml

from rcclab_analysis.report.build import build_report
from rcclab_analysis.results.reading import read_folder
from support.fanout import Printed, run_in_process

STEPS = 30


def swept(tmp_path, *arms, **keys):
    """Each arm has the seconds that it prints and that it takes, and may have a start-up, an interval and a buffer."""
    made = Counter()

    def workload(env, _rank):
        arm = {"startup": 20, "every": 1, "buffered": 1} | arms[int(env["ARM"])]
        made[env["ARM"]] += 1
        arm |= arm.get("in_run", {}).get(made[env["ARM"]], {})
        numbers = range(arm["every"], STEPS * arm["every"] + 1, arm["every"])
        lines = [f"completed step: {step}, seconds: {arm['prints']:.4f}, loss: 2.5\n".encode() for step in numbers]
        ends = [*range(arm["buffered"], STEPS, arm["buffered"]), STEPS]
        chunks = [b"".join(lines[start:end]) for start, end in itertools.pairwise([0, *ends])]
        return Printed(chunks, arrivals=[arm["startup"] + arm["takes"] * numbers[end - 1] for end in ends])

    sweep = {
        "arms": {f"arm{place}": {"env": {"ARM": place}} for place in range(len(arms))},
        "workload": {"command": ["train"]},
        "cells": [{"nodes": 1}],
    }
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep | keys))
    run_in_process(tmp_path / "sweep.yaml", tmp_path / "out", workload)
    return build_report(read_folder(tmp_path / "out"))


@pytest.mark.parametrize(
    ("old", "new", "shared", "delta", "source"),
    [
        ((0.01, 1), (0.01, 1.5), {}, 50, "clock"),
        ((0.01, 3), (0.01, 3.06), {}, 2, "clock"),
        ((1, 1), (1, 1.5), {"every": 10}, 50, "clock"),
        ((1, 1), (1, 1.5), {"buffered": 4}, 50, "clock"),
        ((0.01, 1), (0.03, 1), {}, 0, "clock"),
        ((1, 1.01), (1.5, 1.53), {}, 50, "lines"),
        ((1, 1.01), (1.5, 1.53), {"every": 10}, 50, "lines"),
        ((1, 1.5), (1.02, 1.52), {}, 2, "lines"),
        ((1, 0.1), (1, 0.3), {}, 0, "lines"),
        ((1, 1), (1, 1.5), {"buffered": STEPS}, 0, "lines"),
    ],
    ids=[
        "dispatch",
        "small",
        "interval",
        "blocks",
        "no-change",
        "honest",
        "honest-interval",
        "same-gap",
        "replayed",
        "at-exit",
    ],
)
def test_the_clock_decides_only_where_the_arms_hide_unequal_time(tmp_path, old, new, shared, delta, source):
    report = swept(tmp_path, *({"prints": prints, "takes": takes, **shared} for prints, takes in (old, new)))
    assert report.rows[0].delta_percent == pytest.approx(delta, abs=0.01)
    assert {run.step_source for run in report.runs} == {source}


@pytest.mark.parametrize(("honest_runs", "delta"), [({2}, 100 * (2**0.75 - 1)), ({2, 3, 4}, 0)])
def test_the_clock_decides_where_most_runs_hide_time(tmp_path, honest_runs, delta):
    candidate = {"prints": 1, "takes": 2, "in_run": {run: {"takes": 1} for run in honest_runs}}
    report = swept(tmp_path, {"prints": 1, "takes": 1}, candidate, pairs=4)
    assert report.rows[0].delta_percent == pytest.approx(delta, abs=0.01)


def test_a_race_ranks_by_the_clock_too(tmp_path):
    arms = [{"prints": prints, "takes": takes} for prints, takes in ((0.01, 1), (0.005, 1.2), (0.01, 0.8))]
    assert swept(tmp_path, *arms, goal="best").best[0].arm == "arm2"


@pytest.mark.parametrize(("startup", "seconds", "told"), [(60, 1, True), (25, 1, False), (20, 1.9, False)])
def test_a_far_longer_start_up_is_a_doubt(tmp_path, startup, seconds, told):
    report = swept(tmp_path, {"prints": 1, "takes": 1}, {"prints": seconds, "takes": seconds, "startup": startup})
    assert [note.severity for note in report.rows[0].notes if note.code == "slow-start"] == ["doubt"] * told
    assert {run.startup_seconds for run in report.runs} == {21, startup + seconds}


@pytest.mark.parametrize(("startups", "told"), [((20, 60), True), ((20, 20), False)])
@pytest.mark.parametrize("cold", [0, 1])
def test_one_cold_start_neither_hides_a_slow_start_nor_makes_one(tmp_path, startups, told, cold):
    arms = [{"prints": 1, "takes": 1, "startup": startup} for startup in startups]
    arms[cold]["in_run"] = {1: {"startup": 90}}
    assert swept(tmp_path, *arms).rows[0].has("slow-start") == told
