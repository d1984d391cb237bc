"""One contract for both ways of asking Slurm, held against a real cluster."""

import importlib.util
import signal

import pytest

from rcclab.scheduler import queue, queue_commands, queue_pyslurm
from rcclab.scheduler.hostlist import hostnames
from rcclab.scheduler.queue_records import Job, SlurmNode, SlurmUnavailableError
from rcclab_analysis.errors import InputError
from support.cluster import wait_for
from support.lab import Lab

MADE_UP_PYSLURM = """
class Made(dict):
    __getattr__ = dict.get
job = Made(id=8, array_id=7, state="RUNNING", allocated_nodes="a", time_limit=1, run_time=10)
node = Made(name="a", state="IDLE", partitions=[], configured_gres={"gpu:x": 2}, effective_cpus=4, real_memory=900)
Jobs, Nodes = Made(load=lambda: {8: job}), Made(load=lambda: {"a": node})
"""


@pytest.fixture(autouse=True, params=[queue_commands, queue_pyslurm], ids=["commands", "pyslurm"])
def _source(request, monkeypatch):
    if request.param is queue_pyslurm and not importlib.util.find_spec("pyslurm"):
        pytest.skip("pyslurm is not installed; it has to be compiled for this release of Slurm")
    monkeypatch.setattr(queue, "_sources", lambda: [request.param])


def when(job_id, state, ask=queue.jobs):
    return wait_for(lambda: (job := ask([job_id]).get(job_id)) and job.state == state and job)


def test_running_job(cluster):
    job_id = cluster.sbatch("sleep 900", "--nodes=2", "--time=1-02:03:00")
    job = when(job_id, "RUNNING")
    assert job == Job(id=job_id, state="RUNNING", nodes="n[1-2]", seconds_left=job.seconds_left)
    assert 93780 - 900 < job.seconds_left <= 93780
    assert job.active


def test_waiting_jobs(cluster):
    limited, endless = cluster.sbatch("true", "--hold", "--time=5"), cluster.sbatch("true", "--hold")
    found = queue.jobs([limited, endless])
    assert found[limited].reason == "JobHeldUser"
    assert [(job.state, job.nodes, job.seconds_left, job.exit_code, job.active) for job in found.values()] == [
        ("PENDING", "", 300, None, True),
        ("PENDING", "", None, None, True),
    ]


def test_ended_jobs(cluster):
    ids = [cluster.sbatch(script, "--time=5") for script in ("true", "exit 3", "kill -KILL $$")]
    ids.append(cluster.sbatch("true", "--hold"))
    cluster.run("scancel", ids[-1])
    cluster.wait_until_empty()
    assert [(job.state, job.exit_code, job.seconds_left, job.active) for job in queue.jobs(ids).values()] == [
        ("COMPLETED", 0, None, False),
        ("FAILED", 3, None, False),
        ("FAILED", 128 + signal.SIGKILL, None, False),
        ("CANCELLED", 0, None, False),
    ]


def test_array_elements(cluster):
    waiting = range(1, 120, 3)  # Too long a list for Slurm's default of 64 characters.
    indexes = ",".join(map(str, [0, 2, *waiting]))
    array = cluster.sbatch("echo $SLURM_JOB_ID > number; sleep 900", f"--array={indexes}%1")
    number = wait_for(lambda: (file := cluster.folder / "number").exists() and file.read_text().strip())
    found = queue.jobs([number, *(f"{array}_{index}" for index in range(125))])
    assert found.pop(number).id == f"{array}_0"
    assert found.pop(f"{array}_0").state == "RUNNING"
    assert {key: (job.id, job.state) for key, job in found.items()} == {
        f"{array}_{index}": (f"{array}_{index}", "PENDING") for index in [2, *waiting]
    }
    cluster.run("scancel", array)
    when(f"{array}_0", "CANCELLED")
    assert queue.jobs([f"{array}_118"])[f"{array}_118"].state == "CANCELLED"


