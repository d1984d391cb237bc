"""Check for free disk space before work that takes hours, or that would fill a shared disk."""

import shutil
from pathlib import Path

from rcclab_analysis.errors import CheckError


class NoSpaceError(CheckError):
    """A disk has too little room for an image or a build."""


def require(place: Path, needed: int, purpose: str, fix: str) -> None:
    """Raise NoSpaceError unless the file system of `place`, which need not exist yet, has `needed` bytes free."""
    try:
        free = shutil.disk_usage(next(folder for folder in (place, *place.parents) if folder.exists())).free
    except OSError:  # An engine's store may be closed to us.
        return
    if free < needed:
        raise NoSpaceError(f"{purpose} needs {readable(needed)} of disk in {place}, which has {readable(free)}. {fix}")


def readable(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"
