"""Run build-library.sh on a checkout: on this machine, or in a container of the base image."""

import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from rcclab.host import commands, logins, secrets
from rcclab.host.shipped import shipped
from rcclab.launch import Recipe
from rcclab.overlay import downloads, markers, sources
from rcclab.overlay.builder import PROXY_VARIABLES, Builder, build_folder
from rcclab.overlay.cache import Cache
from rcclab.overlay.engine import Engine
from rcclab_analysis.errors import CheckError

SCRIPT = "build-library.sh"
_INSIDE = Path("/tmp/rcclab")
# Sources go in and the install comes out as streams: a mount would fail on NFS with root_squash, and an image layer
# would hold the whole build tree. The input stays open after its $0 bytes, and closes when rcclab dies: a container
# is outside the job, so nothing else would end it. The trap is there because a first process ignores signals otherwise.
_IN_CONTAINER = (
    f"set -e; trap 'exit 143' TERM INT; mkdir {_INSIDE}; head -c $0 | tar -x --no-same-owner -C {_INSIDE}; "
    "exec 3<&0; { cat <&3; kill $$; } >/dev/null 2>&1 & "
    f"bash {_INSIDE / SCRIPT} --install-tools /opt/rccl >&2 & wait $!; tar -c -C /opt/rccl ."
)


def compile_into(prefix: Path, recipe: Recipe, source: Path, image: str | None, builder: Builder) -> None:
    """Compile `source` and install it under `prefix`, in `image` if there is one."""
    fetched = _fetched_downloads(source, builder.cache)
    trees = {"source": source} | {f"download-{name}": tree for name, tree in fetched.items()}
    # cmake names unused options when it has configured, which may be hours before the compile ends.
    watch = partial(markers.check_all_used, options=recipe.cmake)
    with build_folder() as context:
        place = _INSIDE if image else context
        offline = [f"-DFETCHCONTENT_SOURCE_DIR_{name.upper()}={place}/download-{name}" for name in fetched]
        write_context(context, [*offline, *markers.joined(recipe.cmake)], sorted(recipe.gpu_targets))
        if image:
            with packed({".": context, **trees}) as sent, tempfile.TemporaryFile() as received:
                argv = _container_command(builder.engine, image, os.fstat(sent.fileno()).st_size)
                builder.run(argv, stdin=sent, stdout=received, watch=watch)
                received.seek(0)
                # Not tarfile, which unpacks safely only from Python 3.11.4 on. Debian 12 has 3.11.2.
                unpack = ["tar", "-x", "--no-same-owner", "--no-same-permissions", "-C", str(prefix)]
                if (done := commands.attempt(unpack, stdin=received, timeout=None)).returncode:
                    raise CheckError(f"the build could not be unpacked in {prefix}: {commands.complaint(done)[-400:]}")
        else:
            for name, tree in trees.items():
                shutil.copytree(tree, context / name, symlinks=True)
            builder.run(["bash", str(context / SCRIPT), str(prefix)], watch=watch)
    log = prefix / "build.log"
    log.write_text(secrets.hidden(log.read_text("utf-8", "replace")), "utf-8")


def write_context(folder: Path, options: list[str], targets: list[str]) -> None:
    """Write the script and its input files. The source goes beside them."""
    shutil.copy(shipped("overlays") / SCRIPT, folder)
    (folder / "cmake-options").write_text("".join(f"{logins.reveal(word)}\n" for word in options), "utf-8")
    (folder / "gpu-targets").write_text(";".join(targets), "utf-8")


@contextmanager
def packed(trees: Mapping[str, Path]) -> Iterator[IO[bytes]]:
    """Give a tar archive of the folders, each under its name, for a container's input."""
    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w") as archive:
            for name, tree in trees.items():
                archive.add(tree, name)
        file.seek(0)
        yield file


def _container_command(engine: Engine, image: str, input_bytes: int) -> list[str]:
    options = ["--log-driver=none", *(f"--env={name}" for name in PROXY_VARIABLES)]
    return [engine.program, *engine.throwaway("bash", "host"), *options, image, "-c", _IN_CONTAINER, str(input_bytes)]


def _fetched_downloads(source: Path, cache: Cache) -> dict[str, Path]:
    """Return the clones that `overlay fetch` made for this commit. Without one, cmake clones for itself."""
    return {
        one.name: tree
        for one in downloads.declared(source)
        if one.name and one.ref and (tree := sources.cached_checkout(one.address, one.ref, cache, submodules=True))
    }
