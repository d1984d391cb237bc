"""What each runtime would start, where no GPU is needed to see it."""

import json
import re
import subprocess

import pytest

from rcclab.launch import Container, Mount
from rcclab.runtimes import runtime_named
from rcclab.runtimes.base import Image, Task
from rcclab.runtimes.podman import Podman
from rcclab_analysis.errors import CheckError
from support.cluster import wait_for
from support.libraries import docker

# As Slurm sets them where a control group hides the other GPUs.
GRANT = {"SLURM_STEP_GPUS": "4,5", "CUDA_VISIBLE_DEVICES": "0,1", "ROCR_VISIBLE_DEVICES": "0,1"}
RUNTIMES = {"rootless": Podman(rootless=True), "podman": Podman(rootless=False)}


def named(name):
    return RUNTIMES.get(name) or runtime_named(name)


def task(**keys):
    return Task(**{"owner": "o", "argv": ("true",), "scratch": "/tmp", "image": Image(reference="i")} | keys)


@pytest.mark.parametrize(
    ("name", "vendor", "env", "container", "words"),
    [
        ("docker", None, GRANT, {}, []),
        ("docker", "nvidia", {}, {}, ["--gpus=all"]),
        ("docker", "nvidia", GRANT, {}, ['--gpus="device=4,5"']),
        ("docker", "nvidia", GRANT, {"privileged": True}, ["--gpus=all", "--env=CUDA_VISIBLE_DEVICES=4,5"]),
        ("docker", "nvidia", {}, {"args": ("--gpus=2",)}, ["--gpus=2"]),
        ("docker", "amd", {}, {}, []),
        ("docker", "amd", GRANT, {}, ["--env=ROCR_VISIBLE_DEVICES=4,5"]),
        ("podman", "nvidia", GRANT, {}, ["--device=nvidia.com/gpu=4", "--device=nvidia.com/gpu=5"]),
        ("rootless", "nvidia", GRANT, {}, ["--device=nvidia.com/gpu=all", "--env=CUDA_VISIBLE_DEVICES=0,1"]),
        ("apptainer", "nvidia", GRANT, {}, ["--nv", "--set=CUDA_VISIBLE_DEVICES=0,1"]),
        ("apptainer", "amd", GRANT, {}, ["--set=ROCR_VISIBLE_DEVICES=0,1"]),
    ],
)
def test_gpus_are_spelt_for_the_runtime_and_held_to_the_grant(name, vendor, env, container, words):
    argv = named(name).invocation(task(gpu_vendor=vendor, container=Container(**container)), env).argv
    assert [word for word in argv if "gpu" in word or "VISIBLE" in word or word in ("--nv", "--rocm")] == words


def test_docker_reads_the_grant_as_two_devices(image):
    argv = named("docker").invocation(task(gpu_vendor="nvidia", image=Image(reference=image.tag)), GRANT).argv
    container = docker("create", *(word for word in argv[2:] if not word.startswith(("--name", "--label"))))
    try:
        [request] = json.loads(docker("inspect", container))[0]["HostConfig"]["DeviceRequests"]
    finally:
        docker("rm", container)
    assert request["DeviceIDs"] == ["4", "5"]


def test_podman_accepts_what_an_ordinary_user_would_ask(podman, image):
    container = Container(
        groups=("video", "render"), capabilities=("IPC_LOCK",), ulimits={"nofile": 9000, "memlock": -1}
    )
    limited = Image(reference=image.tag, hard_limits={"nofile": 4096, "memlock": 65536})
    argv = named("rootless").invocation(task(container=container, image=limited), {}).argv
    [made] = json.loads(podman("inspect", podman("create", *argv[2:])))
    limits = {one["Name"]: one["Hard"] for one in made["HostConfig"]["Ulimits"]}
    assert (limits["RLIMIT_NOFILE"], limits["RLIMIT_MEMLOCK"]) == (4096, 65536)
    assert made["Config"]["Annotations"]["run.oci.keep_original_groups"] == "1"
    assert named("rootless").remove_leftovers(lambda owner: owner == "o") == ["rcclab-rank-o"]
    assert not podman("ps", "--all", "--quiet")


