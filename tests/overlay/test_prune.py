import os
from pathlib import Path

import pytest

from rcclab.launch import Recipe
from rcclab.overlay import arms
from rcclab.overlay.builder import Builder
from rcclab.overlay.cache import Cache, entry_lock, filling
from rcclab.overlay.engine import Engine
from rcclab.overlay.prune import Item, surplus
from rcclab_analysis.results.files import write_record
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import Arm, Cell, Plan
from rcclab_analysis.results.records import CellRecord
from support.libraries import compile_library, docker, rcclab, remove_built


def entry(cache, digit, used):
    folder = Cache(cache).image(digit * 64)
    folder.mkdir(parents=True)
    (folder / "image.tar").write_bytes(bytes(1000))
    os.utime(folder, (used, used))
    return folder


def claimed(cache, path):
    folder = Folder(path)
    write_record(folder.plan, Plan(name="x", arms=(Arm(name="A"),), cells=(Cell(index=0, name="c", nodes=1),)))
    Cache(cache).claim(path)
    return folder


def test_a_shared_base_counts_once():
    items = [Item(name, 1, used, needed=False, base="rocm", base_size=50) for used, name in enumerate("abc")]
    assert surplus(items, 53) == []
    assert [item.name for item in surplus(items, 52)] == ["a"]


def test_the_least_recently_used_go_first_and_nothing_foreign(cache, overlay):
    newest, oldest, busy = entry(cache, "a", 300), entry(cache, "b", 200), entry(cache, "c", 100)
    (notes := cache / "images/notes").mkdir()
    with entry_lock(busy):
        assert f"would remove {oldest} (1 kB)" in overlay("prune", "--max-size", "2K", "--dry-run").out
        assert oldest.exists()
        assert "the cache holds 2 kB\n" in overlay("prune", "--max-size", "2K").out
        assert (oldest.exists(), newest.exists()) == (False, True)
        assert "the cache holds 1 kB, which is over the limit" in overlay("prune", "--max-size", "0").out
    assert (busy.exists(), notes.exists()) == (True, True)


@pytest.mark.parametrize("ending", ["arms/0.failed", "cancelled.json"])
def test_a_sweep_that_waits_for_its_build_keeps_everything(cache, overlay, tmp_path, ending):
    kept, folder = entry(cache, "a", 1), claimed(cache, tmp_path)
    assert f"kept for the unfinished sweep {tmp_path}" in overlay("prune", "--max-size", "0").out
    assert kept.exists()
    write_record(folder.path / ending, {})
    overlay("prune", "--max-size", "0")
    assert not kept.exists()


def test_a_size_needs_its_unit():
    done = rcclab("overlay", "prune", "--max-size", "500")
    assert (done.returncode, "not a size with a unit" in done.stderr) == (2, True)


def test_without_locks_the_first_entry_to_arrive_stays(tmp_path):
    with filling(tmp_path / "entry") as slow:
        (slow / "made-by").write_text("slow")
        with filling(tmp_path / "entry") as quick:
            (quick / "made-by").write_text("quick")
    assert [(file / "made-by").read_text() for file in tmp_path.iterdir()] == ["quick"]


def test_the_name_that_a_killed_build_left_goes_and_a_running_builds_stays(small_base, cache, overlay):
    engine, stale = Engine("docker"), f"localhost/rcclab-building:1000-{os.urandom(6).hex()}"
    docker("tag", small_base.tag, stale)
    with engine.tagged(small_base.tag) as running:
        overlay("prune", "--max-size", "1T")
        assert (bool(engine.image(stale)), bool(engine.image(running))) == (False, True)


@pytest.fixture
def image(small_base, tmp_path):
    caches = set()

    def make(name, cache):
        caches.add(cache)
        library = compile_library(tmp_path / f"{name}.so", strings=[name])
        return arms.build(
            Recipe(base_image=small_base.tag, library=str(library)),
            Builder(Cache(cache), Engine("docker"), tmp_path / "log"),
        )

    yield make
    remove_built(*caches)


def test_stores_lose_only_this_caches_images_that_nothing_needs(small_base, image, cache, overlay, tmp_path, cluster):
    running, waiting, foreign = image("running", cache), image("waiting", cache), image("foreign", tmp_path / "other")
    folder = claimed(cache, tmp_path / "results")
    write_record(folder.build(0), waiting)

    def present():
        return [bool(Engine("docker").image(each.image_id)) for each in (running, waiting, foreign)]

    container = docker("create", running.image_id, "true")
    try:
        assert overlay("prune", "--max-size", "0").code == 0
    finally:
        docker("rm", container)
    assert present() == [True, True, True]
    assert (Path(running.archive).exists(), Path(waiting.archive).exists()) == (False, True)

    done = overlay("prune", "--max-size", "0", "--nodes", "n[1-2]", "--dry-run")
    assert (done.code, done.out.count("would remove")) == (0, 3)
    assert f"n2: would remove {running.image}" in done.out

    write_record(folder.cell(0, "c").record, CellRecord(state="done"))
    assert overlay("prune", "--max-size", "0").code == 0
    assert present() == [False, False, True]
    assert Engine("docker").image(small_base.tag)
    assert image("running", cache).image != running.image
