"""Real Slurm behind the wrappers, limits and outages of an untidy site."""

import os
import shutil

import pytest

from rcclab.scheduler import queue
from rcclab.scheduler.queue_records import SlurmUnavailableError
from rcclab.scheduler.stopping import stop_cells
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.reading import read_plan
from support.lab import Lab

CHATTER = r"""
printf '48 hours is the limit for any job 99 | 2026 | Policy = strict\n\033[1mNodeName=all are up\n\033[0m'
"$REAL" "$@"
echo "7 jobs are PENDING ahead of you"
"""
TIMED_OUT = 'echo "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation" >&2; exit 1'


@pytest.fixture
def wrap(tmp_path, monkeypatch):
    """Put a script in front of a command, which it calls as $REAL."""
    folder = tmp_path / "wrappers"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def write(command, script):
        (folder / command).write_text(f"#!/bin/sh\nREAL={shutil.which(command)}\n{script}\n")
        (folder / command).chmod(0o755)

    yield write
    shutil.rmtree(folder)  # The cluster is taken down with the real commands.


def queued(cluster):
    return cluster.run("squeue", "--noheader", "--array", "--format=%i").split()


def test_a_sweep_runs_with_other_text_around_every_command(lab, cluster, wrap):
    for command in ("sbatch", "squeue", "scontrol", "scancel", "sacct"):
        wrap(command, CHATTER)
    wrap("srun", 'printf "Starting your step..."; exec "$REAL" "$@"')
    lab.write(pairs=1, slurm={"exclude": "n[1-2]"}).submit("--wait")
    assert [(cell["job"], cell["state"]) for cell in lab.status()] == [("1", "done")]
    assert [rank.node for rank in lab.runs()[0].ranks] == ["n3", "n4"]


def test_doctor_behind_wrappers_that_reword_the_answer_and_lose_the_exit_code(lab, cluster, wrap):
    for command in ("squeue", "scontrol", "scancel"):
        wrap(command, CHATTER)
    wrap("sbatch", '"$REAL" "$@" >/dev/null; echo "Thank you"')
    wrap("srun", 'printf "Starting your step..."; exec "$REAL" "$@"')
    assert "n1, n2: A, B started" in lab.write().rcclab("doctor", lab.sweep).stdout
    assert "Slurm refuses 2n" in lab.rcclab("doctor", lab.sweep, "--set=slurm.constraint=absent", expect=1).stdout


def test_a_wrapper_that_loses_the_exit_code_does_not_turn_no_answer_into_an_empty_queue(make_cluster, wrap):
    cluster = make_cluster(MessageTimeout=5)
    job = cluster.sbatch("true", "--hold")
    wrap("squeue", CHATTER)
    assert queue.jobs(["99"]) == queue.jobs(["98", "99"]) == {}
    cluster.stop_controller()
    with pytest.raises(SlurmUnavailableError, match="Unable to contact"):
        queue.jobs([job])


def test_an_answer_that_is_lost_without_an_error_queues_nothing_twice(lab, cluster, wrap):
    wrap("sbatch", 'exec "$REAL" --hold "$@"')
    lab.write().submit()
    silent = lab.folder / "silent"
    silent.touch()
    wrap("squeue", f'[ -e {silent} ] || exec "$REAL" "$@"')
    assert "Nothing was changed" in lab.rcclab("resume", lab.out, expect=1).stderr
    silent.unlink()
    assert queued(cluster) == ["1"]


def test_a_job_that_a_wrapper_queues_twice_is_left_once(lab, cluster, wrap):
    wrap("sbatch", '"$REAL" --hold "$@" >/dev/null; exec "$REAL" --hold "$@"')
    wrap("squeue", 'printf "Welcome to cluster 4"; exec "$REAL" "$@"')
    lab.write().submit()
    assert cluster.run("scontrol", "--oneliner", "show", "jobs").count("JobState=PENDING") == 1
    assert [(cell["job"], cell["state"]) for cell in lab.status()] == [("2", "pending")]


def test_a_site_that_hides_its_nodes_and_partitions(lab, make_cluster, wrap):
    """Slurm hides nothing from the user who runs it, so the wrapper gives an ordinary user's answer."""
    make_cluster(PrivateData="nodes,partitions")
    denied = 'echo "slurm_load_node error: Access/permission denied" >&2; exit 1'
    wrap("scontrol", f'case "$*" in *"show nodes"* | *"show partition"*) {denied};; esac; exec "$REAL" "$@"')
    assert "warning" not in lab.write(pairs=1).rcclab("doctor", lab.sweep).stdout
    assert "+50.00 %" in lab.submit("--wait").stdout


def test_doctor_on_a_site_that_hides_only_its_partitions(lab, make_cluster, wrap):
    make_cluster(PrivateData="partitions")
    denied = 'echo "slurm_load_partitions error: Access/permission denied" >&2; exit 1'
    wrap("scontrol", f'case "$*" in *"show partition"*) {denied};; esac; exec "$REAL" "$@"')
    assert "A, B started" in lab.write(nodes=1, slurm={"partition": "main"}).rcclab("doctor", lab.sweep).stdout


def test_a_partition_that_is_closed_to_the_account_is_refused(lab, cluster):
    cluster.run("scontrol", "create", "PartitionName=theirs", "Nodes=ALL", "AllowAccounts=others")
    lab.write(slurm={"partition": "theirs", "account": "mine"})
    assert "would never start" in lab.submit(expect=2).stderr
    assert (queued(cluster), lab.out.exists()) == ([], False)


