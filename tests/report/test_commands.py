import csv
import io
import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from rcclab.cli import main
from rcclab_analysis.render import FORMATS, render, table
from rcclab_analysis.report.build import build_report
from rcclab_analysis.results.plan import Arm
from rcclab_analysis.results.records import Check
from support.sweeps import (
    PUBLISHED,
    make_cell,
    make_pairs,
    make_run,
    make_sweep,
    maxtext_log,
    published_sweep,
    write_sweep,
)

TEXT_FORMATS = [format for format in FORMATS if format != "html"]


@pytest.fixture
def rcclab(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*argv, code=0):
        assert main([str(word) for word in argv]) == code
        captured = capsys.readouterr()
        return captured.err if code else captured.out

    return run


@pytest.fixture
def compare(rcclab, tmp_path):
    """Write each text as a log, and return the JSON of comparing them."""

    def run(baseline, candidate, *flags):
        argv = []
        for side, texts in (("baseline", baseline), ("candidate", candidate)):
            argv.append(f"--{side}")
            for number, text in enumerate(texts, 1):
                argv.append(f"{side}-{number}.log")
                (tmp_path / argv[-1]).write_text(text)
        return json.loads(rcclab("compare", *argv, "--format", "json", *flags))

    return run


def rccl_table(microseconds, wrong=0):
    half = f"{microseconds:.2f} 92.08 161.14 {wrong}"
    return f"# size count type redop root time algbw busbw #wrong\n 8388608 2097152 float sum -1 {half} {half}\n"


@pytest.mark.parametrize(("row", "delta"), list(zip(PUBLISHED, (0.14, 0.05, 0.96, 4.44, 250.69), strict=True)))
def test_the_published_medians_give_the_published_deltas_and_only_the_huge_one_a_verdict(compare, row, delta):
    *_, off, on = row
    (found,) = compare([maxtext_log(off)], [maxtext_log(on)])["rows"]
    assert (found["baseline_seconds"], found["candidate_seconds"]) == pytest.approx((off, on))
    assert (round(found["delta_percent"], 2), found["verdict"]) == (delta, "slower" if delta > 100 else "undecided")
    assert (found["low_percent"] is None, round(found["median_delta_percent"], 2)) == (delta < 100, delta)


def test_loose_logs_that_could_have_had_a_third_pair_need_it(compare):
    logs = [maxtext_log(1.0)] * 2, [maxtext_log(1.040), maxtext_log(1.044)]
    assert compare(*logs)["rows"][0]["verdict"] == "slower"
    assert compare(*logs, "--max-pairs", 6)["rows"][0]["verdict"] == "undecided"


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (
            maxtext_log(9.0, steps=30)
            + "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\n",
            "time-limit",
        ),
        (maxtext_log(9.0, loss="nan"), "nan-loss"),
        ("nothing to see\n", "too-few-steps"),
    ],
    ids=["died", "nan", "empty"],
)
def test_a_run_that_went_wrong_does_not_count_and_is_named(compare, log, cause):
    found = compare([maxtext_log(1.0)] * 2, [maxtext_log(2.0), log])
    assert [(run["status"], run["cause"]) for run in found["runs"][2:]] == [("unpaired", None), ("failed", cause)]
    (row,) = found["rows"]
    assert (row["pairs"], row["delta_percent"]) == (1, pytest.approx(100))
    (note,) = (note for note in row["notes"] if f"({cause}), so it does not count." in note)
    assert note.startswith("candidate-2.log: ")
    (alone,) = compare([maxtext_log(1.0)], [log])["rows"]
    assert (alone["verdict"], len([note for note in alone["notes"] if "fail" in note or cause in note])) == (
        "invalid",
        1,
    )


def test_unequal_numbers_of_runs_are_explained(compare):
    (row,) = compare([maxtext_log(1.0)] * 3, [maxtext_log(2.0)] * 2)["rows"]
    assert row["pairs"] == 2
    assert "Left over: baseline-3.log" in row["notes"][-1]


def test_tables_are_compared_unless_they_have_wrong_values(compare):
    (row,) = compare([rccl_table(90)] * 2, [rccl_table(99)] * 2, "--sizes", "8M")["rows"]
    assert (row["verdict"], row["sizes"][0]["delta_percent"]) == ("slower", pytest.approx(10))
    assert compare([rccl_table(90)], [rccl_table(99, wrong=3)])["rows"][0]["verdict"] == "invalid"


def test_loose_logs_on_different_transports_are_invalid(compare):
    route = "n1:41:77 [0] NCCL INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/{}/0\n"
    (row,) = compare([route.format("IB") + maxtext_log(1.0)], [route.format("Socket") + maxtext_log(2.0)])["rows"]
    assert (row["verdict"], row["delta_percent"]) == ("invalid", None)


