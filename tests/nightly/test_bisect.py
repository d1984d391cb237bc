"""Bisection of real builds of the stand-in, timed for real."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from rcclab.cli import main
from rcclab_analysis.results.reading import read_folder
from support.cluster import wait_for
from support.lab import RCCLAB
from support.libraries import OFF, compile_library, docker, remove_built
from support.nights import SLOW_US, NightLab
from support.standin import Repository


@pytest.fixture
def lab(tmp_path):
    return NightLab(tmp_path)


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "repo")


@pytest.fixture
def stock_image(base_image, tmp_path, _own_cache):
    tag, context = f"rcclab-test-bisect:{os.urandom(4).hex()}", tmp_path / "base"
    compile_library(context / "opt/rocm/lib/librccl.so.1", strings=(*OFF, tag))
    (context / "Dockerfile").write_text(f"FROM {base_image}\nCOPY opt /opt\n")
    docker("build", "--quiet", "--tag", tag, context)
    yield tag
    remove_built(Path(os.environ["RCCLAB_CACHE"]))
    docker("rmi", tag)


def test_it_finds_a_planted_slowdown_past_a_broken_commit_and_a_kill(lab, repository):
    commits, source = [repository.head], repository.source / "standin.c"
    for number in range(1, 16):
        text = source.read_text().removesuffix("not C")
        source.write_text(text + "not C" * (number == 7))
        commits.append(repository.commit(f"Change {number}", send_delay_us=SLOW_US if number == 10 else None))
    lab.write_built(repository, commits[0], pairs={"min": 2, "max": 6})
    words = ["bisect", lab.sweep, "--good", commits[0], "--bad", "develop", "--local", "--out", lab.out]
    with subprocess.Popen([*RCCLAB, *words], stderr=subprocess.DEVNULL) as first:
        try:
            wait_for(lambda: list(lab.out.glob(f"*-{commits[11][:12]}/cells/*/003-*/run.json")), 240)
        finally:
            first.send_signal(signal.SIGKILL)
    confirmation = lab.out / f"{commits[0][:12]}-{commits[15][:12]}"
    before = {path: path.stat().st_mtime_ns for path in confirmation.rglob("*")}
    repository.commit("The branch moves on", send_delay_us=0)
    done = lab.rcclab(*words)
    assert done.stdout.startswith(f"First bad commit: {commits[10]} Change 10\n")
    assert f"{commits[7][:12]} does not build" in done.stderr
    assert {path: path.stat().st_mtime_ns for path in confirmation.rglob("*")} == before
    assert "another --out" in lab.rcclab(*words, "--set=env.X=1", expect=2).stderr


def test_it_works_with_images_on_slurm(lab, repository, cluster, stock_image):
    good = repository.head
    bad = repository.commit("Slow it", send_delay_us=SLOW_US)
    lab.write_built(
        repository,
        good,
        docker=True,
        image=stock_image,
        env={"LD_LIBRARY_PATH": "/opt/rocm/lib"},
        pairs={"min": 2, "max": 6},
    )
    done = lab.rcclab("bisect", lab.sweep, "--good", good, "--bad", bad, "--out", lab.out)
    assert done.stdout.startswith(f"First bad commit: {bad} Slow it\n")
    assert len({build.image_id for build in read_folder(lab.out / f"{good[:12]}-{bad[:12]}").builds.values()}) == 2


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--good=develop", "--bad=develop"], "Give two commits"),
        (["--good=develop", "--bad=develop~1"], "not an ancestor"),
        (["--good=develop~1", "--bad=develop", "--cell=9n"], "Choose from"),
    ],
)
def test_bad_input_is_refused(lab, repository, capsys, flags, said):
    repository.commit("Another")
    lab.write_built(repository, "develop~1")
    assert main(["bisect", str(lab.sweep), f"--out={lab.out}", *flags]) == 2
    assert said in capsys.readouterr().err