def test_preempted_job_is_still_active(cluster):
    job_id = cluster.sbatch("sleep 900", "--requeue")
    when(job_id, "RUNNING")
    cluster.preempt(seconds=900)
    job = when(job_id, "PENDING")
    assert (job.restarts, job.active) == (1, True)


def test_unknown_jobs_are_left_out(cluster):
    job_id = cluster.sbatch("true", "--hold")
    assert queue.jobs(["999"]) == queue.jobs(["999_1", "998"]) == queue.jobs([f"{job_id}_0"]) == {}
    assert list(queue.jobs(["999", job_id])) == [job_id]


def test_preferences_and_hidden_partitions_change_nothing(cluster, monkeypatch):
    cluster.run("scontrol", "create", "PartitionName=secret", "Nodes=n1", "Hidden=YES")
    ids = [cluster.sbatch("true", "--hold", "--partition=secret", "--time=5"), "999"]
    before = queue.jobs(ids), queue.nodes()
    assert list(before[0]) == ids[:1]
    assert "secret" in before[1][0].partitions
    preferences = {"SQUEUE_PARTITION": "main", "SQUEUE_STATES": "R", "SQUEUE_USERS": "nobody", "SQUEUE_FORMAT": "%i"}
    for name, value in (preferences | {"SLURM_TIME_FORMAT": "relative"}).items():
        monkeypatch.setenv(name, value)
    assert (queue.jobs(ids), queue.nodes()) == before


def test_nodes(cluster):
    cluster.run("scontrol", "update", "NodeName=n3", "State=DRAIN", "Reason=was State=IDLE Gres=gpu:9")
    assert [node.name for node in queue.nodes()] == ["n1", "n2", "n3", "n4"]
    idle, _, drained, _ = queue.nodes()
    assert drained.address.startswith("127.")
    shared = {"address": drained.address, "partitions": ("main", "urgent"), "gpus": 2}
    shared |= {"cpus": 4, "memory": 4000}
    assert drained == SlurmNode(name="n3", state="IDLE+DRAIN", **shared)
    assert idle == SlurmNode(name="n1", state="IDLE", **shared)


def test_silent_controller_never_looks_like_a_gone_job(make_cluster):
    cluster = make_cluster(MessageTimeout=5)
    job_id = cluster.sbatch("true", "--hold")
    cluster.stop_controller()
    for ask in (lambda: queue.jobs([job_id]), lambda: queue.jobs([job_id, "999"]), queue.nodes, queue_commands.config):
        with pytest.raises(SlurmUnavailableError, match="scontrol ping"):
            ask()
    cluster.start_controller()
    assert queue.jobs([job_id])[job_id].active


