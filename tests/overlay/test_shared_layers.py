"""The cache holds a base once and a small layer for each arm, and the build's tables go with its library."""

import hashlib
import io
import json
import os
import shutil
import tarfile
from functools import partial
from pathlib import Path, PurePosixPath
from types import SimpleNamespace

import pytest

from rcclab.launch import Recipe
from rcclab.overlay import archives, arms, elf, images, prune, tables
from rcclab.overlay.builder import Builder
from rcclab.overlay.cache import ARCHIVE, LAYERING, Cache
from rcclab.overlay.engine import Engine
from rcclab.overlay.libraries import copy_library
from rcclab_analysis.errors import CheckError
from rcclab_analysis.results.files import write_record, write_whole
from support.libraries import OFF, ON, compile_library, docker, import_image, remove_built, snapshot
from support.needs import need

MEGABYTE = 1 << 20
TUNER = "share/rccl/tuner"


@pytest.fixture
def tuned_base(small_base, tmp_path):
    """A base of its own, with a stock table."""
    root = shutil.copytree(small_base.root, tmp_path / "root", symlinks=True)
    write_whole(root / "opt/rocm" / TUNER / "rccl_tuner_gfx950.csv", b"stock")
    tag = import_image(root, "ENV PATH=/bin")
    yield tag
    docker("rmi", tag, check=False)


def packed(layers):
    digests = [f"sha256:{hashlib.sha256(content).hexdigest()}" for content in layers.values()]
    members = layers | {
        "config.json": json.dumps({"rootfs": {"diff_ids": digests}}).encode(),
        "manifest.json": json.dumps([{"Config": "config.json", "Layers": list(layers)}]).encode(),
    }
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return stream.getvalue()


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def test_members_are_shared_by_content_through_two_generations(tmp_path):
    base, stack = os.urandom(3 * MEGABYTE), os.urandom(MEGABYTE)
    lookalike = base[:-MEGABYTE] + b"?" * MEGABYTE  # The same size and start.
    write_whole(tmp_path / "bases/b" / ARCHIVE, packed({"one": base}))
    parent = "bases/b"
    for entry, members, shared in (
        ("images/stock", {"two": base, "stack": stack}, {"two": "one"}),
        ("images/arm", {"three": base, "stack": stack, "own": lookalike}, {"three": "two", "stack": "stack"}),
    ):
        thin, whole = io.BytesIO(), io.BytesIO()
        save = partial(io.BytesIO, packed(members))
        assert archives.write_difference(save, tmp_path / parent / ARCHIVE, thin) == shared
        write_whole(tmp_path / entry / ARCHIVE, thin.getvalue())
        write_record(tmp_path / entry / LAYERING, archives.Layering(parent=parent, parent_id="", shared=shared))
        archives.write_whole(tmp_path / entry / ARCHIVE, whole)
        with tarfile.open(fileobj=io.BytesIO(whole.getvalue())) as archive:
            assert {info.name: archive.extractfile(info).read() for info in archive if "." not in info.name} == members
        parent = entry


def test_two_arms_take_little_more_than_their_base_and_load_in_any_store(tuned_base, build, cache, tmp_path):
    libraries = [compile_library(tmp_path / f"{n}.so", strings=strings) for n, strings in enumerate((ON, OFF))]
    on, off = (build(Recipe(base_image=tuned_base, library=str(library))) for library in libraries)
    assert size_of(cache) < 1.1 * Engine("docker").image(tuned_base).size

    remove_built(cache)
    docker("rmi", tuned_base)
    [base_archive] = cache.glob(f"bases/*/{ARCHIVE}")
    assert images.ensure_loaded(on, "docker") == on.image_id
    base_archive.write_bytes(b"")  # The store has its layers now, so the second arm does not read it.
    assert images.ensure_loaded(off, "docker") == off.image_id
    remove_built(cache)
    base_archive.unlink()
    with pytest.raises(CheckError, match=f"cannot see {base_archive}"):
        images.ensure_loaded(on, "docker")


def test_a_whole_archive_of_the_release_is_found_and_loads(small_base, build, cache, tmp_path):
    recipe = Recipe(base_image=small_base.tag, library=str(compile_library(tmp_path / "new.so")))
    built = build(recipe)
    docker("save", "--output", built.archive, built.image)
    Path(built.archive).with_name(LAYERING).unlink()
    shutil.rmtree(cache / "bases")
    remove_built(cache)
    assert arms.find(recipe, Cache(cache)) == built
    assert images.ensure_loaded(built, "docker") == built.image_id
    assert images.parent_and_mounts(built) == (built, ())


