"""Images as single files, which Apptainer and pyxis run. Each is made once in the shared cache, by one of the nodes."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rcclab.overlay.cache import Cache, made_once
from rcclab.protocol import Assignment
from rcclab.runtimes.base import Image
from rcclab_analysis.errors import CheckError

_HEAD_BYTES = 1 << 16
_LOCAL_SCHEMES = ("docker-archive:", "docker-daemon:", "oci-archive:", "oci:")


def image_file(assignment: Assignment, suffix: str, make: Callable[[Assignment, Path], None]) -> Image:
    """Return the arm's image as a file. `make` writes it to the path that it is given, unless it is cached."""
    build, name = assignment.build, assignment.image or ""
    if build and build.archive:
        from rcclab.overlay.images import parent_and_mounts

        parent, mounts = parent_and_mounts(build)
        # Inside the build's own entry, so that `overlay prune` keeps and drops the two together.
        entry = Path(parent.archive or "").parent / suffix
        file = made_once(entry / f"image.{suffix}", partial(make, replace(assignment, build=parent)))
        return Image(reference=str(file), id=build.image_id, mounts=mounts)
    if name.startswith("/"):
        file = Path(name)
        if not file.exists():
            raise CheckError(f"this node cannot see the image {file}. Put it on a file system that all nodes share.")
        target = str(file.resolve())
        return Image(reference=target, id=_identity(file) if file.is_file() else None, lasting_names=(target,))
    entry = Cache(Path(assignment.site.cache)).base(hashlib.sha256(f"{suffix} {name}".encode()).hexdigest())
    file = made_once(entry / f"image.{suffix}", partial(make, assignment))
    return Image(reference=str(file), id=_identity(file))


def registry_address(name: str) -> str:
    """Give a bare name its scheme. Apptainer's schemes for local images have no slashes."""
    return name if "://" in name or name.startswith(_LOCAL_SCHEMES) else f"docker://{name}"


def _identity(file: Path) -> str:
    """Hash only the header. In both formats it holds the creation time and sizes, and the file can be 50 GB."""
    with file.open("rb") as opened:
        return hashlib.sha256(b"%d " % file.stat().st_size + opened.read(_HEAD_BYTES)).hexdigest()
