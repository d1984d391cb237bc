"""Sweeps and histories that each release wrote on the test cluster, with their paths replaced. They open and resume."""

import json
import shutil
import sys
from pathlib import Path

import msgspec
import pytest

import rcclab_analysis
from rcclab.launch import Launch
from rcclab.nightly.points import night_points
from rcclab.sweep import load
from rcclab.sweep.resolved import read_sweep, write_sweep
from rcclab_analysis.history.records import HistoryFolder, read_nights
from rcclab_analysis.report.build import build_report
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import FORMAT
from rcclab_analysis.results.reading import read_folder
from support.acceptance import rcclab, report_of

HERE = Path(__file__).parent
RELEASES = ["5e5a759", "2dc97e7"]
RECORDED_IN, RECORDED_PYTHON = "/srv/recorded", "/srv/venv/bin/python3"


def copy_of(release, tmp_path):
    """Copy a release's folder, and point the paths in its files at the copy."""
    copy = shutil.copytree(HERE / release, tmp_path / "stored")
    for path in copy.rglob("*.json"):
        path.write_text(path.read_text().replace(RECORDED_IN, str(copy)).replace(RECORDED_PYTHON, sys.executable))
    return copy


def outcome(results):
    [row] = report_of(results)["rows"]
    return row["verdict"], row["pairs"], round(row["delta_percent"], 2)


@pytest.mark.parametrize(
    ("folder", "verdict", "confidence", "interval", "runs"),
    [
        ("5e5a759/finished", "slower", 95, (49.54, 50.47), 4),
        ("2dc97e7/finished", "slower", 95, (304.06, 365.45), 6),
        ("2dc97e7/race", "faster", 95, (-50.155, -49.845), 7),
    ],
)
def test_a_finished_sweep_keeps_its_verdict_under_todays_rule(folder, verdict, confidence, interval, runs):
    report = report_of(HERE / folder)
    [row] = report["rows"]
    assert (row["verdict"], row["pairs"], row["confidence_percent"]) == (verdict, 2, confidence)
    assert (row["low_percent"], row["high_percent"]) == pytest.approx(interval, abs=0.005)
    assert (len(report["runs"]), report["warnings"]) == (runs, [])


def test_a_reason_outlives_its_traces():
    results = rcclab_analysis.load(HERE / "2dc97e7/finished")
    assert list(results.deltas["reason"]) == ["communication"]
    [row] = json.loads(rcclab("explain", HERE / "2dc97e7/finished", "--json").stdout)["rows"]
    assert (row["reason"], [len(arm["ranks"]) for arm in row["arms"]]) == ("communication", [2, 2])


def test_a_race_keeps_its_ranking():
    ranking = rcclab_analysis.load(HERE / "2dc97e7/race").ranking
    assert list(ranking["arm"]) == ["try-STEP=0.5", "try-STEP=0.8", "try-STEP=1.5"]


@pytest.mark.parametrize(
    ("release", "nights"), [("5e5a759", [("regression", 50)]), ("2dc97e7", [("pass", 0), ("regression", 50)])]
)
def test_a_history_keeps_its_nights_and_their_results(release, nights):
    history = HERE / release / "history"
    frame = rcclab_analysis.load_history(history).nights
    assert list(zip(frame["outcome"], frame["delta_percent"].round(2), strict=True)) == nights
    gates = [report_of(results)["rows"][0]["gate"] for results in sorted(history.glob("results/*"))]
    assert gates == [outcome for outcome, _ in nights]


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_a_half_finished_sweep_resumes(release, tmp_path, make_cluster):
    make_cluster(FirstJobId=10)
    results = copy_of(release, tmp_path) / "half-finished"
    assert outcome(results) == ("undecided", 1, 50)
    rcclab("resume", results, "--wait")
    verdict, pairs, delta = outcome(results)
    assert (verdict, pairs > 1, delta) == ("slower", True, 50)


@pytest.mark.parametrize("release", RELEASES)
def test_the_same_sweep_file_continues_the_stored_series(release, tmp_path):
    """A series is tied to a digest of the set-up, which holds the folder that the sweep ran in."""
    stored = copy_of(release, tmp_path)
    night = read_nights(HistoryFolder(HERE / release / "history"))[0][-1]
    recorded = read_folder(HERE / release / "history/results" / night.id)
    launch = msgspec.json.encode(load(stored / "sweep.yaml").launch).replace(bytes(stored), RECORDED_IN.encode())
    [point] = night_points(build_report(recorded), msgspec.json.decode(launch, type=Launch))
    assert point.setup == night.points[0].setup


def test_storing_a_sweep_of_format_1_again_changes_no_verdict(tmp_path):
    """Its arms share a library on purpose, which format 1 says only in launch.json. `extend` stores it again."""
    folder = Folder(shutil.copytree(HERE / "format-1/results", tmp_path / "results"))
    folder.launch.write_text(json.dumps(json.loads(folder.launch.read_text()) | {"same_library": True}))
    for path in folder.path.glob("cells/*/*/run.json"):
        run = json.loads(path.read_text())
        run["checks"] = [check for check in run["checks"] if check["name"] != "distinct"]
        for rank in run["ranks"]:
            rank["libraries"] = [{"path": "/librccl.so.1", "sha256": "a" * 64}]
        path.write_text(json.dumps(run))
    before = report_of(folder.path)["rows"]
    write_sweep(folder, read_sweep(folder))
    assert json.loads(folder.plan.read_text())["format"] == FORMAT
    assert report_of(folder.path)["rows"] == before
    assert before[0]["verdict"] == "slower"
