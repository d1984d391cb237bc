"""Whole nights, as cron would run them."""

import os
import shlex
import signal
import subprocess
from datetime import date, timedelta
from xml.etree import ElementTree

import pytest

from support.cluster import wait_for
from support.fanout import like_the_scripted_trainer
from support.lab import RCCLAB
from support.nights import NightLab
from support.standin import Repository

SAME = {"SECONDS_SAID": "1.005"}


@pytest.fixture
def lab(tmp_path):
    folder = tmp_path / "50% of it's"
    folder.mkdir()
    return NightLab(folder)


def outcomes(lab):
    return {point.cell: point.outcome for point in lab.nights()[-1].points}


def junit(text):
    """The element that each test case has."""
    return [case[0].tag for case in ElementTree.fromstring(text).iter("testcase")]


def fire(entry):
    """Run an entry as cron does: by sh, with next to no environment, and with each \\% made a %."""
    command = entry.split(maxsplit=5)[5]
    assert "%" not in command.replace("\\%", "")
    argv = ["env", "-i", "PATH=/nonexistent", "/bin/sh", "-c", command.replace("\\%", "%")]
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd="/")


def entries(lab, *flags):
    return [line for line in lab.nightly(*flags, "--print-cron").stdout.splitlines() if not line.startswith("#")]


def test_the_printed_entry_runs_a_silent_good_night_with_no_environment(lab, cluster):
    secrets = lab.folder / "secrets"
    secrets.write_text("export NIGHT_TOKEN='s3cret value'\n")
    secrets.chmod(0o600)
    lab.write(SAME, secrets=["NIGHT_TOKEN"])
    assert "--env-file" in lab.nightly("--print-cron", expect=2).stderr
    (entry,) = entries(lab, "--env-file", secrets, "--hook", f"touch {shlex.quote(str(lab.folder / 'hooked'))}")
    assert "s3cret" not in entry
    done = fire(entry)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    (point,) = lab.nights()[0].points
    assert (point.outcome, point.nodes, point.pairs) == ("pass", ("n1", "n2"), 2)
    assert (point.low, point.ratio, point.high) == pytest.approx((1.0019, 1.005, 1.0081), abs=1e-4)
    assert not (lab.folder / "hooked").exists()
    assert junit((lab.history / "junit.xml").read_text()) == ["system-out"]
    assert junit(lab.rcclab("report", lab.results(), "--format=junit").stdout) == ["system-out"]


def test_each_cell_gives_its_own_result_and_the_hook_gets_the_summary(lab):
    def trainer(env, rank):
        crashes = "FRAGILE" in env and "SECONDS_SAID" in env
        return like_the_scripted_trainer(env | ({"FAULT": "crash"} if crashes else {}), rank)

    cells = [
        {"name": "both-fail", "env": {"FAULT": "crash"}},
        {"name": "slow"},
        {"name": "tolerant", "gate": {"threshold": "60%"}},
        {"name": "crashes", "env": {"FRAGILE": "1"}},
    ]
    lab.in_process(trainer).write(cells=[{"nodes": 1, **cell} for cell in cells])
    done = lab.nightly("--local", "--hook", 'cat > "$RCCLAB_RESULTS/hook-$RCCLAB_EXIT_CODE"; exit 9', expect=1)
    assert outcomes(lab) == {"both-fail": "invalid", "slow": "regression", "tolerant": "pass", "crashes": "broken"}
    assert "regression: slow: +50.00 %" in done.stdout
    assert "B fails where A runs" in done.stdout
    assert "tolerant" not in done.stdout
    assert (lab.results() / "hook-1").read_text() == done.stdout
    assert "hook failed with exit code 9" in done.stderr
    assert junit((lab.history / "junit.xml").read_text()) == ["error", "failure", "system-out", "failure"]
    assert "FAILED" in (lab.history / "summary.md").read_text()
    assert [row["gate"] for row in lab.report_of(lab.results())["rows"]] == list(outcomes(lab).values())


