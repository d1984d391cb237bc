"""An image's name keeps its meaning for a whole sweep, with the real Docker."""

import os

import pytest

from rcclab.launch import Program, Site
from rcclab.protocol import Assignment
from rcclab.runtimes import runtime_named
from rcclab.runtimes.image_files import image_file
from rcclab.runtimes.none import Host
from rcclab.runtimes.pins import prepare_pinned
from rcclab_analysis.results.files import write_record
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.records import Build
from support.libraries import docker, import_image


def prepared(runtime, name, results):
    assignment = Assignment(nodes=1, program=Program(argv=()), runtime="docker", image=name, site=Site(cache="/"))
    image, note = prepare_pinned(runtime, assignment, {}, Folder(results), may_pin=True)
    return image.id, note


@pytest.fixture
def tags(tmp_path):
    """Two tiny images, and a third name that begins as the first's."""
    (tmp_path / "root").mkdir()
    made = [import_image(tmp_path / "root", f"ENV VERSION={os.getpid()}-{version}") for version in (1, 2)]
    docker("tag", made[0], moving := f"localhost/rcclab-test-moving:{os.getpid()}")
    yield *made, moving
    docker("rmi", "--force", *made, moving)


def test_a_tag_that_moves_is_not_followed_until_its_image_is_gone(tags, tmp_path):
    old, new, moving = tags
    first = prepared(runtime_named("docker"), moving, tmp_path)
    docker("tag", new, moving)
    assert prepared(runtime_named("docker"), moving, tmp_path) == first
    docker("rmi", old)
    second, note = prepared(runtime_named("docker"), moving, tmp_path)
    assert (second != first[0], "is gone" in note) == (True, True)
    assert prepared(runtime_named("docker"), moving, tmp_path) == (second, None)


def test_a_stock_arm_runs_the_image_that_the_others_were_built_on(tags, tmp_path):
    _, new, moving = tags
    base = docker("image", "inspect", "--format={{.Id}}", moving)
    (tmp_path / "arms").mkdir()
    write_record(Folder(tmp_path).build(1), Build(key="k", provenance={"base_image": moving, "base_image_id": base}))
    docker("tag", new, moving)
    assert prepared(runtime_named("docker"), moving, tmp_path) == (base, None)


def test_a_link_to_an_image_file_is_followed_once(tmp_path):
    class Files(Host):
        def prepare(self, assignment, host_env):
            return image_file(assignment, "sif", None)

    ids = []
    for name in ("old", "new"):
        (tmp_path / name).write_text(name)
        (tmp_path / "latest.sif").unlink(missing_ok=True)
        (tmp_path / "latest.sif").symlink_to(name)
        ids.append(prepared(Files(), str(tmp_path / "latest.sif"), tmp_path))
    assert ids[0] == ids[1]
