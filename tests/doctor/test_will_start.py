"""A clean `doctor` means that the sweep will start: its files are visible, and memory and disk suffice."""

import shutil
from types import SimpleNamespace

import pytest

from rcclab.doctor import checks, memory, overlays
from rcclab.doctor.files import wanted_files
from rcclab.launch import ArmLaunch, Container, Launch, Mount, Program, Recipe, Site, SlurmOptions
from rcclab.overlay.cache import Cache
from rcclab.overlay.engine import StoredImage
from rcclab.preflight.trial import check_trial
from rcclab.scheduler import fit
from rcclab.scheduler.queue_records import SlurmNode
from rcclab.sweep import load
from rcclab_analysis.results.files import write_record, write_whole
from support.libraries import compile_library
from support.standin import Repository

NODE = SlurmNode(name="n", address="n", state="IDLE", cpus=128, memory=1 << 20)


def launch_in(folder, **keys):
    keys = {"arms": (), "cells": (), "runtime": "docker"} | keys
    return Launch(directory=str(folder), site=Site(cache=str(folder / "cache")), **keys)


@pytest.mark.parametrize(
    ("argv", "wanted"),
    [
        ("python3 train.py --steps 5", {"train.py": "failed"}),
        ("torchrun --nnodes=2 typo.py other.py", {"typo.py": "failed"}),
        ("trainer --config=absent.yaml model=conf/m.yml", {"absent.yaml": "failed", "conf/m.yml": "failed"}),
        ("trainer --data ./conf conf", {"./conf": "warning"}),
        ("bash -eu launch", {"launch": "failed"}),
        ("trainer train --config settings --vocabulary words.txt", {"settings": "failed", "words.txt": "warning"}),
        (["trainer", "my model.yml", "a remark on x.py"], {"my model.yml": "failed"}),
        ("python3 -m conf.main", {"conf.main": "failed"}),
        ("python3 $CODE/train.py -m large", {}),
        (["bash", "-lc", "./make.sh && python3 train.py"], {"train.py": "failed"}),
        (["bash", "-c", "cd /workspace && python3 train.py"], {}),
        ("trainer --out conf/m.yml --config-name m.yaml results.json $RCCLAB_SCRATCH/a.py gs://bucket/a.py", {}),
    ],
)
def test_which_words_name_files_that_must_be_there(tmp_path, argv, wanted):
    for name in ("train.py", "conf/m.yml", "train", "settings", "words.txt", "my model.yml"):
        write_whole(tmp_path / name, b"")
    program = Program(argv=tuple(argv.split() if isinstance(argv, str) else argv))
    assert {file.name: file.level for file in wanted_files(program, launch_in(tmp_path))} == wanted


def test_a_file_that_is_mounted_elsewhere_needs_only_the_workdir(tmp_path):
    write_whole(tmp_path / "train.py", b"")
    launch = launch_in(tmp_path, container=Container(mounts=(Mount(source=str(tmp_path), target="/code"),)))
    file = wanted_files(Program(argv=("python3", "train.py")), launch)[0]
    assert file.fix == "To fix it, set `workload.workdir` to /code."


def test_an_unmounted_script_fails_and_the_advice_mends_it(lab, cluster, base_image, tmp_path):
    write_whole(tmp_path / "code/train.py", b"")
    sweep = tmp_path / "code/sweep.yaml"
    sweep.write_text(
        f"image: {base_image}\narms: {{a: {{env: {{T: 1}}}}, b: {{env: {{T: 2}}}}}}\n"
        "workload: {command: [python3, train.py], steps: 9}\ncells: [{nodes: 1}]"
    )
    printed, code = lab.rcclab("doctor", sweep, expect=1).stdout, sweep.parent
    assert "a, b cannot see train.py" in printed
    assert f"add {code}:{code} to `container.mounts`, and set `workload.workdir` to {code}" in printed
    mended = (f"--set=container.mounts=['{code}:{code}']", f"--set=workload.workdir={code}")
    assert "warning" not in lab.rcclab("doctor", sweep, *mended).stdout


@pytest.mark.parametrize(
    ("command", "text", "fault"),
    [
        ("python3 t.py", "import os\nprint('a'\n", "cannot compile t.py"),
        ("python3 -u t.py", '"Train."\nimport os, absent.x\n', "cannot see the Python module absent, which t.py"),
        ("python3 t.py", "import sys\nsys.path.append('/x')\nimport absent\n", None),
        ("python3 t.py", "import own\nimport absent\n", None),
        ("python3 t.py", "from os import path\ntry:\n  import absent\nexcept ImportError:\n  exit(1)\n", None),
        ("python3 -m own.typo", "", "cannot see the Python module own.typo"),
        ("python3 -m own.main", "", None),
        ("./own/main.py", "", "it is not an executable file"),
        ("./t.py", "#!/opt/absent/python\n", "an interpreter that is missing"),
        ("./t.py", "#!/bin/sh\r\n", "an interpreter that is missing"),
        ("./t.py", "#!/usr/bin/env absent\n", "an interpreter that is missing"),
        ("./t.py", "#! /usr/bin/env -S sh -e\n", None),
        ("./t.py", "#!/bin/sh -e\n", None),
    ],
)
def test_a_program_that_is_there_and_cannot_start(lab, command, text, fault):
    for name in ("__init__.py", "main.py"):
        write_whole(lab.folder / "own" / name, b"raise SystemExit(1)")
    (lab.folder / "t.py").write_bytes(text.encode())
    (lab.folder / "t.py").chmod(0o755)
    faults = trial_faults(lab.write(workload={"command": command.split()}))
    assert [fault in one for one in faults] == [True] if fault else not faults