@pytest.mark.slow
def test_a_branch_on_the_baselines_commit_passes_and_one_that_does_not_build_fails(lab, tmp_path):
    repository = Repository(tmp_path / "repo")
    base = repository.head
    lab.write_built(repository, base)
    lab.nightly("--local")
    assert lab.nights()[0].points[0].pairs == 2
    assert lab.nights()[0].points[0].candidate.commit == base
    (lab.results() / "notes.txt").write_text("mine")
    first = lab.results()
    (repository.source / "standin.c").write_text("not C")
    broken = repository.commit("Break it")
    done = lab.nightly("--local", "--keep=1", expect=1)
    assert "develop does not build" in done.stdout
    assert broken[:12] in done.stdout
    assert "rcclab bisect" not in done.stdout
    assert junit((lab.history / "junit.xml").read_text()) == ["failure"]
    assert lab.report_of(lab.results())["rows"][0]["gate"] == "broken"
    assert not [*first.rglob("rank-*.log"), *first.glob("slurm/*.out")]
    assert (first / "notes.txt").exists()
    assert lab.report_of(first)["rows"][0]["pairs"] == 2
    repository.path.rename(tmp_path / "unreachable")
    assert "as the cache last saw it" in lab.write_built(repository, broken).nightly("--local", expect=3).stderr


def test_a_second_start_does_nothing_and_a_dead_one_does_not_block(lab, cluster):
    lab.write({"FAULT": "forever", "FAULT_STEP": "1", "FAULT_ONCE": str(lab.folder / "once"), **SAME}, nodes=1)
    with subprocess.Popen([*RCCLAB, "nightly", lab.sweep, "--history", lab.history]) as first:
        try:
            wait_for((lab.folder / "once").exists)
            second = lab.nightly(expect=3)
        finally:
            os.kill(first.pid, signal.SIGKILL)
    assert f"already running in {lab.history} (process {first.pid} on" in second.stderr
    assert len(list((lab.history / "results").iterdir())) == 1
    assert "died, so its jobs were cancelled" in lab.nightly().stdout
    assert [night.exit_code for night in lab.nights()] == [3, 0]


def test_a_detached_night_is_gated_by_a_job_and_told_once(lab, cluster):
    lab.write(cells=[{"name": "fails", "nodes": 1, "env": {"FAULT": "crash"}}, {"name": "slow", "nodes": 2}])
    start, collect = entries(lab, "--detach")
    blocker = cluster.sbatch("sleep 600", "--nodes=4", "--exclusive")
    done = fire(start)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    second = fire(start)
    assert (second.returncode, "already running" in second.stderr) == (3, True)
    cluster.run("scancel", blocker)
    cluster.wait_until_empty()
    assert outcomes(lab) == {"fails": "invalid", "slow": "regression"}
    done = fire(collect)
    assert (done.returncode, done.stderr) == (1, "")
    assert "regression: slow" in done.stdout
    done = fire(collect)
    assert (done.returncode, done.stdout) == (0, "")


def test_a_detached_start_tells_of_a_failed_night_even_when_no_cell_is_due(lab, cluster):
    lab.write(nodes=1).nightly("--detach")
    cluster.wait_until_empty()
    not_today = f"{date.today() + timedelta(3):%A}".lower()
    done = lab.write(nodes=1, gate={"every": not_today}).nightly("--detach", expect=1)
    assert "regression" in done.stdout
    assert len(list((lab.history / "results").iterdir())) == 1


@pytest.mark.parametrize("detach", [False, True])
def test_a_job_that_stays_pending_is_cancelled_at_the_deadline(lab, cluster, detach):
    cluster.run("scontrol", "update", "PartitionName=main", "State=DOWN")
    lab.write()
    if detach:
        lab.nightly("--deadline=0.1s", "--detach")
    done = lab.nightly("--collect" if detach else "--deadline=0.1s", expect=3)
    assert "Cancelled at the deadline" in done.stdout
    cluster.wait_until_empty()


def test_a_night_that_cannot_start_reaches_the_hook_and_leaves_no_stale_result(lab):
    lab.in_process().history.mkdir()
    (lab.history / "junit.xml").touch()
    assert "is not rcclab's" in lab.write(secrets=["NIGHT_TOKEN"]).nightly("--local", expect=2).stderr
    (lab.history / "nights").mkdir()
    lab.nightly("--local", "--hook", "cat > told", expect=2)
    assert "NIGHT_TOKEN is not set" in (lab.folder / "told").read_text()
    assert not (lab.history / "junit.xml").exists()
    # Slurm does not answer, which is no fault of the candidate.
    assert "NIGHT_TOKEN" not in lab.write().nightly(expect=3).stderr
