"""Resolve a base image's name to an id. The cache stores the answer, so every node and arm gets the same image."""

import logging
import os
import tempfile
from pathlib import Path

from rcclab.host import commands
from rcclab.launch import RUNTIMES
from rcclab.overlay import images, space
from rcclab.overlay.cache import ARCHIVE, Cache, made_once, write_shared
from rcclab.overlay.engine import Engine, StoredImage
from rcclab_analysis.errors import CheckError
from rcclab_analysis.results.files import read_record
from rcclab_analysis.results.records import Build

ARM_SHARE = 0.05
"""What an arm's library, layer and build files may take, as a share of the base. A real base is some 50 GB."""
_SCHEME = "docker://"
"""How a sweep for Apptainer names a registry's image."""


def known(name: str, cache: Cache) -> StoredImage | None:
    return read_record(cache.base_tag(name), StoredImage)


def saved(image: StoredImage | None, cache: Cache) -> Build | None:
    """Return the cache's copy of a base, if it has one."""
    if image and (archive := cache.base(image.id) / ARCHIVE).is_file():
        return Build(key="", image_id=image.id, archive=str(archive))
    return None


def follow(name: str, cache: Cache, engine: Engine) -> None:
    """Update the id of a known name, if this machine has pulled or built a newer image under it."""
    old = known(name, cache)
    new = local(name, engine) if old and engine.answers() else None
    if old and new and new.id != old.id and new.created >= old.created:
        logging.getLogger(__name__).warning("this machine has a newer %s; saving it in the cache", name)
        _store(name, new, cache, engine)


def fetch(name: str, cache: Cache, engine: Engine) -> Build:
    """Put this machine's image of that name in the cache, pulling it if neither has one."""
    own = local(name, engine) if engine.answers() else None
    if not own and (copy := saved(known(name, cache), cache)):
        return copy
    return _store(name, own or _pull(name, engine), cache, engine)


def present(name: str, cache: Cache, engine: Engine) -> StoredImage:
    """Get the image that the name stands for into this machine's store."""
    base = known(name, cache)
    if base is None:
        base = local(name, engine) or _pull(name, engine)
        write_shared(cache.base_tag(name), base)
    elif copy := saved(base, cache):
        images.ensure_loaded(copy, engine.program)
    elif not engine.image(base.id) and _pull(name, engine).id != base.id:
        raise CheckError(
            f"{name} is no longer the image that the cache's other arms were built on ({base.id[:19]}). "
            "Run `rcclab overlay fetch SWEEP` to move every arm to the new one."
        )
    return base


def local(name: str, engine: Engine) -> StoredImage | None:
    return engine.image(name.removeprefix(_SCHEME))


def _pull(name: str, engine: Engine) -> StoredImage:
    done = engine.attempt("pull", "--quiet", "--", name.removeprefix(_SCHEME))
    if image := local(name, engine):
        return image
    raise CheckError(
        f"the base image {name} is not in the cache, and could not be pulled: "
        f"{commands.complaint(done)}\n"
        "Check its name, or run `rcclab overlay fetch SWEEP` on a machine that can reach it."
    )


def stored(image: StoredImage, cache: Cache, engine: Engine) -> Build:
    """Return the cache's copy of a base that the engine has, after saving it if the cache lacks it."""

    def save(file: Path) -> None:
        require_room(image, 0, cache, engine)
        with file.open("wb") as archive:
            engine.run("save", image.id, stdout=archive)  # By id, so that loading it moves no tag on a node.
            os.fsync(archive.fileno())

    return Build(key="", image_id=image.id, archive=str(made_once(cache.base(image.id) / ARCHIVE, save)))


def room_needed(base: StoredImage, arms: int, cache: Cache) -> int:
    """Return the bytes that the cache needs for that many arms, and for their base if it lacks it."""
    return int(base.size * (arms * ARM_SHARE + (not saved(base, cache))))


def require_cache_room(needed: int, cache: Cache) -> None:
    fix = "Make room, as with `rcclab overlay prune`, or set the sweep's `cache` to a larger file system."
    space.require(cache.path, needed, "storing the images", fix)


def require_room(base: StoredImage, arms: int, cache: Cache, engine: Engine) -> None:
    """Raise NoSpaceError unless this machine can store the base and build that many arms on it."""
    require_cache_room(room_needed(base, arms, cache), cache)
    if RUNTIMES[engine.program].has_daemon:  # It writes a whole copy in its store before it sends any.
        engine.require_room(base.size, "saving an image")
    if arms:
        fix = "Set TMPDIR to a larger disk in `build.setup`."
        space.require(Path(tempfile.gettempdir()), int(base.size * ARM_SHARE), "the build", fix)


def _store(name: str, image: StoredImage, cache: Cache, engine: Engine) -> Build:
    copy = stored(image, cache, engine)
    write_shared(cache.base_tag(name), image)
    return copy
