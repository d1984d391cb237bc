"""A node's own checks, on made-up hardware."""

import shutil

import pytest

from rcclab.launch import Container, Program, Site
from rcclab.preflight.findings import CheckResult, NodeReport, NodeRequest, merged
from rcclab.preflight.gpus import check_gpus
from rcclab.preflight.limits import check_limits
from rcclab.preflight.node import check_node
from rcclab.preflight.rdma import check_rdma, read_ports
from rcclab.protocol import Assignment


def site(**keys):
    return Site(cache="/", **keys)


def assignment(nodes=2, env=None, **keys):
    return Assignment(
        nodes=nodes, program=Program(argv=("true",), env=env or {}), **{"runtime": "none", "site": site()} | keys
    )


def gpus(hardware, vendor, count, granted=()):
    return [(one.level, one.text) for one in check_gpus(hardware.root, site(gpus=count, gpu_vendor=vendor), granted)]


def test_idle_amd_gpus_and_a_monitor_are_not_busy(hardware):
    hardware.amd(8).write("sys/class/kfd/kfd/proc/77/vram_5000", 0)
    assert gpus(hardware, "amd", 8) == [("ok", "the job has 8 AMD GPUs")]


def test_a_busy_amd_gpu_is_named_with_its_process_or_its_memory(hardware):
    hardware.amd(12).use_amd(9, 3 << 30)
    assert gpus(hardware, "amd", 8)[1][1].endswith("GPU 9: 3.0 GiB, held by no process that can be seen")
    hardware.use_amd(2, 1 << 30, pid=4242)
    assert gpus(hardware, "amd", 8)[1] == (
        "warning",
        "something else is using GPU 2, 9: 4.0 GiB, held by process 4242 (python3)",
    )


def test_another_jobs_gpus_are_neither_counted_nor_reported(hardware):
    hardware.amd(8).use_amd(0, 90 << 30, pid=1)
    assert gpus(hardware, "amd", 2, granted=("4", "5")) == [("ok", "the job has 2 AMD GPUs")]
    assert gpus(hardware, "amd", 8, granted=("4", "5"))[0][0] == "failed"


@pytest.mark.parametrize("present", [0, 7])
def test_too_few_gpus_fail(hardware, present):
    hardware.amd(present)
    assert gpus(hardware, "amd", 8) == [("failed", f"the job has {present} AMD GPUs, and the profile expects 8")]


def test_nvidia_gpus(hardware):
    hardware.nvidia("0, GPU-a, 4\n1, GPU-b, 40960\n2, GPU-c, [N/A]", "GPU-b, 99")
    assert gpus(hardware, "nvidia", 3) == [
        ("ok", "the job has 3 NVIDIA GPUs"),
        ("warning", "something else is using GPU 1: 40.0 GiB, held by process 99"),
    ]


def test_a_broken_nvidia_driver_fails_in_its_own_words(hardware):
    hardware.nvidia("Failed to initialize NVML: Driver/library version mismatch", "Driver/library version mismatch", 18)
    [(level, text)] = gpus(hardware, "nvidia", 8)
    assert level == "failed"
    assert "version mismatch" in text


def test_without_nvidia_smi_only_a_node_with_no_driver_fails(hardware, monkeypatch):
    monkeypatch.setenv("PATH", str(hardware.root))
    assert gpus(hardware, "nvidia", 8) == [("failed", "there is no NVIDIA driver")]
    hardware.write("proc/driver/nvidia/gpus/0000:18:00.0/information", "")
    assert gpus(hardware, "nvidia", 8) == [("warning", "the GPUs were not checked")]


@pytest.mark.parametrize(
    ("hca", "level", "text"),
    [
        ("mlx5_1", "ok", "2 active RDMA ports"),
        ("=mlx5_1:1", "ok", "1 active RDMA port"),
        ("^=mlx5_2,mlx5_10", "ok", "1 active RDMA port"),
        ("", "warning", "2 active RDMA ports, mlx5_2:1 is down"),
        ("=mlx5_1:1,mlx5_3:1", "warning", "1 active RDMA port, mlx5_3:1 is absent"),
        ("mlx5_2", "failed", "0 active RDMA ports, mlx5_2:1 is down"),
        ("bnxt_re0:1", "failed", "NCCL_IB_HCA selects none of its RDMA ports"),
        ("mlx5_1:2", "failed", "NCCL_IB_HCA selects none of its RDMA ports"),
    ],
)
def test_rdma_ports_against_the_ones_named(hardware, hca, level, text):
    hardware.rdma("mlx5_1", "mlx5_10").rdma("mlx5_2", state="1: DOWN")
    assert [(one.level, one.text) for one in check_rdma(read_ports(hardware.root), hca)] == [(level, text)]


@pytest.mark.parametrize(("nodes", "levels"), [(2, ["failed"]), (1, [])])
def test_rdma_is_needed_only_between_nodes(hardware, nodes, levels):
    request = NodeRequest(assignment=assignment(nodes, site=site(rdma=True)), exclusive=True)
    assert [one.level for one in check_node(request) if one.check == "RDMA"] == levels


@pytest.mark.parametrize(
    ("nodes", "seen", "levels"),
    [
        (4, {"nofile": 1048576, "memlock": -1}, ["ok", "ok"]),
        (4, {"nofile": 1024, "memlock": 8 << 20}, ["failed", "failed"]),
        (4, {"nofile": 131072, "memlock": 64 << 30}, ["warning", "warning"]),
        (1, {"nofile": 1024, "memlock": 8 << 20}, ["warning", "warning"]),
    ],
)
def test_a_low_limit_fails_only_where_it_matters(nodes, seen, levels):
    container = Container(ulimits={"nofile": 1048576, "memlock": -1})
    asked = assignment(nodes, site=site(gpus=8, rdma=True), container=container)
    assert [one.level for one in check_limits(seen, asked)] == levels


@pytest.mark.parametrize(
    ("granted", "env", "said"),
    [("", {}, "granted the job no GPUs"), ("1", {"ROCR_VISIBLE_DEVICES": "0"}, "overrides the GPUs"), ("1", {}, None)],
)
def test_a_shared_node_with_nothing_to_hold_the_workload_is_said(hardware, monkeypatch, granted, env, said):
    hardware.amd(2)
    monkeypatch.setenv("SLURM_STEP_GPUS", granted)
    request = NodeRequest(assignment=assignment(env=env, site=site(gpus=1, gpu_vendor="amd")), exclusive=False)
    warnings = [one.text for one in check_node(request) if one.level == "warning"]
    assert [said in text for text in warnings] == ([True] if said else [])


@pytest.mark.parametrize("runtime", ["docker", "podman", "apptainer", "pyxis"])
def test_an_absent_runtime_fails(runtime, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    assert not shutil.which(runtime)
    first = check_node(NodeRequest(assignment=assignment(runtime=runtime), exclusive=True))[0]
    assert (first.level, first.cause) == ("failed", "container-error")
    assert "not on this node's PATH" in first.text


def test_nodes_that_agree_share_a_line():
    good, bad, other = (
        CheckResult("GPUs", "ok", "8"),
        CheckResult("GPUs", "failed", "7"),
        CheckResult("RDMA", "ok", "up"),
    )
    reports = [NodeReport("n1", (good, other)), NodeReport("n2", (bad, other)), NodeReport("n3", (good, other))]
    assert [one.text for one in merged(reports)] == ["n1, n3: 8", "n2: 7", "n1, n2, n3: up"]
