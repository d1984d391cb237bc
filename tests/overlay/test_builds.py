"""Builds at an untidy site: no network, a login in the address, a killed job, and mistakes found before the compile."""

import base64
import functools
import http.server
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import pytest
from msgspec.structs import replace

from rcclab.bisection.request import ask, begin
from rcclab.host import logins
from rcclab.launch import ArmLaunch, Launch, Recipe, Site
from rcclab.overlay import arms, builds, downloads, sources
from rcclab.overlay.builder import Builder
from rcclab.overlay.cache import Cache
from rcclab.overlay.engine import Engine
from rcclab.overlay.fetching import fetch
from rcclab.sweep import load
from rcclab_analysis.errors import CheckError, InputError
from rcclab_analysis.results.files import write_whole
from rcclab_analysis.results.layout import Folder
from support.cluster import wait_for
from support.libraries import compile_library, docker, import_image, small_system, stock_copies
from support.needs import need
from support.standin import Repository

INSTALL = '# cmake-options\nprefix=${1#--prefix=}\nmkdir -p "$prefix/lib"\ncat built.so >"$prefix/lib/librccl.so.1"\n'


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "served/rccl", ".")


def with_install_script(repository, script):
    compile_library(repository.path / "built.so")
    (repository.path / "install.sh").write_text(script)
    return Recipe(repo=str(repository.path), commit=repository.commit("Change the build"))


@pytest.fixture(scope="module")
def toolless_base(tmp_path_factory):
    """A small base in which the build script runs. It lacks cmake, which a made-up apt-get installs and logs."""
    root = tmp_path_factory.mktemp("toolless")
    root.chmod(0o755)
    small_system(root, "tar", "head", "grep", "tee", "sed", "tr", "true", "cp")
    stock_copies(root)
    for tool in ("git", "make", "cc"):
        (root / "bin" / tool).symlink_to("true")
    (root / "bin/apt-get").write_text('#!/bin/sh\necho "apt-get $*"; [ $1 = update ] || cp /bin/true /bin/cmake\n')
    (root / "bin/apt-get").chmod(0o755)
    tag = import_image(root, "ENV PATH=/bin")
    yield tag
    docker("rmi", tag)


@pytest.mark.slow
def test_after_fetch_the_compile_needs_no_apt(toolless_base, repository, builder, build):
    recipe = replace(with_install_script(repository, INSTALL), base_image=toolless_base)
    assert fetch(recipe, builder).gaps == []
    assert "apt-get install" in builder.log.read_text()
    builder.log.unlink()
    built = build(recipe)
    assert "apt-get" not in builder.log.read_text()
    assert docker("run", "--rm", built.image, "sh", "-c", "command -v cmake || echo none") == "none"


@pytest.mark.slow
def test_fetch_brings_what_cmake_clones_and_names_what_it_cannot(repository, builder, build, tmp_path):
    need("cmake", "make", "cc")
    part = Repository(tmp_path / "fmt", "inner")
    lists = repository.path / "CMakeLists.txt"
    lists.write_text(
        f"{lists.read_text()}include(FetchContent)\n"
        f"FetchContent_Declare(\n  fmt\n  GIT_REPOSITORY {part.path}\n  GIT_TAG {part.head} # 10.2.1 (pinned)\n)\n"
        "FetchContent_MakeAvailable(fmt)\n"
        f"if(FALSE)\n  file(DOWNLOAD file://{tmp_path}/extra.zip extra.zip)\nendif()\n"
    )
    recipe = Recipe(repo=str(repository.path), commit=repository.commit("Use fmt"))
    [gap] = fetch(recipe, builder).gaps
    assert "extra.zip" in gap
    part.path.rename(tmp_path / "unreachable")
    assert build(recipe).commit == recipe.commit


def test_commented_and_computed_downloads_are_not_cloned(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "# FetchContent_Declare(old GIT_REPOSITORY /old GIT_TAG v1)\n"
        'FetchContent_Declare(new GIT_REPOSITORY "/new" GIT_TAG ${tag})\nfile(COPY a DESTINATION b)\n'
    )
    assert downloads.declared(tmp_path) == [downloads.Download("/new")]


