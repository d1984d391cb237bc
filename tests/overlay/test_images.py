"""Images, through the real engine."""

import json
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec.structs import replace

from rcclab.launch import Recipe
from rcclab.overlay import arms, elf, images
from rcclab.overlay.cache import Cache
from rcclab.overlay.engine import Engine
from rcclab_analysis.errors import CheckError
from support.libraries import ON, compile_library, dependency, docker, import_image, remove_built, section, small_system
from support.needs import need
from support.standin import Repository


@pytest.fixture
def own_base(small_base, tmp_path):
    """A base that the test may replace or remove."""
    tag = import_image(small_base.root, "ENV PATH=/bin")
    yield tag
    docker("rmi", tag, check=False, stderr=subprocess.DEVNULL)


@pytest.fixture
def cmake_base(tmp_path):
    """A base that can run cmake, with a vendor's bnxt_re provider."""
    need("cmake", "make", "gcc", "ldconfig")
    root = tmp_path / "root"
    small_system(root, "/usr/bin/cmake", "make", "gcc", "/sbin/ldconfig", "grep", "nproc", "uname")
    (root / "bin/python3").symlink_to("env")
    for modules in Path("/usr/share").glob("cmake-*/Modules"):
        (root / modules.relative_to("/usr")).mkdir(parents=True)
        for file in modules.glob("CMake*.*"):
            shutil.copy(file, root / file.relative_to("/usr"))
        shutil.copytree(modules / "Platform", root / modules.relative_to("/usr") / "Platform")
    for folder in ("usr/local/lib", f"usr/lib/{platform.machine()}-linux-gnu"):
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder / "libbnxt_re-rdmav34.so").touch()
    tag = import_image(root, "ENV PATH=/bin", f"LABEL test={tmp_path}")
    yield tag
    docker("rmi", tag)


def inside(image, script):
    return docker("run", "--rm", "--network=none", "--entrypoint=sh", image, "-c", script)


def test_a_prebuilt_library_is_swapped_into_an_image_without_python(small_base, build, overlay, tmp_path):
    needs = [dependency(tmp_path, "libamd_smi.so.26")]
    with pytest.raises(CheckError, match=r"devel/lib/librccl.so.1: libamd_smi.so.26"):
        build(Recipe(base_image=small_base.tag, library=str(compile_library(tmp_path / "bad.so", needs=needs))))

    library = compile_library(tmp_path / "new.so", strings=ON, runpath="$ORIGIN/../lib")
    built = build(Recipe(base_image=small_base.tag, library=str(library)))
    seen = json.loads(overlay("inspect", built.image, "--json").out)
    assert {found["path"]: found["search_path"] for found in seen["libraries"]} == dict(
        zip(
            small_base.copies,
            [
                {"kind": "RPATH", "value": "/opt/rocm/lib"},
                None,
                {"kind": "RUNPATH", "value": "$ORIGIN/../../_rocm_sdk_core/lib"},
            ],
            strict=True,
        )
    )
    assert sorted(found["sha256"] for found in seen["libraries"]) == list(built.sha256s)
    assert {found["build_id"] for found in seen["libraries"]} == {built.build_id} == {elf.read(library).build_id}
    assert seen["provenance"] == built.provenance
    assert built.provenance["base_image_id"] == Engine("docker").image(small_base.tag).id
    settings = "--format={{.Config.User}} {{.Config.Entrypoint}} {{.Config.Env}}"
    assert docker("inspect", settings, built.image) == docker("inspect", settings, small_base.tag)
    assert inside(built.image, "stat -c %a /tmp; realpath /opt/rocm/lib/librccl.so.1").split() == [
        "1777",
        "/opt/rocm/lib/librccl.so.1.0",
    ]


def test_the_bridge_and_kpack_kernels_reach_the_image(small_base, build, tmp_path):
    root = shutil.copytree(small_base.root, tmp_path / "root", symlinks=True)
    for copy in small_base.copies[:2]:
        (root / copy[1:]).unlink()
    needs = [dependency(tmp_path, "libamd_smi.so.27")]
    library = compile_library(tmp_path / "new/lib/new.so", needs=needs, code=section(".rocm_kpack_ref", b"?"))
    (tmp_path / "new/.kpack").mkdir()
    (tmp_path / "new/.kpack/rccl_gfx950.kpack").write_text("kernels")
    base = import_image(root, "ENV PATH=/bin")
    try:
        built = build(Recipe(base_image=base, library=str(library)))
    finally:
        docker("rmi", base)
    script = "cd /opt/venv/lib/site-packages; realpath */lib/libamd_smi.so.27; cat _rocm_sdk_libraries/.kpack/*"
    assert inside(built.image, script).split() == [
        "/opt/venv/lib/site-packages/_rocm_sdk_core/lib/libamd_smi.so.26",
        "kernels",
    ]
    assert built.provenance["bridges"].endswith("libamd_smi.so.27 -> libamd_smi.so.26")