def test_mistakes_in_naming_runs(rcclab, tmp_path):
    for name in ("a-rank0.log", "a-rank1.log", "b.log", "c.log"):
        (tmp_path / name).write_text(maxtext_log(1.0))
    (tmp_path / "table.log").write_text(rccl_table(90))
    rest = ("--candidate", "b.log", "c.log")
    assert "look like the ranks of one run" in rcclab("compare", "--baseline", "a-rank0.log", "a-rank1.log", *rest)
    assert "given twice" in rcclab("compare", "--baseline", "a-rank0.log", "./a-rank0.log", *rest, code=2)
    assert "cannot read gone.log" in rcclab("compare", "--baseline", "gone.log", *rest, code=2)
    assert "logs of one kind" in rcclab("compare", "--baseline", "table.log", *rest, code=2)


def test_a_piped_log_is_read_for_its_steps_and_its_end(tmp_path):
    (tmp_path / "off.log").write_text(maxtext_log(1.0))
    argv = [sys.executable, "-m", "rcclab", "compare", "--baseline", tmp_path / "off.log", "--candidate", "-"]
    done = subprocess.run(argv, input=maxtext_log(1.5), capture_output=True, text=True, check=True)
    assert "+50.00 %" in done.stdout
    assert "\x1b" not in done.stdout


def test_report_redoes_the_analysis_and_says_so(rcclab, tmp_path):
    steps = [1.0] * 20 + [2.0] * 9
    folder = write_sweep(make_sweep(make_cell(make_pairs(*[([1.0] * 29, steps)] * 2))), tmp_path / "fi")

    def report(*flags):
        return json.loads(rcclab("report", folder, "--format", "json", *flags))

    assert (report()["rows"][0]["delta_percent"], report()["warnings"]) == (pytest.approx(900 / 19), [])
    assert report("--statistic", "median")["rows"][0]["delta_percent"] == 0
    assert report("--warmup", 20)["rows"][0]["delta_percent"] == pytest.approx(100)
    assert report("--statistic", "p95", "--baseline", "ON")["rows"][0]["delta_percent"] == pytest.approx(-50)
    assert "not the one that the sweep stopped by" in report("--margin", "2%")["warnings"][0]
    assert "Choose the baseline from OFF, ON" in rcclab("report", folder, "--baseline", "on", code=2)
    assert "0 or more" in rcclab("report", folder, "--warmup", -1, code=2)


def test_the_output_file_picks_the_format_and_a_link_is_written_through(rcclab, tmp_path):
    folder = write_sweep(published_sweep(), tmp_path / "fi")
    (tmp_path / "link.json").symlink_to("real")
    assert rcclab("report", folder, "-o", "link.json") == ""
    assert len(json.loads((tmp_path / "real").read_text())["rows"]) == 5


def test_a_damaged_record_costs_its_pair_and_is_named(rcclab, tmp_path):
    folder = write_sweep(make_sweep(make_cell(make_pairs((1, 2), (1, 2)))), tmp_path / "fi")
    next(folder.glob("cells/*/004-*/run.json")).write_text("{")
    (row,) = json.loads(rcclab("report", folder, "--format", "json"))["rows"]
    assert row["pairs"] == 1
    assert "run.json is damaged" in " ".join(row["notes"])


@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_every_format_shows_the_label(format):
    assert "Simulated step times." in render(build_report(published_sweep(1)), format)


def test_the_table():
    report = build_report(make_sweep(make_cell(make_pairs((3.08, 3.22)), model="8B", note="QPS=8")))
    assert render(report, "table").splitlines()[2:9] == [
        "ON against OFF is undecided: +4.55 % (no interval, 1 pair) by the mean.",
        "",
        "Cell  Model  Nodes  Note        OFF        ON    Delta    Seconds  Interval  Pairs  Verdict",
        "----  -----  -----  -----  --------  --------  -------  ---------  --------  -----  -------------",
        "2n    8B         2  QPS=8  3.0800 s  3.2200 s  +4.55 %  +0.1400 s                1  undecided [1]",
        "",
        "[1] One pair gives a delta but no interval. A verdict needs at least 2 more pairs.",
    ]


def test_the_table_shows_the_medians_beside_a_verdict_by_the_mean():
    report = build_report(make_sweep(make_cell(make_pairs(*[([3.0] * 42, [3.0, 3.0, 3.0, 4.2] * 10 + [3.0] * 2)] * 3))))
    (line,) = (line for line in render(report, "table").splitlines() if line.startswith("2n"))
    assert "3.0000 s  3.2842 s  +9.47 %" in line
    assert "3.0000 s / 3.0000 s (+0.00 %)  slower" in line


def test_a_candidate_that_keeps_crashing_fails_in_every_format(rcclab, tmp_path):
    crashes = [make_run(0, "ON", pair, status="failed", cause="gpu-fault") for pair in (1, 2)]
    folder = write_sweep(make_sweep(make_cell([*make_pairs((1, 1), (1, 1))])), tmp_path / "fi")
    assert "<failure" not in rcclab("report", folder, "--format", "junit")
    report = build_report(make_sweep(make_cell([*crashes, *make_pairs((1, 1), (1, 1))])))
    said = {"junit": "<failure", "mad-csv": "FAILURE", "csv": ",invalid,", "json": '"verdict": "invalid"'}
    assert [one for one in TEXT_FORMATS if said.get(one, "ON fails where OFF runs") not in render(report, one)] == []


