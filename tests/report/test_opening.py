import csv
import io
import json
import re
import shlex
import tracemalloc

import pytest
from msgspec.structs import replace

from rcclab_analysis.render import render
from rcclab_analysis.report.build import build_report
from rcclab_analysis.report.cost import Cost, sweep_cost
from rcclab_analysis.report.options import Options
from rcclab_analysis.results.plan import Arm
from rcclab_analysis.results.reading import read_folder
from rcclab_analysis.results.records import Allocation, Build, CellRecord, Check
from support.sweeps import (
    make_cell,
    make_pairs,
    make_run,
    make_sweep,
    scheduled_sweep,
    tuned_seconds,
    tuning_arms,
    with_loss,
    write_sweep,
)

HOUR = 3600
SLOWER, SAME, NOISY = ([(1, 2)] * 2, [(1, 1)] * 2, [(1.0, 1.04), (1.0, 1.0), (1.0, 1.02)])


def cells_of(*each, **fields):
    return [make_cell(make_pairs(*pairs), index=index, name=f"c{index}", **fields) for index, pairs in enumerate(each)]


def table_of(*cells, **fields):
    return render(build_report(make_sweep(*cells, **fields)), "table")


@pytest.mark.parametrize(
    ("cells", "answer"),
    [
        (cells_of(SLOWER), "ON is 2.0× slower than OFF: +100.0 % (+99.38 to +100.6 %, 2 pairs) by the mean."),
        (cells_of(SAME), "ON is the same as OFF, within ±1 %: +0.00 % (-0.31 to +0.31 %, 2 pairs) by the mean."),
        (
            cells_of([(1, [1] * 29 + [5])] * 2),
            "ON against OFF is undecided: +14.29 % (+13.93 to +14.64 %, 2 pairs) by the mean.",
        ),
        (cells_of(SAME, measure="markers"), "ON and OFF both pass."),
        (cells_of([], state="failed"), "There is no verdict on ON against OFF: the row is invalid."),
        (cells_of([], state=None), "ON against OFF is undecided. The sweep has not finished."),
        (cells_of(SAME, SAME), "Against OFF, ON is the same in every cell."),
        (
            cells_of(SLOWER, [(1, 3)] * 2, [(2, 1)] * 2, NOISY),
            "Against OFF, ON is slower in 2 cells (up to 3.0× in c1), "
            "2.0× faster in c2 (-50.00 %) and undecided in c3.",
        ),
    ],
)
def test_the_answer(cells, answer):
    assert table_of(*cells).splitlines()[2] == answer


@pytest.mark.parametrize(
    ("cells", "verdict", "answer"),
    [
        (cells_of([(1, 1), (1, 1.008), (1, 1.004)]), "undecided", "The gate passes. ON against OFF is within the"),
        (cells_of([(1, 1.008)] * 3), "slower", "The gate passes. ON against OFF is within the threshold: +0.80 %"),
        (cells_of(SAME, measure="markers"), "same", "The gate passes. ON and OFF both pass."),
        (cells_of(SLOWER), "slower", "The gate fails. ON is 2.0× slower than OFF: "),
        (cells_of([(1, 1.019), (1, 1.02)] * 2), "slower", "The gate has found no regression. ON against OFF is und"),
        (cells_of(SAME, state="running"), "same", "The gate has found no regression. ON against OFF is within"),
        (cells_of([], state="failed"), "invalid", "The gate is incomplete. There is no verdict on ON"),
        (
            cells_of([(1, 1.008)] * 3, SLOWER),
            "slower",
            "The gate fails. Against OFF, ON is 2.0× slower in c1 (+100.0 %) and within the threshold in c0.",
        ),
    ],
)
def test_a_gate_opens_with_its_own_outcome_whatever_the_verdict(cells, verdict, answer):
    report = build_report(make_sweep(*cells, gate_rows=len(cells)))
    assert report.rows[0].verdict == verdict
    assert render(report, "table").splitlines()[2].startswith(answer)
    assert f"**{answer}" in render(report, "markdown")
    assert f'<p class="answer">{answer}' in (page := render(report, "html"))
    assert re.findall(r'<b class="(\w+)"', page) == [row.gate for row in report.rows]
    assert next(csv.DictReader(io.StringIO(render(report, "csv"))))["gate"] == report.rows[0].gate


