"""A rank's node-local folder. NFS squashes root, so containers write here and the agent copies it back as the user."""

import os
import shutil
import socket
import stat
from contextlib import suppress
from pathlib import Path

from rcclab.host.owner import is_dead

UNKEPT = ".rcclab"
"""The folder of a scratch that is not copied into the results. It holds caches, which can be far larger than they."""
_NEARLY_NOTHING = 1 << 20


def _prefix() -> str:
    """TMPDIR is often on a shared file system, where another node's live owner would be mistaken for a dead one."""
    return f"rcclab-{os.getuid()}-{socket.gethostname()}-"


def _root(configured: str | None) -> Path:
    inherited = os.environ.get("TMPDIR", "")  # It may name a folder that only the login node has.
    return Path(configured or (inherited if inherited and Path(inherited).is_dir() else "/tmp"))


def make_scratch(configured: str | None, owner: str) -> Path:
    """Make a folder that any user of the container can write, inside one that only we can enter."""
    private = _root(configured) / f"{_prefix()}{owner}"
    private.mkdir(mode=0o700, parents=True)
    scratch = private / "scratch"
    scratch.mkdir()
    scratch.chmod(0o777)
    return scratch


def unlock(folder: Path) -> bool:
    """Let the owner read and empty each folder of a tree. Return whether all of the tree is this user's."""
    own, pending = True, [folder]
    while pending:
        path = pending.pop()
        with suppress(OSError):
            status = path.lstat()
            own = own and status.st_uid == os.getuid()
            if stat.S_ISDIR(status.st_mode):
                if status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
                    path.chmod(status.st_mode | stat.S_IRWXU)
                pending += path.iterdir()
    return own


def remove_tree(folder: Path) -> None:
    """Remove a tree even if it has read-only folders, as copied data sets and build caches do."""
    unlock(folder)
    shutil.rmtree(folder)


def remove_scratch(scratch: Path) -> None:
    unlock(scratch.parent)
    shutil.rmtree(scratch.parent, ignore_errors=True)


def is_full(folder: Path) -> bool:
    with suppress(OSError):
        usage = shutil.disk_usage(folder)
        return usage.free < min(_NEARLY_NOTHING, usage.total // 100)
    return False


def owner_of(scratch: Path) -> str:
    return scratch.parent.name.removeprefix(_prefix())


def dead_scratches(configured: str | None) -> list[Path]:
    """Return this user's scratch folders whose owner is dead."""
    folders = (private / "scratch" for private in _root(configured).glob(f"{_prefix()}*"))
    return [folder for folder in folders if is_dead(owner_of(folder))]