def test_a_narrow_terminal_keeps_every_number_whole():
    report = build_report(published_sweep())
    narrow = table.render(report, width=84)
    assert max(map(len, narrow.splitlines())) <= 84
    assert all(f"{row.high_percent:+.{1 if row.high_percent > 100 else 2}f} %" in narrow for row in report.rows)


def test_names_stay_text():
    name = "=1|2 <b>[red]\x1b[2J\n"
    runs = make_pairs((2, 1), (2, 1))
    report = build_report(make_sweep(make_cell(runs, name=name, note="@x"), arms=(Arm(name="OFF"), Arm(name="ON"))))
    assert not any("\x1b" in render(report, format) for format in TEXT_FORMATS)
    (line,) = csv.DictReader(io.StringIO(render(report, "csv")))
    assert (line["cell"][:5], line["note"], line["delta_percent"]) == ("'=1|2", "'@x", "-50")
    assert r"| =1\|2 &lt;b&gt;\[red\]" in render(report, "markdown")
    assert "<b>[red]" in render(report, "table")
    assert ElementTree.fromstring(render(report, "junit")).find("*/testcase").get("name").startswith("=1|2 <b>")
    assert json.loads(render(report, "json"))["rows"][0]["cell"] == name


def test_junit_has_a_case_for_each_row():
    outcomes = [make_pairs((1, 2), (1, 2)), make_pairs((1, 1), (1, 1)), [], make_pairs((1, 1), status="invalid")]
    sweep = make_sweep(*(make_cell(runs, index=index, name=f"c{index}") for index, runs in enumerate(outcomes)))
    (suite,) = ElementTree.fromstring(render(build_report(sweep), "junit"))
    assert [case[0].tag for case in suite] == ["failure", "system-out", "skipped", "error"]
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]


def test_mad_csv_has_madengines_columns_and_no_number_for_an_invalid_row():
    cells = (
        make_cell(make_pairs((1, 2)), gpu="MI355X"),
        make_cell(make_pairs((1, 2), status="invalid"), index=1, name="x"),
    )
    lines = list(csv.DictReader(io.StringIO(render(build_report(make_sweep(*cells)), "mad-csv"))))
    assert (len(lines[0]), lines[0]["gpu_architecture"]) == (29, "gfx950")
    assert [(line["model"], line["metric"], line["performance"], line["status"]) for line in lines] == [
        ("2n_OFF", "seconds_per_step", "1", "SUCCESS"),
        ("2n_ON", "seconds_per_step", "2", "SUCCESS"),
        ("x_OFF", "", "", "FAILURE"),
        ("x_ON", "", "", "FAILURE"),
    ]


def test_a_nightly_report_agrees_with_its_gate():
    report = build_report(make_sweep(make_cell(make_pairs(*[(1, 1.008)] * 3)), gate_rows=10))
    (row,) = report.rows
    assert (row.verdict, row.gate, row.confidence_percent) == ("slower", "pass", 95)
    assert row.notes[0].text.startswith("Gate: pass")
    assert ElementTree.fromstring(render(report, "junit"))[0].get("failures") == "0"


def test_a_file_name_that_is_not_utf8_does_not_cost_the_result(rcclab, tmp_path):
    name = os.fsdecode(b"caf\xe9.log")
    (tmp_path / name).write_text("no steps\n")
    (tmp_path / "off.log").write_text(maxtext_log(1.0))
    found = json.loads(rcclab("compare", "--baseline", "off.log", "--candidate", name, "--format", "json"))
    assert found["runs"][1]["detail"].startswith("caf\ufffd.log")


def test_the_report_says_what_was_proved_and_what_could_not_be_checked():
    checks = (
        Check(name="library", outcome="proved", detail="mapped"),
        Check(name="setting X", outcome="unchecked", detail="no access"),
    )
    report = build_report(make_sweep(make_cell(make_pairs((1, 2), checks=checks))))
    assert render(report, "table").splitlines()[-3:] == [
        "  2n",
        "  - Proved the mapped library.",
        "  - Could not check setting X: no access.",
    ]
    assert "  - Could not check setting X: no access." in render(report, "markdown")


@pytest.mark.parametrize(("shared", "pairs"), [("by one run", 1), ("by the data", 3), ("by a period", 3), ("not", 3)])
def test_logs_that_share_their_noise_are_nodes_of_one_run(compare, shared, pairs):
    rng = np.random.default_rng(0)
    of_the_data = rng.normal(3, 0.03, 50)

    def logs(period):
        of_the_run = rng.normal(3, 0.03, 50)
        patterns = {"by one run": of_the_run, "by the data": of_the_data, "by a period": 3 + np.arange(50) % period}
        runs = (patterns.get(shared, rng.normal(3, 0.03, 50)) + rng.normal(0, 0.001, 50) for _ in range(3))
        return ["".join(f"completed step: {at}, seconds: {time:.3f}\n" for at, time in enumerate(run)) for run in runs]

    (row,) = compare(logs(1), logs(3))["rows"]
    assert (row["pairs"], row["baseline_failed"], row["candidate_failed"]) == (pairs, 0, 0)
