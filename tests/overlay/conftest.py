import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from rcclab.cli import main
from rcclab.overlay import arms
from rcclab.overlay.builder import Builder
from rcclab.overlay.cache import Cache
from rcclab.overlay.engine import Engine
from support.libraries import docker, import_image, remove_built, small_system, stock_copies


@pytest.fixture
def overlay(capfd):
    """Run `rcclab overlay ...` in this process."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}

    def run(*words):
        capfd.readouterr()
        code = main(["overlay", *map(str, words)])
        out, err = capfd.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def cache(_own_cache):
    path = Path(os.environ["RCCLAB_CACHE"])
    yield path
    remove_built(path)


@pytest.fixture
def builder(cache, tmp_path):
    return Builder(Cache(cache), Engine("docker"), tmp_path / "build.log")


@pytest.fixture
def build(builder):
    return lambda recipe: arms.build(recipe, builder)


@pytest.fixture(scope="session")
def small_base(tmp_path_factory):
    """An image of a few megabytes with no Python, an entrypoint, a user, and three copies of the library."""
    root = tmp_path_factory.mktemp("base")
    root.chmod(0o755)
    small_system(root)
    copies = stock_copies(root)
    tag = import_image(root, "USER 1234", 'ENTRYPOINT ["/bin/env"]', "ENV PATH=/bin")
    yield SimpleNamespace(tag=tag, root=root, copies=copies)
    docker("rmi", tag)