@pytest.mark.parametrize("name", ["docker", "podman", "apptainer", "pyxis", "none"])
def test_a_secret_is_in_no_argv(name):
    invocation = named(name).invocation(task(secrets=("HF_TOKEN",)), {"HF_TOKEN": "s3cr3t"})
    assert "s3cr3t" not in " ".join(invocation.argv)
    assert invocation.env["HF_TOKEN"] == "s3cr3t"


@pytest.mark.parametrize(
    ("name", "said"), [("docker", 0), ("podman", 0), ("rootless", 1), ("apptainer", 1), ("pyxis", 1), ("none", 1)]
)
def test_rights_that_are_not_granted_are_said(name, said):
    assert ["container.privileged" in text for text in named(name).caveats(Container(privileged=True))] == [True] * said
    assert not named(name).caveats(Container(mounts=(Mount(source="/a", target="/a"),), ulimits={"nofile": 9}))


def test_runtime_none_says_which_mounts_it_cannot_make():
    [said] = named("none").caveats(Container(mounts=(Mount(source="/a", target="/b"),), args=("--x",)))
    assert "the mount at /b, container.args" in said


@pytest.mark.parametrize("path", ["/a,b", "/a$b", '/a"b'])
def test_pyxis_refuses_a_mount_that_it_would_misread(path):
    with pytest.raises(CheckError, match="cannot mount"):
        named("pyxis").caveats(Container(mounts=(Mount(source=path, target="/data"),)))


def test_pyxis_is_refused_where_it_cannot_work(cluster):
    with pytest.raises(CheckError, match="--local"):
        named("pyxis").check({"SLURM_JOB_ID": "1", "RCCLAB_LOCAL_RANK": "0"})
    with pytest.raises(CheckError, match="pyxis is not installed"):
        named("pyxis").check({"SLURM_JOB_ID": "1"})


def test_pyxis_leaves_hip_one_list_of_gpus():
    argv = named("pyxis").invocation(task(gpu_vendor="amd", argv=("env",)), {}).argv
    env = subprocess.run(argv[argv.index("/bin/sh") :], env=GRANT, capture_output=True, text=True).stdout.split()
    assert [entry for entry in env if "GPU" in entry or "VISIBLE" in entry] == ["ROCR_VISIBLE_DEVICES=0,1"]


def test_pyxis_cancels_only_its_own_step_on_its_own_node(cluster, monkeypatch):
    steps = [("n1", "o"), ("n1", "other"), ("n2", "o")]
    starts = [f"srun --overlap -N1 -n1 -w {node} -J rcclab-workload-{owner} sleep 99 &" for node, owner in steps]
    monkeypatch.setenv("SLURM_JOB_ID", cluster.sbatch(" ".join([*starts, "sleep 99"]), "--nodelist=n1,n2", "--nodes=2"))
    monkeypatch.setenv("SLURMD_NODENAME", "n1")

    def running():
        return sorted(re.findall(r"(n\d) rcclab-workload-(\w+)", cluster.run("squeue", "--steps", "--format=%N %j")))

    wait_for(lambda: running() == steps)
    named("pyxis").remove("o")
    wait_for(lambda: running() == steps[1:])


@pytest.mark.parametrize(
    ("granted", "option"), [("CUDA_VISIBLE_DEVICES", '--gpus="device=2,3"'), ("OTHER", "--gpus=all")]
)
def test_a_local_sweeps_containers_keep_to_the_gpus_of_its_shell(granted, option):
    assert (
        option in named("docker").invocation(task(gpu_vendor="nvidia"), {"RCCLAB_LOCAL_RANK": "0", granted: "2,3"}).argv
    )