@pytest.mark.slow
def test_the_hooks_of_primus_install_once_in_the_image_that_arms_share(toolless_base, build, tmp_path):
    primus = Repository(tmp_path / "primus", ".")
    (primus.path / "primus-cli").touch()
    for framework in ("megatron", "torchtitan"):
        hook = primus.path / f"runner/helpers/hooks/train/pretrain/{framework}/00_install_requirements.sh"
        write_whole(hook, f"echo {framework} >>/installed".encode())
    stock = Recipe(
        base_image=toolless_base,
        primus=primus.commit("Add hooks"),
        primus_repo=str(primus.path),
        primus_hooks=("pretrain/megatron",),
    )
    for built in (build(replace(stock, library=str(compile_library(tmp_path / "new.so")))), build(stock)):
        assert docker("run", "--rm", built.image, "cat", "/installed") == "megatron"
    assert Path(built.archive).stat().st_size < 1 << 20


@pytest.mark.slow
def test_a_base_without_the_library_fails_before_any_arm_compiles(toolless_base, repository, cache, tmp_path):
    good = replace(with_install_script(repository, INSTALL), base_image=toolless_base)
    recipes = (good, replace(good, library_name="libnccl.so"))
    arm_launches = tuple(ArmLaunch(name=str(n), recipe=recipe) for n, recipe in enumerate(recipes))
    folder = Folder(tmp_path)
    assert not builds.build_missing(folder, Launch(site=Site(cache=str(cache)), arms=arm_launches, cells=()))
    assert "holds no libnccl.so" in folder.build_failure(1).read_text()
    assert not (cache / "libraries").exists()


def test_a_misspelt_option_ends_the_build_when_cmake_has_configured(repository, build):
    need("cmake", "make", "cc")
    recipe = with_install_script(repository, '# cmake-options\ncmake -S . -B out "$3"\nsleep 600\n')
    with pytest.raises(CheckError, match="cmake never used TYPO"):
        build(replace(recipe, cmake=("-DTYPO=1",)))


@pytest.mark.slow
@pytest.mark.parametrize("in_image", [False, True], ids=["host", "image"])
def test_a_killed_build_leaves_nothing_compiling(request, repository, cache, tmp_path, in_image):
    seconds = f"600.{os.getpid()}{int(in_image)}"
    recipe = with_install_script(repository, f"# cmake-options\nsleep {seconds}\n")
    recipe = replace(recipe, base_image=request.getfixturevalue("toolless_base") if in_image else None)
    code = "from rcclab.overlay.arms import Builder, Cache, Engine, Path, Recipe, build; "
    code += (
        f"build({recipe!r}, Builder(Cache(Path({str(cache)!r})), Engine('docker'), Path({str(tmp_path / 'log')!r})))"
    )
    (temporary := tmp_path / "tmp").mkdir()

    def compiling():
        listed = subprocess.check_output(["ps", "-e", "-o", "args"], text=True)
        if in_image:
            containers = docker("ps", "--quiet", f"--filter=ancestor={recipe.base_image}").split()
            listed = "".join(docker("top", one, check=False) for one in containers)
        return f"sleep {seconds}" in listed

    with subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(temporary)}) as process:
        try:
            wait_for(compiling)
        finally:
            process.send_signal(signal.SIGKILL)
    wait_for(lambda: not compiling() and not list(temporary.iterdir()))