def test_many_arms_get_one_sentence_and_a_line_for_each_value():
    arms = tuning_arms(CHANNELS=[8, 16, 32, 64], PROTO=["Simple", "LL128", "LL"])
    text = render(build_report(scheduled_sweep(arms, tuned_seconds)), "table")
    assert text.splitlines()[2].endswith("and tuned-CHANNELS=64-PROTO=LL is invalid.")
    assert "Among 12 rows, a difference needs more" in text
    names = [
        line.split()[0]
        for line in text.partition("\nOver a million steps\n")[0].splitlines()
        if line.startswith("tuned-")
    ]
    assert (names[0], names[-1]) == ("tuned-CHANNELS=32-PROTO=Simple", "tuned-CHANNELS=64-PROTO=LL")
    assert "The cell is 2n, 2 nodes." in text
    differences = text.partition("How the arms differ\n")[2].partition("\n\n")[0].splitlines()
    assert [line.split() for line in differences[5:7]] == [
        ["env.PROTO", "default", "(not", "set)"],
        ["4", "arms", "Simple"],
    ]


@pytest.mark.parametrize(("status", "told"), [("failed", True), ("abandoned", False)])
def test_the_answer_tells_of_a_crash_that_a_retry_got_past(status, told):
    cell = make_cell([make_run(0, "ON", 1, status=status, cause="unknown"), *make_pairs(*SAME)])
    assert (table_of(cell).splitlines()[3] == "1 run of ON crashed or hung. The delta does not include that.") == told


def test_a_new_baseline_that_an_arm_never_ran_beside_is_explained():
    sweep = scheduled_sweep(tuning_arms(QPS=range(20)), lambda arm: 1 + bool(arm.settings))
    rows = build_report(sweep, Options(baseline="tuned-QPS=0")).rows
    assert {(row.pairs > 0, any("never ran in one round" in note.text for note in row.notes)) for row in rows} == {
        (True, False),
        (False, True),
    }


def test_what_ran():
    arms = tuple(Arm(name=name, settings={"image": "rocm/x:1", "overlay.commit": "main"}) for name in ("OFF", "ON"))
    record = CellRecord(state="done", allocations=(Allocation(id="a", job="1", nodes=("n1", "n2"), started=HOUR),))
    cell = replace(make_cell(make_pairs((1, 2), started=HOUR, ended=3 * HOUR), gpus=8), record=record)
    sweep = replace(make_sweep(cell, arms=arms), builds={"ON": Build(key="", commit="ab" * 20)})
    assert render(build_report(sweep), "table").splitlines()[4:9] == [
        "Commit  main (OFF), abababababab (ON)",
        "Image   rocm/x:1",
        "Nodes   n1, n2",
        "Date    1970-01-01 01:00 to 03:00 UTC",
        "Cost    32.0 GPU-hours (4.0 node-hours)",
    ]
    assert json.loads(render(build_report(sweep), "json"))["cost"] == {"node_hours": 4, "gpu_hours": 32}


def test_cost_counts_the_time_that_nodes_were_held_and_not_the_queue():
    allocations = (
        Allocation(id="ended", job="1", nodes=(), started=HOUR, ended=2 * HOUR),
        Allocation(id="killed", job="1", nodes=(), started=10 * HOUR),
        Allocation(id="open", job="2", nodes=(), started=20 * HOUR),
    )
    runs = [make_run(1, "OFF", 1, allocation="killed", started=11 * HOUR, ended=12 * HOUR)]

    def cost(state, now=None, gpus=8):
        cell = replace(make_cell(runs, gpus=gpus), record=CellRecord(state=state, allocations=allocations))
        return sweep_cost(make_sweep(cell), now)

    assert cost("running") == cost("interrupted", 24 * HOUR) == Cost(node_hours=6, gpu_hours=48)
    assert cost("running", 24 * HOUR).node_hours == 14
    assert (cost("done", gpus=None).gpu_hours, str(cost("done", gpus=0))) == (None, "6.0 node-hours")
    assert sweep_cost(make_sweep(make_cell(runs))) == Cost()


