"""What a release has stored opens whole in every later one. Never edit or record anew the folders of a released format.

They were recorded on the test cluster, with the stand-in library and their paths replaced.
"""

import json
import shutil
from pathlib import Path

import pytest

import rcclab_analysis
from rcclab.launch import read_launch
from rcclab_analysis.results.layout import Folder
from support.acceptance import rcclab, report_of
from support.lab import Lab

FORMAT_1 = Path(__file__).with_name("format-1")


def test_results_of_format_1_give_their_report():
    report = report_of(FORMAT_1 / "results")
    [row] = report["rows"]
    assert (row["cell"], row["nodes"], row["pairs"], row["verdict"]) == ("two", 2, 2, "slower")
    assert (row["baseline_seconds"], row["delta_percent"]) == (1, pytest.approx(50))
    assert [(run["arm"], run["status"], run["cause"]) for run in report["runs"]][:3] == [
        ("OFF", "unpaired", None),
        ("ON", "failed", "clique-stall"),
        ("OFF", "ok", None),
    ]
    assert {"arm": "ON", "name": "library", "outcome": "proved"}.items() <= next(
        check for check in row["checks"] if (check["arm"], check["name"]) == ("ON", "library")
    ).items()
    assert "build.fault_injection" in [difference["key"] for difference in report["differences"]]
    assert report["warnings"] == []


def test_results_of_format_1_give_their_frames_status_logs_and_launch():
    results = FORMAT_1 / "results"
    assert len(rcclab_analysis.load(results).steps) == 5 * 2 * 5
    [cell] = json.loads(rcclab("status", results, "--json").stdout)["cells"]
    assert (cell["state"], cell["job"]) == ("done", "2")
    assert "Initialize clique" in rcclab("logs", results, "--run", "2").stdout
    assert read_launch(Folder(results)).cells[0].budgets.clique == 2


def test_a_history_of_format_1_opens_with_its_nights_results():
    [night] = rcclab_analysis.load_history(FORMAT_1 / "history").nights.to_dict("records")
    assert (night["cell"], night["outcome"], night["pairs"]) == ("1n", "regression", 2)
    assert night["delta_percent"] == pytest.approx(442.6, abs=0.05)
    [row] = report_of(next(FORMAT_1.glob("history/results/*")))["rows"]
    assert (row["gate"], row["delta_percent"]) == ("regression", pytest.approx(night["delta_percent"]))


@pytest.mark.parametrize(
    ("verb", "folder", "record"),
    [("report", "results", "plan.json"), ("resume", "results", "plan.json"), ("history", "history", "nights/*.json")],
)
def test_a_newer_format_is_refused(tmp_path, verb, folder, record):
    copy = shutil.copytree(FORMAT_1 / folder, tmp_path / folder)
    next(copy.glob(record)).write_text('{"format": 99, "all": "else has changed"}')
    assert "Upgrade rcclab" in Lab(tmp_path).rcclab(verb, copy, expect=2).stderr
