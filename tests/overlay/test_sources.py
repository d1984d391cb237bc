"""Pinning, offline work, and builds on the host, against real git repositories."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec.structs import replace

from rcclab.launch import Recipe
from rcclab.overlay import arms, elf, sources
from rcclab.overlay.cache import Cache
from rcclab.overlay.fetching import fetch
from rcclab.overlay.libraries import copy_library
from rcclab_analysis.errors import CheckError, InputError
from support.libraries import compile_library, section
from support.needs import need
from support.standin import Repository


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "rocm systems")


@pytest.fixture
def recipe(repository):
    return Recipe(repo=str(repository.path), commit="develop", cmake=("-DFAULT_INJECTION=OFF",))


@pytest.fixture
def build(build):
    need("cmake", "make", "cc")
    return build


def edit(repository, name, change):
    file = repository.source / name
    file.write_text(change(file.read_text()))
    repository.commit(f"Change {name}")


def test_a_branch_is_pinned_to_where_it_stands_now(repository, recipe, cache):
    first = repository.head
    repository.git("-c", "user.name=T", "-c", "user.email=t@example.org", "tag", "-m", "one", "v1")
    assert arms.pin_refs(recipe, Cache(cache)).commit == first
    second = repository.commit("Move on")
    for ref, commit in {"develop": second, "HEAD": second, "v1": first, first[:10]: first}.items():
        assert arms.pin_refs(replace(recipe, commit=ref), Cache(cache)).commit == commit


def test_offline_the_cache_answers_and_says_so(repository, recipe, cache, caplog, build, builder):
    head = repository.head
    fetch(recipe, builder)
    shutil.rmtree(repository.path)
    assert build(recipe).commit == head
    assert "develop is taken as the cache last saw it" in caplog.text
    with pytest.raises(InputError, match=r"(?s)not in the cache.*overlay fetch"):
        arms.pin_refs(replace(recipe, commit="other"), Cache(cache))


def test_a_branch_that_is_gone_says_so_though_the_cache_has_it(repository, cache):
    repository.git("branch", "release")
    sources.resolve(str(repository.path), "release", Cache(cache))
    repository.git("branch", "-D", "release")
    with pytest.raises(InputError, match=r"no branch, tag or commit release.*it is gone"):
        sources.resolve(str(repository.path), "release", Cache(cache))


def test_a_commit_on_no_branch_is_fetched(repository, cache):
    repository.git("checkout", "--detach")
    loose = repository.commit("A pull request")
    repository.git("update-ref", "refs/pull/7/head", loose)
    repository.git("checkout", "develop")
    assert sources.resolve(str(repository.path), "refs/pull/7/head", Cache(cache / "one")) == loose
    assert (
        sources.checkout(str(repository.path), loose, Cache(cache / "two")) / ".git/HEAD"
    ).read_text().strip() == loose


def test_only_the_librarys_submodules_are_fetched(repository, recipe, builder, tmp_path):
    Repository(tmp_path / "part", ".")
    for place in ("projects/rccl/ext", "projects/other/ext"):
        repository.git("-c", "protocol.file.allow=always", "submodule", "add", "../part", place)
    repository.commit("Add submodules")
    [checkout] = fetch(recipe, builder).paths
    assert (checkout / "projects/rccl/ext/standin.c").is_file()
    assert not (checkout / "projects/other/ext/standin.c").exists()


def test_a_dry_run_finds_an_earlier_checkout_without_the_network(repository, cache):
    assert sources.cached_checkout(str(repository.path), "develop", Cache(cache)) is None
    made = sources.checkout(str(repository.path), "develop", Cache(cache))
    shutil.rmtree(repository.path)
    assert sources.cached_checkout(str(repository.path), "develop", Cache(cache)) == made


def test_commits_between(repository, cache):
    good, *later = [repository.head, repository.commit("One"), repository.commit("Two")]
    assert sources.commits_between(str(repository.path), good, "develop", Cache(cache)) == [good, *later]
    with pytest.raises(InputError, match="not an ancestor"):
        sources.commits_between(str(repository.path), "develop", good, Cache(cache))


def test_primus_without_its_launcher_is_refused(repository, builder):
    recipe = Recipe(base_image="unused", primus="develop", primus_repo=str(repository.path))
    with pytest.raises(InputError, match="has no primus-cli"):
        fetch(recipe, builder)


def test_on_and_off_are_two_builds_and_each_is_made_once(repository, recipe, cache, build, tmp_path):
    pinned = arms.pin_refs(recipe, Cache(cache))
    assert arms.find(pinned, Cache(cache)) is None
    with ThreadPoolExecutor() as pool:
        off, same = pool.map(build, [recipe, recipe])
    on = build(replace(recipe, cmake=("-D", "FAULT_INJECTION:BOOL=yes")))
    assert (tmp_path / "build.log").read_text().count("rcclab: compiling") == 2
    assert off == same == arms.find(pinned, Cache(cache))
    assert (off.fault_injection, on.fault_injection) == (False, True)
    assert off.sha256s == (elf.sha256(Path(off.library)),) != on.sha256s
    assert f"HEAD:{repository.head[:7]}\0".encode() in Path(off.library).read_bytes()
    for change in ({"gpu_targets": ("gfx942",)}, {"commit": repository.commit("Move on")}, {"cmake": ()}):
        assert arms.find(replace(pinned, **change), Cache(cache)) is None


def test_an_install_script_from_before_cmake_options_is_bypassed(repository, recipe, build):
    edit(repository, "install.sh", lambda _: "exit 1\n")
    assert build(recipe).fault_injection is False


def kernels_for_gfx942():
    name = b"hipv4-amdgcn-amd-amdhsa--gfx942"
    return section(".hip_fatbin", b"__CLANG_OFFLOAD_BUNDLE__\1" + bytes(23) + len(name).to_bytes(8, "little") + name)


@pytest.mark.parametrize(
    ("name", "addition", "settings", "complaint"),
    [
        ("standin.c", "#error no such thing", {}, r"(?s)exit code.*no such thing"),
        ("standin.c", "", {"cmake": ("-DFAULT_INJECTON=OFF",)}, "cmake never used FAULT_INJECTON"),
        ("CMakeLists.txt", "add_definitions(-DENABLE_FAULT_INJECTION)", {}, "has the fault-injection marker"),
        ("standin.c", "void gdakiInit(void); void go(void) { gdakiInit(); }", {}, "uses gdakiInit"),
        ("standin.c", "_Atomic __int128 wide; long go(void) { return wide; }", {}, "uses __atomic_load_16"),
        ("standin.c", kernels_for_gfx942(), {"gpu_targets": ("gfx950",)}, "none for gfx950"),
        ("standin.c", "", {"library_name": "libnccl.so"}, "installed no lib/libnccl.so"),
    ],
    ids=["compiler", "misspelt", "ignored", "gdaki", "atomics", "target", "name"],
)
def test_a_bad_build_fails_and_is_not_kept(repository, recipe, cache, build, name, addition, settings, complaint):
    edit(repository, name, lambda text: f"{text}\n{addition}\n")
    with pytest.raises(CheckError, match=complaint):
        build(replace(recipe, **settings))
    assert [entry.name for entry in (cache / "libraries").iterdir()] == [".locks"]


def test_a_copied_library_outlives_a_rebuild_of_the_original(tmp_path):
    original = compile_library(tmp_path / "candidate.so")
    first = copy_library(original, tmp_path / "kept")
    assert copy_library(original, tmp_path / "kept") == first
    second = copy_library(compile_library(original, code="int more;"), tmp_path / "kept")
    assert first.library == f"{tmp_path}/kept/{first.sha256s[0][:16]}/librccl.so.1"
    assert (elf.sha256(Path(first.library)),) == first.sha256s != second.sha256s


def test_a_git_that_was_killed_in_the_mirror_holds_up_no_later_fetch(repository, recipe, cache):
    arms.pin_refs(recipe, Cache(cache))
    [mirror] = cache.glob("mirrors/[!.]*")
    for name in ("refs/heads/develop.lock", "HEAD.lock", "shallow.lock", "packed-refs.lock"):
        (mirror / name).touch()
    tip = repository.commit("Move on")
    assert arms.pin_refs(recipe, Cache(cache)).commit == tip


def test_a_mirror_that_cannot_be_written_serves_only_what_the_repository_still_lists(repository, recipe, cache):
    head = arms.pin_refs(recipe, Cache(cache)).commit
    shutil.rmtree(cache / "mirrors/.locks")
    (cache / "mirrors/.locks").touch()  # Even root cannot make a lock there now.
    assert arms.pin_refs(recipe, Cache(cache)).commit == head
    repository.commit("Move on")
    with pytest.raises(CheckError, match=f"could not be fetched into {cache}/mirrors/"):
        arms.pin_refs(recipe, Cache(cache))


def test_a_mirror_that_a_teammate_owns_is_used(repository, recipe, cache):
    need("root")
    arms.pin_refs(recipe, Cache(cache))
    for path in cache.rglob("*"):
        shutil.chown(path, 12345)
    tip = repository.commit("Move on")
    assert (sources.checkout(recipe.repo, "develop", Cache(cache)) / ".git/HEAD").read_text().strip() == tip
