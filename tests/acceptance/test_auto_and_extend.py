"""Real JAX on the test cluster: a far slower arm is cut short, and a finished sweep is extended to a verdict."""

import sys

import pytest

from rcclab_analysis.results.reading import read_folder
from support.acceptance import rcclab, report_of, submit_and_wait
from support.needs import need
from support.standin import TRAINER

STEPS = 200


@pytest.mark.timeout(600)
def test_the_slow_arm_is_cut_and_more_pairs_give_the_verdict(cluster, standin, tmp_path):
    need("jax")
    sweep = {
        "length": "auto",
        "arms": {"FI=OFF": {"library": standin.off}, "FI=ON": {"library": standin.on}},
        "workload": {"command": [sys.executable, TRAINER, "--steps", STEPS], "steps": STEPS, "warmup": 2},
        "env": {"NCCL_DEBUG": "INFO"},
        "cells": [{"nodes": 2}],
        "pairs": {"min": 1, "max": 1},
    }
    results = tmp_path / "results"
    (row,) = submit_and_wait(sweep, tmp_path)["rows"]
    assert (row["verdict"], row["pairs"]) == ("undecided", 1)

    print(rcclab("extend", results, "--pairs", "9", "--wait").stdout)
    (row,) = report_of(results)["rows"]
    runs = read_folder(results).cells[0].runs
    assert (row["verdict"], 2 * row["pairs"]) == ("slower", len(runs))  # So the first job's pair counts.
    assert len({run.allocation for run in runs}) == 2
    assert all(run.status == "ok" and run.stopped_after <= 42 for run in runs)
    assert 8 in [run.stopped_after for run in runs if run.cut and run.arm == "FI=ON"]
    assert any("cut" in note for note in row["notes"])
