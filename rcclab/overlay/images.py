"""Bring an arm's image from the shared cache to a node: into an engine's store, or to a runtime that converts it."""

import os
import tarfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rcclab.host.claims import claim
from rcclab.launch import Mount
from rcclab.overlay import archives, space
from rcclab.overlay.cache import ARCHIVE, filling, mark_used
from rcclab.overlay.engine import Engine
from rcclab_analysis.errors import CheckError, naming
from rcclab_analysis.results.records import Build


def ensure_loaded(build: Build, program: str) -> str:
    """Return the id to run, after loading the image if the store lacks it. A tag can be moved, and an id cannot."""
    if not (build.image_id and build.archive):
        raise CheckError("this arm was built without an image. Give the sweep an `image`, or use `runtime: none`.")
    engine, archive = Engine(program), Path(build.archive)
    mark_used(archive.parent)
    if not engine.image(build.image_id):
        _load(engine, build.image_id, archive)
    return build.image_id


def _load(engine: Engine, image_id: str, archive: Path) -> None:
    """Of several callers on one host, one does the work."""
    # Not a lock file, whose folder may be shared between nodes, or private to a job.
    while not (only_loader := claim(f"load-{os.getuid()}")):
        time.sleep(0.2)
    with only_loader:
        if engine.image(image_id):
            return
        with _reading(archive):
            is_thin = archives.layering(archive) is not None
            # This works when the store has the shared layers, and saves reading them from the cache.
            if is_thin and engine.loads_thin_archives():
                engine.attempt("load", "--quiet", "--input", archive)
                if engine.image(image_id):
                    return
            engine.require_room(archives.whole_size(archive), "loading the image")
            try:
                if is_thin:
                    with engine.piped("load", "--quiet", into=True) as pipe:
                        archives.write_whole(archive, pipe)
                else:
                    engine.run("load", "--quiet", "--input", archive)
            except CheckError as error:
                raise tarfile.ReadError(str(error)) from None
        if not engine.image(image_id):
            raise CheckError(f"{archive} does not hold the image {image_id}. {_advice(archive)}")


def parent_and_mounts(build: Build) -> tuple[Build, tuple[Mount, ...]]:
    """For a runtime that converts images to files: return the image to convert, and what to mount over it.

    Arms that differ from their parent only in some files share the parent's file. Any other is converted itself.
    """
    archive = Path(build.archive or "")
    with _reading(archive):
        mark_used(archive.parent)
        own = archives.layering(archive)
        if own is None or own.mounts is None:
            return build, ()
        files = archive.with_name("mounts")
        if own.mounts and not files.is_dir():
            with filling(files) as folder:
                archives.unpack_mounts(archive, own.mounts, folder)
    parent = Build(key="", image_id=own.parent_id, archive=str(archives.parent_archive(archive, own)))
    parent, inherited = parent_and_mounts(parent)
    mounts = (Mount(source=str(files / str(n)), target=path, read_only=True) for n, path in enumerate(own.mounts))
    return parent, (*inherited, *mounts)


def whole_archive(archive: Path, scratch: Path) -> Path:
    """Return an archive that holds every layer: the one given, or else a new one in `scratch`."""
    with _reading(archive):
        if archives.layering(archive) is None:
            return archive
        fix = "Set `scratch` to a larger disk of the node."
        space.require(scratch, archives.whole_size(archive), "converting the image", fix)
        with naming(scratch / ARCHIVE), (scratch / ARCHIVE).open("wb") as file:
            archives.write_whole(archive, file)
    return scratch / ARCHIVE


@contextmanager
def _reading(archive: Path) -> Iterator[None]:
    if missing := [file for file in archives.lineage(archive) if not file.is_file()]:
        raise CheckError(
            f"{os.uname().nodename} cannot see {missing[0]}. The cache must be on a file system that every node "
            "mounts. If the image was pruned, submit the sweep again."
        )
    try:
        yield
    except tarfile.TarError as error:
        raise CheckError(
            f"{archive} did not load: {error}\nIf the node has room, it is damaged. {_advice(archive)}"
        ) from None


def _advice(archive: Path) -> str:
    return f"Delete {archive.parent}, and fetch or build it again."
