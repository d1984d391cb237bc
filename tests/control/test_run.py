"""`rcclab run`, sweeps of one arm, and the time left."""

import sys

import pytest
from msgspec.structs import replace

from rcclab.cell.journal import Activity
from rcclab.control.time_left import seconds_to_go
from rcclab.sweep import load
from rcclab.sweep.one_line import from_command
from rcclab_analysis.errors import InputError
from rcclab_analysis.render import render
from rcclab_analysis.report.build import build_report
from rcclab_analysis.results.reading import read_folder
from rcclab_analysis.verdict.schedule import open_runs
from support.fanout import Printed, run_in_process
from support.lab import Lab
from support.sweeps import make_cell, make_run, make_sweep

TRAINER = "import sys\nfor step in range(6): print(f'completed step: {step}, seconds: {sys.argv[1]}.234, loss: 2.5')\n"


def made(*command, vary=(), overrides=(), allow=()):
    return from_command(command, vary, "2", None, overrides, allow)


def test_values_multiply_out_and_stay_text():
    sweep = made("t.py", "{A}", "$HOME/{B}/{other}", "sh ${A}", vary=["A=,x $y", r"B=a\,b"])
    assert [(one.argv[1:], one.env["A"]) for one in sweep.launch.cells[0].programs] == [
        (("$HOME/a,b/{other}", "sh ${A}"), ""),
        (("x $y", "$HOME/a,b/{other}", "sh ${A}"), "x $y"),
    ]


def test_the_file_that_is_left_gives_the_same_sweep_from_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    overrides = ["env.ON=ON", "env.GONE=null", "env.TEXT='null'", "scratch=tmp", "pairs.max=9"]
    sweep = made("torchrun", "t.py", "{N}", "~", "a: b", vary=["N=1,02"], overrides=overrides, allow=["loss-differs"])
    (tmp_path / "out").mkdir()
    (tmp_path / "out/sweep.yaml").write_text(sweep.text)
    again = load(tmp_path / "out/sweep.yaml")
    assert (again.plan, again.launch) == (sweep.plan, sweep.launch)
    program = again.launch.cells[0].programs[1]
    assert (program.workdir, program.argv[2], program.env["PET_NNODES"]) == (str(tmp_path), "02", "$NNODES")


def test_a_password_in_a_word_or_a_value_is_not_kept():
    sweep = made("t.py", "https://me:hunter2pw@localhost/a", vary=["URL=http://me:hunter3pw@localhost/b,x"])
    assert "hunter" not in repr(sweep)


@pytest.mark.parametrize(
    ("vary", "words"),
    [
        (["MB"], "such as MB=1,25"),
        (["MB=1,1"], "a value twice"),
        (["MB=1", "MB=2"], "given twice"),
        (["mb=1,2"], "Write them the same way"),
        (["MB=1,\udcff"], "save as UTF-8"),
        (["NODE_RANK=1,2"], "rcclab sets this"),
        ([f"{name}=1,2,3" for name in "ABCDEF"], "729 arms"),
    ],
)
def test_mistakes(vary, words):
    with pytest.raises(InputError, match=words):
        made("t.py", "{MB}", vary=vary)


def test_a_run_starts_from_the_current_folder_and_no_other():
    with pytest.raises(InputError, match="starts from the current folder"):
        made("t.py", overrides=["relative_to=sub"])


@pytest.mark.parametrize("words", [["status"], ["report"], ["submit", "--dry-run"], ["init", "--notebook"]])
def test_the_home_of_an_unknown_user_is_refused(tmp_path, words):
    assert "a home folder that does not exist" in Lab(tmp_path).rcclab(*words, "~no-such-user/x", expect=2).stderr


def test_one_line_gives_a_verdict_and_one_job_its_step_time_or_its_error(tmp_path):
    lab, command = Lab(tmp_path), ["--", sys.executable, "train.py"]
    (tmp_path / "train.py").write_text(TRAINER)
    assert "S=2 is " in lab.rcclab("run", "--local", "--vary", "S=1,2", "--out", "out", *command, "{S}").stdout
    assert lab.report()["rows"][0]["verdict"] == "slower"
    assert "A step takes 1.2340 s" in lab.rcclab("run", "--local", "--out", "alone", *command, "1").stdout
    assert "IndexError" in lab.rcclab("run", "--local", "--out", "failed", *command, expect=3).stdout
    assert [len(read_folder(tmp_path / out).cells[0].runs) for out in ("alone", "failed")] == [1, 1]


@pytest.mark.parametrize(("keys", "runs"), [("", 1), (", pairs: 3", 3)])
def test_an_only_arm_runs_as_often_as_asked_and_has_every_format(tmp_path, keys, runs):
    (tmp_path / "s.yaml").write_text(f"{{arms: {{a: }}, workload: {{command: [t]}}, cells: [{{nodes: 1}}]{keys}}}")
    steps = [f"completed step: {step}, seconds: 2.000, loss: 1.0\n".encode() for step in range(8)]
    run_in_process(tmp_path / "s.yaml", tmp_path / "out", lambda env, rank: Printed(steps))
    report = build_report(read_folder(tmp_path / "out"))
    assert (report.rows, [run.status for run in report.runs]) == ((), ["ok"] * runs)
    assert all("A step takes 2.0000 s" in render(report, format) for format in ("table", "markdown", "html", "junit"))
    assert all(render(report, format) for format in ("csv", "json", "mad-csv"))


def test_the_time_left_comes_from_the_steps_and_then_from_the_runs():
    first = make_run(1, "OFF", 1, status="running", started=1000)
    activity = Activity(run=1, arm="OFF", pair=1, phase="steps", step=10, steps=50, later_runs=(3, 7))
    assert seconds_to_go([first], activity, 1060) is None
    assert seconds_to_go([first], replace(activity, seconds_per_step=1), 1060) == (340, 740)
    runs = [replace(first, status="ok", ended=1100), make_run(2, "ON", 1, status="running", started=1100)]
    assert seconds_to_go(runs, replace(activity, run=2, arm="ON", later_runs=(2, 6)), 1130) == (270, 670)


def test_half_a_pair_counts_toward_the_runs_to_come():
    plan = make_sweep(make_cell([], min_pairs=2, max_pairs=4)).plan
    assert [open_runs(plan, plan.cells[0], runs) for runs in ([], [make_run(1, "OFF", 1)])] == [(2, 8), (1, 7)]