def trial_faults(lab):
    sweep = load(lab.sweep)
    trials = checks._trials(sweep.launch, sweep.plan.cells, overlays.check_arms(sweep.launch))
    return [one.text for trial in trials for one in check_trial(trial) if one.level == "failed"]


def test_a_library_that_the_node_cannot_load(lab):
    needed = compile_library(lab.folder / "gone/libneeded.so.1", soname="libneeded.so.1")
    library = compile_library(lab.folder / "new/librccl.so.1", needs=[needed])
    lab.write(
        arms={"A": {"library": str(compile_library(lab.folder / "old/librccl.so.1"))}, "B": {"library": str(library)}}
    )
    [fault] = trial_faults(lab)
    assert fault.startswith("B did not start")
    assert "libneeded.so.1" in fault


@pytest.mark.slow
def test_a_base_with_no_library_to_swap(lab):
    arms = {"A": {"library": "stock"}, "B": {"library": str(compile_library(lab.folder / "new/librccl.so.1"))}}
    assert not trial_faults(lab.write(docker=True, arms=arms))
    [fault] = trial_faults(lab.write(docker=True, arms=arms, cluster={"library_name": "libnccl.so"}))
    assert "holds no libnccl.so* to replace" in fault


def test_a_build_job_without_its_tools(lab, cluster, tmp_path):
    overlay = {"repo": str(Repository(tmp_path / "repo").path), "commit": "develop"}
    arms = {name: {"overlay": overlay | {"cmake": f"-DFAULT_INJECTION={name}"}} for name in ("ON", "OFF")}
    (tmp_path / "srun").symlink_to(shutil.which("srun"))
    lab.write(arms=arms, slurm={"setup": [f"PATH={tmp_path}"]}, nodes=1)
    assert "the build job needs git and cmake" in lab.rcclab("doctor", lab.sweep, expect=1).stdout


@pytest.mark.parametrize(
    ("exclusive", "directives", "defaults", "mebibytes", "level"),
    [
        (True, {}, {"CPU": 1000}, 1 << 20, "ok"),
        (False, {}, {}, 1 << 20, "ok"),
        (False, {}, {"CPU": 1000}, 1000, "failed"),
        (False, {"cpus-per-task": "32"}, {"CPU": 1000}, 32000, "warning"),
        (False, {"mem": "0"}, {"CPU": 1000}, 1 << 20, "ok"),
        (True, {"mem": "8G"}, {}, 8192, "failed"),
        (True, {"mem-per-cpu": "2G"}, {}, 256 << 10, "ok"),
    ],
)
def test_the_memory_of_a_cell_with_eight_gpus(exclusive, directives, defaults, mebibytes, level):
    options = SlurmOptions(exclusive=exclusive, directives=tuple(directives.items()))
    assert memory.granted(options, NODE, defaults) == mebibytes
    assert memory.check_cell("8B", mebibytes, NODE, 8).level == level


@pytest.mark.parametrize(("gibibytes", "level"), [(16, "failed"), (24, "warning"), (32, "ok")])
def test_the_memory_of_a_build(gibibytes, level):
    assert memory.check_build(gibibytes << 10, NODE, is_rccl=True).level == level


def test_too_little_memory_is_found_on_a_real_slurm(lab, cluster, tmp_path):
    cluster.run("scontrol", "update", "PartitionName=main", "DefMemPerCPU=100")
    overlay = {"repo": str(Repository(tmp_path / "repo").path), "commit": "develop"}
    arms = {"A": {"overlay": overlay}, "B": {"overlay": overlay | {"commit": "no-such"}}}
    lab.write(arms=arms, slurm={"exclusive": False}, build={"directives": {"mem": "1G"}}, nodes=1)
    printed = " ".join(lab.rcclab("doctor", lab.sweep, expect=1).stdout.split())
    assert "FAILED memory 1n gets 100 MiB of memory a node" in printed
    assert "FAILED memory the build job gets 1.0 GiB of memory" in printed
    assert "FAILED sources B:" in printed


def test_the_sites_default_memory_holds_where_the_partition_has_none(make_cluster):
    cluster = make_cluster(DefMemPerGPU=300)
    cluster.run("scontrol", "update", "PartitionName=urgent", "DefMemPerCPU=50")
    assert [one.default_memory for one in fit.ask_cluster().partitions] == [{"GPU": 300}, {"GPU": 300, "CPU": 50}]


@pytest.mark.parametrize(("free", "level"), [(40e9, "failed"), (60e9, "ok")])
def test_room_for_a_base_of_50_gigabytes(tmp_path, monkeypatch, free, level):
    write_record(Cache(tmp_path / "cache").base_tag("big"), StoredImage("sha256:" + "1" * 64, "", 50 * 10**9, ""))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    launch = launch_in(tmp_path, arms=(ArmLaunch(name="A", recipe=Recipe(base_image="big")),))
    assert [(one.check, one.level) for one in overlays.check_arms(launch).findings] == [("disk", level)]