def test_a_job_whose_answer_is_reworded_is_found_in_the_queue(lab, cluster, wrap):
    wrap("sbatch", '"$REAL" --hold "$@" >/dev/null && echo "Thank you, job 48 hours"')
    lab.out = lab.folder / "100% out"
    lab.write(cells=[{"nodes": 1, "env": {"N": [1, 2]}}]).submit()
    assert [cell["job"] for cell in lab.status()] == queued(cluster) == ["1_0", "1_1"]


def test_a_job_whose_answer_is_lost_is_cancelled_and_no_other(lab, cluster, wrap):
    other = cluster.sbatch("true", "--hold", "--job-name=rcclab-sweep")
    wrap("sbatch", f'"$REAL" --hold "$@" >/dev/null; {TIMED_OUT}')
    assert "answer was lost" in lab.write().submit(expect=1).stderr
    assert (queued(cluster), lab.out.exists()) == ([other], False)


@pytest.mark.parametrize(("verb", "left"), [("resume", ["1", "3"]), ("cancel", [])])
def test_after_slurm_went_silent_half_way_no_job_is_unknown_or_queued_twice(lab, cluster, wrap, verb, left):
    once, silent = lab.folder / "once", lab.folder / "silent"
    second_call = f"[ -e {once} ] && [ ! -e {once}.2 ]"
    lost = f'touch {silent} {once}.2; "$REAL" --hold "$@" >/dev/null; {TIMED_OUT}'
    wrap("sbatch", f'if {second_call}; then {lost}; fi; touch {once}; exec "$REAL" --hold "$@"')
    for command in ("squeue", "scancel"):
        refuse = f'echo "{command}: error: Unable to contact slurm controller" >&2; exit 1'
        wrap(command, f'if [ -e {silent} ]; then {refuse}; fi; exec "$REAL" "$@"')
    assert "`rcclab resume out` submits the rest" in lab.write(cells=[{"nodes": [1, 2]}]).submit(expect=1).stderr
    silent.unlink()
    assert sorted(queued(cluster)) == ["1", "2"]
    lab.rcclab(verb, lab.out)
    assert sorted(queued(cluster)) == left


def test_the_next_night_cancels_a_job_whose_answer_was_lost(lab, cluster, wrap):
    silent, night = lab.folder / "silent", ["nightly", lab.sweep, "--history", lab.folder / "history"]
    wrap("sbatch", f'touch {silent}; "$REAL" --hold "$@" >/dev/null; {TIMED_OUT}')
    refuse = 'echo "squeue: error: Unable to contact slurm controller" >&2; exit 1'
    wrap("squeue", f'if [ -e {silent} ]; then {refuse}; fi; exec "$REAL" "$@"')
    lab.write().rcclab(*night, expect=3)
    silent.unlink()
    assert queued(cluster) == ["1"]
    assert "INCOMPLETE" in lab.rcclab(*night, "--collect", expect=3).stdout
    assert queued(cluster) == []


def test_a_partitions_limits_refuse_a_job_or_lower_its_memory(lab, cluster):
    cluster.run("scontrol", "create", "PartitionName=small", "Nodes=ALL", "MaxTime=10", "MaxMemPerNode=2000")
    lab.write(nodes=1, pairs=1, slurm={"partition": "small"})
    assert "partition small allows 10 min" in lab.submit(expect=2).stderr
    assert "partition small allows 10 min" in lab.submit("--set=slurm.qos=normal", expect=2).stderr
    assert (queued(cluster), lab.out.exists()) == ([], False)
    lab.submit("--set=time=10m", "--wait")
    assert "MinMemoryNode=2000M" in cluster.run("scontrol", "show", "job", lab.status()[0]["job"])


def test_a_stopped_cell_leaves_the_queue_and_resume_submits_it_again(lab, cluster, wrap):
    wrap("sbatch", 'exec "$REAL" --hold "$@"')
    lab.write(cells=[{"nodes": [1, 2]}], max_parallel=2).submit()
    plan = read_plan(Folder(lab.out))
    stop_cells(Folder(lab.out), plan, plan.cells[1:], "missing-library", "it would fail like 1n")
    stopped = lab.status()[1]
    assert (stopped["state"], stopped["cause"], stopped["detail"]) == (
        "failed",
        "missing-library",
        "it would fail like 1n",
    )
    assert queued(cluster) == ["1"]
    lab.rcclab("resume", lab.out)
    assert [cell["state"] for cell in lab.status()] == ["pending", "pending"]
    assert not list(lab.out.rglob("stopped.json"))


def test_names_that_the_locale_lacks(lab, cluster, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    slurm = {"setup": ["echo a → b"], "directives": {"comment": "测试"}}
    lab.write(nodes=1, pairs=1, name="测试", slurm=slurm, cells=[{"name": "基准"}], env={"NOTE": "a→b"})
    assert "A, B started" in lab.rcclab("doctor", lab.sweep).stdout
    lab.out = lab.folder / lab.rcclab("submit", lab.sweep).stdout.strip()
    assert [(cell["cell"], cell["state"]) for cell in lab.wait()] == [("基准", "done")]
    assert "a → b" in lab.job_logs()


@pytest.mark.parametrize("command", [["submit", "--local"], ["doctor"]])
def test_a_folder_whose_name_is_not_text_is_refused(tmp_path, command):
    lab = Lab(tmp_path / os.fsdecode(b"caf\xe9"))
    lab.folder.mkdir()
    assert "not valid text in this locale" in lab.write(env={"LAB": ""}).rcclab(*command, lab.sweep, expect=2).stderr
