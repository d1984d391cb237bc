"""The command and variables that a rank gets."""

import socket

import pytest

from rcclab.host import scratch
from rcclab.launch import Profile, Program, Site
from rcclab.protocol import Assignment
from rcclab.rank import network
from rcclab.rank.network import interface_address
from rcclab.rank.task import rank_task
from rcclab.runtimes import runtime_named
from rcclab.runtimes.base import Image
from rcclab_analysis.errors import CheckError

RUNTIMES = ("none", "docker", "podman", "apptainer", "pyxis")


def task_for(runtime, program, image_env=None, **keys):
    assignment = Assignment(nodes=2, program=program, runtime=runtime, site=Site(cache="/"), **keys)
    place = {"rank": 1, "coordinator": ("127.0.0.1", "29"), "owner": "o", "scratch": "/my $NNODES"}
    return rank_task(assignment, runtime_named(runtime), image=Image(env=image_env or {}), **place)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_only_marked_words_are_expanded_and_only_once(runtime):
    marked = ("--out=$RCCLAB_SCRATCH/${NODE_RANK}of$NNODES $$5 $HOME", "$MASTER_ADDR:$MASTER_PORT")
    env = {"PEER": marked[1], "TEXT": "$NODE_RANK"}
    task = task_for(runtime, Program(argv=("train", marked[0], "$RCCLAB_SCRATCH $$"), env=env, expanded=marked))
    folder = "/my $NNODES" if runtime == "none" else "/rcclab-scratch"
    assert task.argv == ("train", f"--out={folder}/1of2 $5 $HOME", "$RCCLAB_SCRATCH $$")
    assert (task.env["PEER"], task.env["TEXT"]) == ("127.0.0.1:29", "$NODE_RANK")


def test_the_probe_comes_first_on_the_python_path_that_there_is():
    program, probe = Program(argv=("train",)), "/rcclab-scratch/.rcclab/probe"
    assert task_for("docker", program, {"PYTHONPATH": "/image"}).env["PYTHONPATH"] == f"{probe}:/image"
    inside = task_for("apptainer", program)
    assert ("PYTHONPATH" in inside.env, inside.prepend) == (False, {"PYTHONPATH": probe})


def test_with_the_probe_off_only_a_profiled_run_has_it():
    profiled = Program(argv=("train",), profile=Profile(argv=("train",), skip=1, steps=2, hook=True))
    assert "PYTHONPATH" in task_for("docker", profiled, probe=False).env
    assert "PYTHONPATH" not in task_for("docker", Program(argv=("train",)), probe=False).env


def test_an_interface_gives_its_address_or_names_the_others():
    assert interface_address("lo") == "127.0.0.1"
    with pytest.raises(CheckError, match=r"nope0 has no IPv4 address.*\blo\b"):
        interface_address("nope0")


def test_two_runs_never_get_one_port_though_neither_has_bound_it(monkeypatch):
    first = network.coordinator_port({})
    monkeypatch.setattr(network.random, "sample", lambda ports, _: [first, *ports])
    assert network.coordinator_port({}) != first


def test_another_nodes_scratch_on_a_shared_file_system_is_never_taken_for_dead(tmp_path, monkeypatch):
    of_another_boot = "00000000-1-2-3"
    folders = {}
    for host in ("gpu-1-a", "gpu-2", "gpu-1"):
        monkeypatch.setattr(socket, "gethostname", lambda host=host: host)
        folders[host] = scratch.make_scratch(str(tmp_path), of_another_boot)
    assert scratch.dead_scratches(str(tmp_path)) == [folders["gpu-1"]]