def test_a_note_that_every_row_shares_is_said_once_and_stays_in_each_row_of_the_json():
    cells = [replace(cell, warnings=("Shared.",)) for cell in cells_of(SLOWER, NOISY)]
    text = table_of(*cells)
    assert "Every row\n  - Shared.\n" in text
    assert [line.split("  ")[-1] for line in text.splitlines() if line.startswith("c")] == ["slower", "undecided [1]"]
    assert all("Shared." in row.public_fields()["notes"] for row in build_report(make_sweep(*cells)).rows)


@pytest.mark.parametrize(
    ("state", "fields", "offered"), [("done", {}, True), ("running", {}, False), ("done", {"gate_rows": 2}, False)]
)
def test_an_undecided_row_gives_the_command_that_extends_it(tmp_path, state, fields, offered):
    folder = write_sweep(make_sweep(*cells_of(NOISY, SLOWER, state=state), **fields), tmp_path / "my results")
    report = build_report(read_folder(folder))
    undecided, slower = report.rows
    command = shlex.join(["rcclab", "extend", str(folder), "--pairs", str(undecided.pairs_needed)])
    assert (
        (f"To add pairs: `{command}`" == undecided.notes[-1].text)
        == offered
        == (f"`{command}`" in render(report, "markdown"))
    )
    assert slower.verdict == "slower"
    assert not any("extend" in note.text for note in slower.notes)


def test_the_legend_names_the_statistic_and_the_rule():
    text = table_of(*cells_of(SLOWER))
    assert "Times are mean step times after a warm-up of 2 steps." in text
    assert "Intervals are 95 %, allowing for a look after every pair;" in text


@pytest.mark.parametrize(("shift", "loss", "verdict"), [(0, "identical", "slower"), (5, "diverged", "invalid")])
def test_the_loss_is_in_every_format(shift, loss, verdict):
    runs = [with_loss(run, shift * (run.arm == "ON")) for run in make_pairs(*SLOWER)]
    report = build_report(make_sweep(make_cell(runs)))
    (line,) = csv.DictReader(io.StringIO(render(report, "csv")))
    assert line["loss"] == json.loads(render(report, "json"))["rows"][0]["loss"] == loss
    assert f"{loss}  {verdict}" in render(report, "table")
    assert f"| {loss} | {verdict}" in render(report, "markdown")


@pytest.mark.parametrize(
    ("lacking", "claims"),
    [
        ((), ["Proved the mapped library."]),
        ((2, 3), ["Proved the mapped library (OFF)."]),
        (
            (3,),
            ["Nothing was proved.", "Could not check the mapped library (ON): this check was not made in 1 of 2 runs."],
        ),
    ],
)
def test_proved_is_said_only_of_what_every_counted_run_proved(lacking, claims):
    runs = make_pairs(*SLOWER, checks=(Check(name="library", outcome="proved", detail="mapped"),))
    text = table_of(make_cell([replace(run, checks=()) if run.number in lacking else run for run in runs]))
    assert text.partition("What was proved\n")[2].splitlines()[1:] == [f"  - {claim}" for claim in claims]


@pytest.mark.parametrize("field", ["network", "tuning"])
def test_a_change_of_network_or_tuning_gets_a_note(field):
    def notes(values):
        runs = [replace(run, **{field: values[run.arm == "ON"]}) for run in make_pairs(*SLOWER)]
        return " ".join(note.text for note in build_report(make_sweep(make_cell(runs))).rows[0].notes)

    assert "(OFF: a; ON: b)" in notes("ab")
    assert notes("aa") == ""


def test_memory_is_linear_in_the_steps():
    steps = [1 + step % 7 / 1000 for step in range(9000)]
    sweep = make_sweep(make_cell(make_pairs((steps, steps))))
    tracemalloc.start()
    build_report(sweep)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(steps)  # Setting each step of one third against each of another took 16,000 bytes a step.