class TestCommandsOnly:
    @pytest.fixture(autouse=True)
    def _source(self):
        queue._sources.cache_clear()
        yield
        queue._sources.cache_clear()

    def test_broken_pyslurm_is_tried_once(self, cluster, monkeypatch, tmp_path):
        tries = tmp_path / "tries"
        (tmp_path / "pyslurm.py").write_text(f"open({str(tries)!r}, 'a').write('x')\nraise ImportError('libslurm.so')")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        job_id = cluster.sbatch("true", "--hold")
        assert queue.jobs([job_id])[job_id].state == "PENDING"
        assert len(queue.nodes()) == 4
        assert tries.read_text() == "x"

    def test_pyslurms_answers_come_back_from_its_child(self, monkeypatch, tmp_path):
        (tmp_path / "pyslurm.py").write_text(MADE_UP_PYSLURM)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        job = Job(id="7_0", state="RUNNING", nodes="a", seconds_left=50, exit_code=0)
        assert (queue_pyslurm.jobs(["7"]), queue_pyslurm.jobs(["9"])) == ([("8", job)], [])
        assert queue_pyslurm.nodes() == [SlurmNode(name="a", address="a", state="IDLE", gpus=2, cpus=4, memory=900)]

    def test_hostnames_and_config(self, make_cluster, monkeypatch):
        make_cluster(MaxArraySize=7)
        monkeypatch.setenv("SLURM_JOB_NODELIST", "other")
        assert hostnames("n[1-2,4],gpu[09-10]") == ["n1", "n2", "n4", "gpu09", "gpu10"]
        assert hostnames("") == []
        with pytest.raises(InputError, match="not a Slurm node list"):
            hostnames("n[3-1]")
        assert queue_commands.config()["MaxArraySize"] == "7"

    def test_no_accounting(self, cluster):
        assert queue.accounted([cluster.sbatch("true")]) == {}

    def test_accounting(self, make_cluster, monkeypatch):
        cluster = make_cluster(accounting=True, MessageTimeout=5)
        monkeypatch.setenv("SACCT_FORMAT", "user")
        failed, requeued = cluster.sbatch("exit 3"), cluster.sbatch("sleep 900")
        array = cluster.sbatch("true", "--hold", "--array=0-6:2%1")
        when(requeued, "RUNNING")
        cluster.run("scontrol", "requeuehold", requeued)
        when(requeued, "PENDING")
        cluster.run("scancel", requeued, array)
        assert when(failed, "FAILED", queue.accounted) == Job(id=failed, state="FAILED", exit_code=3)
        when(requeued, "CANCELLED", queue.accounted)
        when(f"{array}_4", "CANCELLED", queue.accounted)
        assert queue.accounted([f"{array}_3", "999"]) == {}
        cluster.stop_accounting()
        with pytest.raises(SlurmUnavailableError):
            queue.accounted([failed])

    def test_no_slurm(self, monkeypatch, tmp_path):
        monkeypatch.setenv("PATH", str(tmp_path))
        assert queue.jobs([]) == {}
        for ask in (queue.jobs, queue.accounted):
            with pytest.raises(SlurmUnavailableError, match="login node"):
                ask(["12"])

    def test_hung_command(self, monkeypatch):
        monkeypatch.setattr(queue_commands, "TIMEOUT_SECONDS", 0.1)
        with pytest.raises(SlurmUnavailableError, match=r"within 0\.1 s"):
            queue_commands.output_of(["sleep", "100"])

    @pytest.mark.parametrize("job_id", ["", "0", "local-12", "12_[1-2]", "--all"])
    def test_bad_id(self, job_id):
        with pytest.raises(InputError, match="not the id"):
            queue.jobs([job_id])

    @pytest.mark.parametrize(
        ("gres", "gpus"),
        [
            ("(null)", 0),
            ("gpu", 1),
            ("gpu:8(S:0-1)", 8),
            ("gpu:mi300x:8(S:0,1),shard:mi300x:64", 8),
            ("nic:8,gpu:a100:2,gpu:1g.5gb:7", 9),
            ("gpu:2080:4,gpumem:16", 4),
        ],
    )
    def test_gpu_counts(self, gres, gpus):
        assert queue_commands.read_nodes(f"NodeName=a Gres={gres} State=IDLE\n")[0].gpus == gpus

    def test_other_releases_and_wrappers(self):
        text = "CLUSTER: gpu\n7|7|FAILED|a|0|INVALID|3:0|x | y\n"
        job = Job(id="7", state="FAILED", nodes="a", seconds_left=0, exit_code=3, reason="x | y")
        assert queue_commands.read_queue(text) == [("7", job)]
        with pytest.raises(SlurmUnavailableError, match="wrapper"):
            queue_commands.read_queue("   7   main  train  R  0:01\n")


@pytest.mark.slow
def test_a_step_on_a_shared_node_gets_its_gpus_share_of_the_cpus(cluster, tmp_path):
    workload = {
        "command": ["sh", "-c", "grep -z ^SLURM_CPUS_ON_NODE= /proc/$PPID/environ; echo PASSED"],
        "success": "PASSED",
    }
    lab = Lab(tmp_path).write(nodes=1, pairs=1, workload=workload, slurm={"exclusive": False, "gpus_per_node": 1})
    lab.submit("--wait")
    assert "SLURM_CPUS_ON_NODE=2" in lab.files(lab.runs()[0]).log(0).read_text()  # A node has 4 CPUs and 2 GPUs.