def test_podman_builds_and_loads_a_thin_archive(small_base, cache, tmp_path):
    need("podman")
    podman = Engine("podman")
    docker("save", "--output", tmp_path / "base.tar", small_base.tag)
    podman.run("load", "--input", tmp_path / "base.tar")
    recipe = Recipe(base_image=small_base.tag, library=str(compile_library(tmp_path / "new.so")))
    try:
        built = arms.build(recipe, Builder(Cache(cache), podman, tmp_path / "build.log"))
        podman.run("rmi", built.image)
        assert images.ensure_loaded(built, "podman") == built.image_id
        podman.run("rmi", built.image)
    finally:
        podman.attempt("rmi", small_base.tag)
    assert Path(built.archive).stat().st_size < MEGABYTE


def test_the_builds_tables_replace_the_images_in_a_layer_and_in_mounts(small_base, tuned_base, build, tmp_path):
    library = compile_library(tmp_path / "new/lib/librccl.so.1")
    write_whole(tmp_path / "new" / TUNER / "rccl_tuner.csv", b"new")
    copy = copy_library(library, tmp_path / "kept")
    built = build(Recipe(base_image=tuned_base, library=copy.library))
    folders = sorted(str(PurePosixPath(path).parents[1] / TUNER) for path in small_base.copies)
    script = "find /opt -name '*.csv' -print -exec cat {} ';' -printf ' '"
    listed = docker("run", "--rm", "--network=none", built.image, "sh", "-c", script).split()
    assert sorted(listed) == [*(f"{folder}/rccl_tuner.csv" for folder in folders), "new", "new", "new"]

    parent, mounts = images.parent_and_mounts(built)
    assert parent.image_id == built.provenance["base_image_id"]
    sources = {mount.target: Path(mount.source) for mount in mounts}
    assert sorted(sources) == sorted([*small_base.copies, *folders])
    assert {file.name: file.read_text() for file in sources[folders[0]].iterdir()} == {"rccl_tuner.csv": "new"}
    assert {elf.sha256(sources[path]) for path in small_base.copies} == set(built.sha256s)

    write_whole(tmp_path / "new" / TUNER / "rccl_tuner.csv", b"retuned")
    assert copy_library(library, tmp_path / "kept").key != copy.key


@pytest.mark.parametrize("whole_install", [True, False])
def test_old_tables_go_only_if_the_build_is_known_to_have_none(tmp_path, whole_install):
    library = compile_library(tmp_path / "lib/new.so", strings=(*OFF, "%s/rccl_tuner.csv"))
    old = [PurePosixPath("/venv/lib/tuner/rccl_tuner.csv"), PurePosixPath(f"/opt/rocm/{TUNER}/rccl_tuner_gfx942.csv")]
    others = [PurePosixPath("/home/me/rccl_tuner.csv"), PurePosixPath("/venv/lib/pom.xml")]
    changes = tables.changes(library, [PurePosixPath("/venv/lib")], old + others, whole_install=whole_install)
    assert (changes.removed, len(changes.notes)) == ((old, 0) if whole_install else ([], 1))
    assert tables.matter_to(library)
    assert not tables.matter_to(compile_library(tmp_path / "lib/older.so"))


def test_a_swap_in_a_folder_takes_msccl_algorithms_too(overlay, tmp_path):
    for side in ("root", "new"):
        library = compile_library(tmp_path / side / "lib/librccl.so.1", strings=(*OFF, side))
        write_whole(tmp_path / side / f"share/rccl/msccl-algorithms/{side}.xml", b"<algo/>")
    before = snapshot(tmp_path / "new")
    assert overlay("swap", "--library", library, "--root", tmp_path).code == 0
    assert [file.name for file in (tmp_path / "root/share/rccl/msccl-algorithms").iterdir()] == ["new.xml"]
    assert snapshot(tmp_path / "new") == before


def test_prune_drops_a_base_only_after_the_arms_that_share_it(cache):
    base, arm = cache / "bases" / ("b" * 64), cache / "images" / ("a" * 64)
    write_whole(base / ARCHIVE, bytes(9000))
    write_whole(arm / ARCHIVE, bytes(2000))
    write_record(arm / LAYERING, archives.Layering(parent=f"bases/{base.name}", parent_id="", shared={}))
    os.utime(base, (1, 1))
    list(prune.prune_cache(Cache(cache), 10_000, dry_run=False))
    assert (base.exists(), arm.exists()) == (True, False)


def test_a_cache_without_room_is_refused_before_anything_is_saved(small_base, build, cache, monkeypatch):
    real = shutil.disk_usage
    monkeypatch.setattr(shutil, "disk_usage", lambda p: SimpleNamespace(free=1000) if p == cache else real(p))
    with pytest.raises(CheckError, match=r"storing the images needs \S+ MB of disk .* which has 1 kB"):
        build(Recipe(base_image=small_base.tag))
    assert not list(cache.glob(f"*/*/{ARCHIVE}"))