@pytest.fixture
def private_server(tmp_path):
    """Serve tmp_path/served on loopback, to the user `me` with the password `s3cr3tpw` only."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            self.path = self.path.removeprefix(f"http://{self.headers['Host']}")  # As a proxy, it serves the same.
            if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:s3cr3tpw').decode()}":
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            return self.end_headers()

        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, mock.patch.dict(os.environ):
        os.environ["no_proxy"] = "127.0.0.1"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_password_is_used_and_reaches_no_cache_log_or_error(private_server, repository, cache, build, tmp_path):
    part = Repository(tmp_path / "served/part", ".")
    repository.git("-c", "protocol.file.allow=always", "submodule", "add", "../part", "ext")
    repository.git("config", "--file=.gitmodules", "submodule.ext.url", "../../part/.git")
    recipe = with_install_script(repository, f'{INSTALL}echo "using $https_proxy"; test -f ext/standin.c\n')
    for served in (repository, part):
        served.git("update-server-info")
    recipe = replace(recipe, repo=logins.conceal(f"http://me:s3cr3tpw@{private_server}/rccl/.git"), commit="develop")
    proxy = logins.conceal(f"http://me:s3cr3tpw@{private_server}")
    builder = Builder(Cache(cache, proxy), Engine("docker"), cache / "build.log")
    assert arms.build(recipe, builder).commit == repository.head
    assert f"using http://[secret]@{private_server}" in (cache / "build.log").read_text()
    assert not [file for file in cache.rglob("*") if file.is_file() and b"s3cr3tpw" in file.read_bytes()]
    with pytest.raises(InputError, match="cannot be read") as caught:
        sources.resolve(f"http://me:wr0ngpass@{private_server}/other/.git", "develop", Cache(cache))
    assert "wr0ngpass" not in str(caught.value)


def test_bisect_fetches_whole_hashes_through_the_builds_proxy(private_server, repository, lab, monkeypatch):
    good, bad = repository.head, repository.commit("Slow down")
    repository.git("update-server-info")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("NO_PROXY", "")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        repo = f"http://me:s3cr3tpw@127.0.0.1:{closed.getsockname()[1]}/rccl/.git"
        lab.write(arms={"A": {"overlay": {"repo": repo, "commit": good}}}, build={"proxy": f"http://{private_server}"})
        lab.out.mkdir()
        assert begin(ask(load(lab.sweep), None, None, (good, bad), None), lab.out).commits == (bad,)


def test_a_pull_request_and_its_merge_base(repository, cache):
    fork = repository.head
    repository.git("checkout", "--detach")
    repository.git("update-ref", "refs/pull/7/head", request := repository.commit("A pull request"))
    repository.git("checkout", "develop")
    repository.commit("Move on")
    stale = []
    resolve = functools.partial(sources.resolve, str(repository.path), cache=Cache(cache, warn=stale.append))
    assert resolve("develop...pull/7/head") == resolve("...refs/pull/7/head") == fork
    assert resolve("pull/7/head") == request
    assert stale == []
    with pytest.raises(InputError, match="no branch, tag or commit pull/8/head"):
        resolve("develop...pull/8/head")
    repository.path.rename(repository.path.with_name("unreachable"))
    assert resolve("develop...pull/7/head") == fork
    assert "cannot be reached" in stale[0]


def test_uncommitted_changes_get_one_warning(repository, cache):
    arm = ArmLaunch(name="A", recipe=Recipe(repo=str(repository.path), commit="develop"))
    launch = Launch(site=Site(cache=str(cache)), arms=(arm, arm), cells=())
    (repository.path / "untracked.log").touch()
    assert builds.source_warnings(launch) == []
    (repository.path / "standin.c").write_text("changed")
    [warning] = builds.source_warnings(launch)
    assert "uncommitted changes, which are not in the build: standin.c" in warning


def test_the_dry_run_warns_of_uncommitted_changes_too(repository, lab):
    lab.write(arms={"A": {}, "B": {"overlay": {"repo": str(repository.path), "commit": "develop"}}})
    assert "uncommitted" not in lab.submit("--dry-run").stdout.replace(str(lab.folder), "")
    (repository.path / "standin.c").write_text("")
    assert (
        "has uncommitted changes, which are not in the build: standin.c"
        in lab.submit("--dry-run", "--allow=uncommitted").stdout
    )
    assert "allow: [uncommitted]" in lab.submit("--dry-run", expect=2).stderr


@pytest.mark.parametrize(
    ("runtime", "installed", "engine"),
    [("apptainer", "podman", "podman"), ("pyxis", "podman docker", "docker"), ("docker", "podman", "docker")],
)
def test_a_runtime_that_builds_no_images_takes_the_engine_that_is_installed(
    tmp_path, monkeypatch, runtime, installed, engine
):
    for name in installed.split():
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert Launch(runtime=runtime, site=Site(cache=str(tmp_path)), arms=(), cells=()).engine == engine
