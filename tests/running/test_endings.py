"""How real runs end: late faults, endless runs, first mistakes, and the healthy runs that look like them."""

import sys

import pytest

GPU_FAULT = "Memory access fault by GPU node-2 (Agent handle: 0x55d0) on address 0x7f00. Reason: Unknown."
STEPS = 'steps() { for n in $(seq $@); do echo "completed step: $n, seconds: 1.00$2, loss: 2"; sleep 0.02; done; }; '
RAISES = f"{sys.executable} -c 1/0"
PATTERN = r"step (?P<step>\d+) took (?P<ms>[\d.]+) ms"


def cell(name, script, **workload):
    return {"name": name, "nodes": 1, "workload": {"command": ["sh", "-c", STEPS + script], **workload}}


def first_runs(lab, cells, **keys):
    """Run the cells, of which some fail, and return each one's first run by name."""
    keys = {"pairs": 1, "max_parallel": 2, "workload": {"command": ["true"]}, **keys}
    lab.write(cells=cells, **keys).submit("--local", expect=3)
    return {one["name"]: lab.runs(index)[0] for index, one in enumerate(cells)}


def test_a_fatal_line_is_never_passed_over_though_the_exit_code_is_0(lab):
    runs = first_runs(
        lab,
        [
            cell("unprinted", f"steps 0 10 40; echo '{GPU_FAULT}'", steps=50),
            cell("uncounted", f"steps 0 9; echo '{GPU_FAULT}'"),
            cell("after", f"steps 0 9; echo '{GPU_FAULT}'", steps=10),
            cell("resumed", f"steps 0 14; echo '{GPU_FAULT}'; steps 8 19", steps=20),
            cell("looped", f"for try in 1 2 3 4; do steps 0 4; {RAISES}; done; true", steps=20),
            cell("piped", f"{RAISES} 2>&1 | cat", steps=20),
            cell("healthy", "steps 0 14; steps 8 19; echo 'ERROR could not upload metrics'", steps=20),
        ],
    )
    assert {name: (run.status, run.cause, run.late_cause) for name, run in runs.items()} == {
        "unprinted": ("failed", "gpu-fault", None),
        "uncounted": ("failed", "gpu-fault", None),
        "after": ("ok", None, "gpu-fault"),
        "resumed": ("ok", None, "gpu-fault"),
        "looped": ("failed", "python-exception", None),
        "piped": ("failed", "python-exception", None),
        "healthy": ("ok", None, None),
    }
    assert "step_pattern" not in runs["piped"].detail
    assert runs["after"].evidence == (GPU_FAULT,)
    assert len(runs["healthy"].ranks[0].steps) == 20


def test_an_exception_that_a_silent_rank_got_past_is_only_a_note(lab):
    script = f"if [ $NODE_RANK = 0 ]; then steps 0 10 40; else {RAISES}; true; fi"
    lab.write(workload={"command": ["sh", "-c", STEPS + script], "steps": 50}, pairs=1).submit("--local")
    run = lab.runs()[0]
    assert (run.status, run.late_cause) == ("ok", None)
    assert "rank-1.log holds an error" in run.notes[0]


def test_a_run_that_would_never_end_is_ended_and_explained(lab):
    cells = [cell("on", "steps 0 99999", steps=10), cell("again", "while :; do steps 0 4; done", steps=10)]
    runs = first_runs(lab, cells, watchdog={"shutdown": "1s"})
    assert (runs["on"].status, runs["on"].late_cause, len(runs["on"].ranks[0].steps)) == ("ok", None, 10)
    assert ["went on past its 10 steps" in note for note in runs["on"].notes] == [True]
    assert (runs["again"].cause, "wrapper" in runs["again"].advice) == ("too-few-steps", True)
    lab.assert_nothing_left()


def test_a_trainer_that_a_wrapper_starts_again_is_told_from_one_with_epochs(lab):
    script = lab.folder / "steps.sh"
    script.write_text(STEPS.replace("0.02", "0.06") + "for range; do steps $range; done")
    train = f"sh {script}"
    dies = f"{sys.executable} -Sc \"[print(f'completed step: {{n}}, seconds: 1.0') for n in range(4)]\""
    cells = [
        cell("relaunched", f"{train} '0 14'; {train} '8 19'", steps=20),
        cell("epochs", f"{train}" + " '0 2'" * 12, steps=36),
        cell("at-once", f"while :; do {dies}; done"),
    ]
    runs = first_runs(lab, cells, max_parallel=3)
    assert [(run.status, run.cause, run.restarted) for run in runs.values()] == [
        ("ok", None, True),
        ("ok", None, False),
        ("failed", "too-few-steps", True),
    ]


def test_a_wrong_pattern_is_told_from_a_stall_that_printed_things(lab):
    trains = 'n=0; while :; do n=$((n+1)); echo "iter $n: loss 2.5, time 50.$((n%7)) ms"; sleep 0.05; done'
    waits = 'n=0; while :; do n=$((n+1)); echo "waiting for the coordinator, attempt $n, 5.0 s"; sleep 0.05; done'
    cells = [cell(name, script, step_pattern=PATTERN) for name, script in (("trains", trains), ("waits", waits))]
    cells.append(cell("hangs", "steps 0 5; sleep 600", step_pattern=PATTERN))
    runs = first_runs(lab, cells, watchdog={"startup": "4s"}, retries=1, max_parallel=3)
    assert [run.cause for run in runs.values()] == ["no-step-lines", "startup-stall", "startup-stall"]
    assert [len(lab.runs(index)) for index in range(3)] == [1, 2, 2]
    assert "time 50." in runs["trains"].evidence[0]
    assert "(?P<ms>" in runs["trains"].advice
    assert "waiting for the coordinator" in runs["waits"].evidence[-1]


def test_one_bad_arm_spoils_only_its_own_row(lab):
    arms = {"A": {}, "bad": {"env": {"FAULT": "crash"}}, "C": {"env": {"SECONDS_SAID": "1.500"}}}
    lab.write(nodes=1, arms=arms).submit("--local", expect=3)
    assert [(run.arm, run.final) for run in lab.runs() if run.status != "ok"] == [("bad", True)]
    assert [row["verdict"] for row in lab.report()["rows"]] == ["invalid", "slower"]


@pytest.mark.parametrize(
    ("line", "ran"), [("import numpyy", [1, 0]), ("assert os.environ['NNODES'] != '1'", [2, 2])], ids=["typo", "size"]
)
def test_a_typo_stops_the_other_cells_and_one_cells_failure_does_not(lab, cluster, line, ran):
    script = lab.folder / "train.py"
    script.write_text(f"import os\n{line}\nfor n in range(5): print(f'completed step: {{n}}, seconds: 1.0, loss: 2')")
    workload = {"command": [sys.executable, str(script)], "steps": 5}
    said = lab.write(workload=workload, cells=[{"nodes": [1, 2]}], pairs=1, retries=1).submit("--wait", expect=3)
    assert [len(lab.runs(index)) for index in (0, 1)] == ran
    assert ("No module named 'numpyy'" in said.stdout + said.stderr) == (ran == [1, 0])