def test_a_new_image_under_the_bases_tag_is_a_new_key(small_base, own_base, build, cache):
    recipe = Recipe(base_image=own_base)
    first = build(recipe)
    assert first.sha256s == tuple(sorted(elf.sha256(small_base.root / copy[1:]) for copy in small_base.copies))
    assert arms.find(arms.pin(recipe, Cache(cache), Engine("docker")), Cache(cache)) == first
    import_image(small_base.root, "ENV PATH=/bin", "ENV NEWER=1", tag=own_base)
    assert arms.find(arms.pin(recipe, Cache(cache), Engine("docker")), Cache(cache)) is None
    assert build(recipe).key != first.key


def test_a_cache_filled_elsewhere_serves_machines_that_have_neither_base_nor_engine(
    own_base, overlay, cache, tmp_path, monkeypatch
):
    compile_library(tmp_path / "new.so")
    sweep = tmp_path / "sweep.yaml"
    arms_text = "{A: {library: new.so}, B: {library: new.so, env: {X: 1}}}"
    sweep.write_text(
        f"image: {own_base}\narms: {arms_text}\nworkload: {{command: [x], steps: 5}}\ncells: [{{nodes: 1}}]"
    )
    assert overlay("fetch", sweep, "--cache", tmp_path / "laptop").code == 0
    docker("rmi", own_base)
    done = overlay("build", sweep, "--cache", tmp_path / "laptop")
    assert done.code == 0, done.err
    remove_built(tmp_path / "laptop")
    shutil.copytree(tmp_path / "laptop", cache, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "laptop")
    with monkeypatch.context() as login_node:
        login_node.setenv("PATH", "")
        found = arms.find(
            arms.pin(Recipe(base_image=own_base, library=str(tmp_path / "new.so")), Cache(cache), Engine("docker")),
            Cache(cache),
        )
    assert done.out == f"A\t{found.image}\nB\t{found.image}\n"

    loads = []
    real_run = Engine.run
    monkeypatch.setattr(Engine, "loads_thin_archives", lambda self: False)
    monkeypatch.setattr(
        Engine, "run", lambda self, *words, **pipes: loads.append(words[0]) or real_run(self, *words, **pipes)
    )
    with ThreadPoolExecutor(4) as ranks:
        assert set(ranks.map(images.ensure_loaded, [found] * 4, ["docker"] * 4)) == {found.image_id}
    assert loads.count("load") == 1

    with pytest.raises(CheckError, match="does not hold the image"):
        images.ensure_loaded(replace(found, image_id="sha256:" + "1" * 64), "docker")
    remove_built(cache)
    archive = Path(found.archive)
    archive.write_bytes(archive.read_bytes()[:10_000])
    with pytest.raises(CheckError, match="it is damaged"):
        images.ensure_loaded(found, "docker")
    archive.unlink()
    with pytest.raises(CheckError, match="cannot see"):
        images.ensure_loaded(found, "docker")


def test_arms_share_one_primus_and_the_swap_comes_after_it(small_base, build, tmp_path):
    primus = Repository(tmp_path / "primus", ".")
    (primus.path / "primus-cli").write_text("echo launched\n")
    compile_library(primus.path / "vendored/librccl.so.1")
    primus.commit("Add the launcher")
    stock = Recipe(base_image=small_base.tag, primus="develop", primus_repo=str(primus.path))
    swapped = build(replace(stock, library=str(compile_library(tmp_path / "new.so", strings=ON))))
    baseline = build(stock)
    layers = [
        json.loads(docker("inspect", "--format={{json .RootFS.Layers}}", each.image)) for each in (baseline, swapped)
    ]
    assert layers[1][:-1] == layers[0]
    assert "/workspace/Primus/vendored/librccl.so.1" in swapped.provenance["copies"]
    assert swapped.provenance["primus"] == primus.head
    assert inside(swapped.image, "sh /workspace/Primus/primus-cli; stat -L -c %u /proc/self").split() == [
        "launched",
        "1234",
    ]


@pytest.mark.slow
def test_rdma_core_must_leave_its_own_bnxt_re_provider_and_no_other(cmake_base, build, tmp_path):
    """A project that installs one empty file stands in for rdma-core, which needs apt and minutes."""
    rdma = Repository(tmp_path / "rdma-core", ".")
    project = "cmake_minimum_required(VERSION 3.16)\nproject(rdma NONE)\n"
    for version, provider in (("62.0", "libmlx5-rdmav59.so"), ("63.0", "libbnxt_re-rdmav59.so")):
        (rdma.path / provider).touch()
        install = f"install(FILES {provider} DESTINATION ${{CMAKE_INSTALL_LIBDIR}}/libibverbs)"
        (rdma.path / "CMakeLists.txt").write_text(project + install)
        rdma.git("tag", f"v{version}", rdma.commit(version))
    recipe = Recipe(base_image=cmake_base, rdma_core="63.0", rdma_core_repo=str(rdma.path))
    with pytest.raises(CheckError, match="installed no bnxt_re provider"):
        build(replace(recipe, rdma_core="62.0"))
    assert len(docker("images", "--all", "--quiet", f"--filter=label=test={tmp_path}").split()) == 1
    built = build(recipe)
    assert inside(built.image, "find /usr/lib /usr/local -name 'libbnxt*' -printf '%f '") == "libbnxt_re-rdmav59.so"


def test_loading_an_image_imports_little():
    code = "import sys, rcclab.overlay.images; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"elftools", "numpy", "rcclab_analysis.compression", "yaml"} & set(loaded)
