"""Bring an arm's image from the shared cache into a node's own store."""

import os
import tempfile
from pathlib import Path

from rcclab.host.lock import locked
from rcclab.overlay.cache import mark_used
from rcclab.overlay.engine import Engine
from rcclab_analysis.errors import CheckError
from rcclab_analysis.results.records import Build


def ensure_loaded(build: Build, engine: str) -> str:
    """Return the id to run, after loading the image if the store lacks it. A tag can be moved, and an id cannot."""
    if not (build.image_id and build.archive):
        raise CheckError("this arm was built without an image. Give the sweep an `image`, or use `runtime: none`.")
    load(Engine(engine), build.image_id, Path(build.archive))
    return build.image_id


def load(engine: Engine, image_id: str, archive: Path) -> None:
    """Load an archive unless the store has the image. Of several callers on one host, one does the work."""
    mark_used(archive.parent)
    if engine.image(image_id):
        return
    with locked(Path(tempfile.gettempdir(), f"rcclab-load-{os.getuid()}.lock")):
        if engine.image(image_id):
            return
        if not archive.is_file():
            raise CheckError(
                f"{os.uname().nodename} cannot see {archive}. The cache must be on a file system that every node "
                "mounts. If the image was pruned, submit the sweep again."
            )
        advice = f"Delete {archive.parent}, and fetch or build it again."
        try:
            engine.run("load", "--quiet", "--input", archive)
        except CheckError as error:
            raise CheckError(
                f"{archive} did not load, as {error}\nIf the node has room, it is damaged. {advice}"
            ) from None
        if not engine.image(image_id):
            raise CheckError(f"{archive} does not hold the image {image_id}. {advice}")
