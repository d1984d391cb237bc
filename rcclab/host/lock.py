"""One rcclab process at a time in a folder, on whichever machine.

flock is exact, ends with its process, and reaches across NFS. Some mounts keep it to one machine (`nolock`, Lustre's
`localflock`) or lack it, so the holder also names itself in a file that it keeps touching.
"""

import errno
import fcntl
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from rcclab.host.owner import is_dead, owner_name
from rcclab_analysis.results.files import DamagedRecordError, read_record, write_record

_BEAT_SECONDS = 30
_STALE_SECONDS = 600
"""Well above NFS's attribute cache and any sane difference between two clocks."""
_BRIEF_SECONDS = 600


class BusyError(Exception):
    """Its text says who has the folder."""


class _Holder(Struct, frozen=True):
    host: str
    pid: int
    owner: str
    brief: bool


@contextmanager
def holding(folder: Path, *, brief: bool = False) -> Iterator[None]:
    """Hold the folder, or raise BusyError. Others wait for a `brief` holder, so that collecting never costs a night."""
    card, began = folder / ".holder.json", time.monotonic()
    with ExitStack() as stack:
        while not (stack.enter_context(locked(folder / ".lock", wait=False)) and _living_holder(card) is None):
            stack.close()
            holder, waited = _living_holder(card), time.monotonic() - began
            # With no name yet, the holder is just coming or going.
            if waited >= (5 if holder is None else _BRIEF_SECONDS if holder.brief else 0):
                raise BusyError(f"process {holder.pid} on {holder.host}" if holder else "another process")
            time.sleep(0.2)
        write_record(card, _Holder(socket.gethostname(), os.getpid(), owner_name() or "", brief))
        stack.callback(card.unlink, missing_ok=True)
        released = threading.Event()
        stack.callback(released.set)
        threading.Thread(target=_beat, args=(card, released), daemon=True).start()
        yield


def _living_holder(card: Path) -> _Holder | None:
    with suppress(DamagedRecordError, FileNotFoundError):
        holder = read_record(card, _Holder)
        fresh = time.time() - card.stat().st_mtime < _STALE_SECONDS
        if holder and fresh and not (holder.host == socket.gethostname() and is_dead(holder.owner)):
            return holder
    return None


def _beat(card: Path, released: threading.Event) -> None:
    while not released.wait(_BEAT_SECONDS):
        with suppress(OSError):
            os.utime(card)


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Hold a lock that ends with the process. Without `wait`, give False if another holds it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:  # NFS grants an exclusive lock only on a file that is open for writing.
        held = True
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            held = wait
            if wait:
                logging.getLogger(__name__).warning("waiting for the process that holds %s", path)
                fcntl.flock(file, fcntl.LOCK_EX)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):  # Lustre without flock, or no lockd.
                raise
        yield held
