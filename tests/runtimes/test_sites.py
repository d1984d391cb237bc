"""What real sites have: web proxies, Slingshot, Singularity, no Docker, and containers that die slowly."""

import os

import pytest

from rcclab.preflight.rdma import check_rdma, read_ports
from rcclab.runtimes import docker, runtime_named
from rcclab.runtimes.base import Image, Task
from rcclab.runtimes.on_node import completed
from rcclab.sweep import load
from rcclab_analysis.errors import CheckError, InputError
from rcclab_analysis.results.files import write_whole
from rcclab_analysis.runs.diagnosing import diagnose
from rcclab_analysis.runs.reading import read_run
from support.libraries import compile_library

TASK = {"owner": "o", "argv": ("true",), "scratch": "/s", "variables": {"MASTER_ADDR": "192.0.2.7"}}


def program(folder, name, script):
    write_whole(folder / name, f"#!/bin/sh\n{script}\n".encode())
    (folder / name).chmod(0o755)


@pytest.mark.parametrize(
    ("host", "keys", "wanted"),
    [
        ({}, {}, {"no_grpc_proxy": "192.0.2.7"}),
        ({"https_proxy": "p", "NO_PROXY": "a"}, {}, {"no_grpc_proxy": "a,192.0.2.7", "no_proxy": "a,192.0.2.7"}),
        ({}, {"image": Image(env={"http_proxy": "p", "no_proxy": "*"})}, {"no_grpc_proxy": "*", "no_proxy": "*"}),
        ({"http_proxy": "p"}, {"env": {"no_proxy": "b"}}, {"no_grpc_proxy": "b,192.0.2.7", "no_proxy": "b"}),
    ],
)
def test_the_coordinator_is_kept_from_the_proxy(host, keys, wanted):
    assert completed(Task(**TASK, **keys), host)[0].env == wanted


def test_a_failed_handshake_with_a_proxy_is_named(tmp_path):
    (tmp_path / "a.log").write_text(
        "E0101 03:44:19.8 3556 http_connect_handshaker.cc:114] HTTP proxy handshake with ipv4:127.0.0.1:38675 failed: "
        "UNKNOWN: HTTP proxy returned response code 501\n"
        "F0101 03:44:29.8 3547 client.h:80] Terminating process because the JAX distributed service detected fatal "
        "errors. absl::Status: DEADLINE_EXCEEDED: Deadline Exceeded\n"
    )
    found = diagnose([tmp_path / "a.log"])
    assert (found.cause, "no_grpc_proxy" in found.advice) == ("unreachable", True)


@pytest.mark.parametrize("runtime", ["docker", "apptainer", "pyxis"])
def test_the_steps_slingshot_variables_reach_the_container(runtime):
    invocation = runtime_named(runtime).invocation(*completed(Task(**TASK), {"SLINGSHOT_VNIS": "4576,4530"}))
    assert any(word.endswith("=SLINGSHOT_VNIS=4576,4530") for word in invocation.argv)


def test_slingshot_cards_count_as_rdma(tmp_path):
    for number, link in enumerate("1110"):
        write_whole(tmp_path / f"sys/class/cxi/cxi{number}/device/properties/link", f"{link}\n".encode())
    [found] = check_rdma(read_ports(tmp_path), "mlx5")
    assert (found.level, found.text) == ("warning", "3 active RDMA ports, cxi3:1 is down")


@pytest.mark.parametrize(
    ("lines", "commit"),
    [
        (["NCCL version 2.30.4+cuda13.2", "NCCL git version HEAD 747384637"], "747384637"),
        (["NCCL version 2.29.2+cuda12.8", "NCCL git version master be4d833-dirty"], "be4d833"),
        (["NCCL version 2.32.3+cuda12.9", "NCCL git version unknown unknown"], None),
        (["RCCL version : 2.29.7-develop:005e1bb", "NCCL git version master 3619159"], "005e1bb"),
    ],
)
def test_nccl_gives_its_commit_on_a_line_of_its_own(tmp_path, lines, commit):
    (tmp_path / "a.log").write_text("".join(f"n1:1:1 [0] NCCL INFO {line}\n" for line in lines))
    facts = read_run([tmp_path / "a.log"]).ranks[0].facts
    assert facts.banner_commit == commit


def test_a_container_that_dies_slowly_is_waited_for(tmp_path, monkeypatch):
    said = "could not kill container: tried to kill container, but did not receive an exit event"
    program(tmp_path, "docker", f'echo >>{tmp_path}/calls; [ $(wc -l <{tmp_path}/calls) = 3 ] || ! echo "{said}" >&2')
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    runtime_named("docker").remove("o")
    assert (tmp_path / "calls").read_text() == "\n" * 3
    monkeypatch.setattr(docker, "_DYING_SECONDS", 0)
    with pytest.raises(CheckError, match="did not receive an exit event"):
        runtime_named("docker").remove("o")


def test_singularity_is_used_with_its_own_prefix(tmp_path):
    program(tmp_path, "singularity", "")
    host = {"PATH": str(tmp_path), "HF_TOKEN": "value"}
    invocation = runtime_named("apptainer").invocation(Task(**TASK, secrets=("HF_TOKEN",)), host)
    assert (invocation.argv[0], invocation.env["SINGULARITYENV_HF_TOKEN"]) == ("singularity", "value")


def test_a_build_on_an_image_file_is_refused_as_the_sweep_is_read(lab):
    lab.write(cluster="slingshot", image="/i.sif", arms={"A": {}, "B": {"overlay": {"commit": "v1", "repo": "/r"}}})
    with pytest.raises(InputError, match=r"nothing can be built on the file /i\.sif"):
        load(lab.sweep)
    with pytest.raises(InputError, match=r"docker cannot run the file /i\.sif"):
        load(lab.write(image="/i.sif").sweep)


@pytest.mark.slow
def test_two_libraries_are_compared_on_a_sif_with_no_docker(lab, sif, monkeypatch):
    program(lab.folder / "bin", "docker", f"touch {lab.folder}/docker-was-called; exit 1")
    monkeypatch.setenv("PATH", f"{lab.folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    arms = {}
    for name, seconds in (("A", 1), ("B", 3)):
        code = f'int setenv(); __attribute__((constructor)) void f(void) {{ setenv("T", "{seconds}", 1); }}'
        arms[name] = {"library": str(compile_library(lab.folder / name / "librccl.so.1", code=code))}
    script = 'for n in 0 1 2 3 4; do echo "completed step: $n, seconds: $T.000, loss: 2.5"; sleep 0.3; done'
    workload = {"command": ["sh", "-c", 'exec bash -c "$0"', script], "steps": 5}
    lab.write(nodes=1, runtime="apptainer", image=str(sif), arms=arms, workload=workload, pairs=1).submit("--local")
    assert [run.ranks[0].steps[-1].seconds for run in lab.runs()] == [1, 3]
    assert not (lab.folder / "docker-was-called").exists()
    assert not [check for run in lab.runs() for check in run.checks if check.outcome == "failed"]
