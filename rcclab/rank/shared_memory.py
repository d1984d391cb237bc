"""Free the shared memory of a killed workload, which would else take up the node's memory until it reboots.

A segment is the run's own if it is new since the run began, a process of the run created it or had it mapped for
writing, and no other process has it mapped. Only System V and PyTorch say who created a segment.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from rcclab.host.commands import attempt
from rcclab.host.kernel_files import read_bytes, read_table
from rcclab.host.processes import ProcessReader, Stat, pid_inside, read_stats
from rcclab_analysis.errors import CheckError

_FOLDER = Path("/dev/shm")
_OF_PYTORCH = re.compile(r"torch_(\d+)_")
"""The batches that wait in a data loader's queue are mapped by no process."""
_MAPPING = re.compile(rb"(?m)^\S+ (\S+) \S+ (\w+):(\w+) (\d+) +/dev/shm/")


class SharedMemory:
    def __init__(self) -> None:
        self._before: set[int | str] = {*_files(), *_segments()}
        self._listed, self._examined = set(self._before), set(self._before)
        self._own: set[int | str] = set()
        """Files by their inode, since a semaphore is mapped under another name. System V segments by their id."""
        self._pids_inside: set[int] = set()

    def look(self, processes: Callable[[], Sequence[Stat]], reader: ProcessReader, *, last: bool = False) -> None:
        """Learn which new segments are the run's. Reading maps is slow, so it is done once for each that lasts."""
        segments = _segments()
        present: set[int | str] = {*_files(), *segments}
        new = present - self._before - self._own if last else (present & self._listed) - self._examined
        self._listed, self._examined = present, self._examined | new
        if new:
            pids = [process.id for process in processes()]
            self._pids_inside.update(map(pid_inside, pids))
            created = {name for name, (creator, _) in segments.items() if creator in pids}
            mapped = _mapped((reader.read(pid, "maps") for pid in pids), b"rw-s")
            self._own.update(new & created, new & mapped)

    def free(self, reclaim: Callable[..., None]) -> None:
        """Call it once the run's processes are gone. `reclaim` makes a container's files the user's."""
        new = {inode: path for inode, path in _files().items() if inode not in self._before}
        creators = {inode: int(match[1]) for inode, path in new.items() if (match := _OF_PYTORCH.match(path.name))}
        if creators:  # A process of another container may have the same pid there.
            others = (one for one in read_stats("/proc") if one.resident_pages)  # No zombie or kernel thread has any.
            ended = self._pids_inside - {pid_inside(process.id) for process in others}
            self._own.update(inode for inode, pid in creators.items() if pid in ended)
        if files := {inode: path for inode, path in new.items() if inode in self._own}:
            in_use = _mapped(read_bytes(f"/proc/{process.id}/maps") for process in read_stats("/proc"))
            unused = [path for inode, path in files.items() if inode not in in_use]
            if refused := [path for path in unused if not _unlinked(path)]:
                reclaim(*refused)
                for path in refused:
                    _unlinked(path)
        if ids := [name for name, (_, users) in _segments().items() if name in self._own and not users]:
            with suppress(CheckError):
                attempt(["ipcrm", *(f"--shmem-id={name}" for name in ids)])


def _unlinked(path: Path) -> bool:
    with suppress(PermissionError):
        path.unlink(missing_ok=True)
        return True
    return False


def _files() -> dict[int, Path]:
    with suppress(OSError):
        return {one.inode(): Path(one.path) for one in os.scandir(_FOLDER) if one.is_file(follow_symlinks=False)}
    return {}


def _segments() -> dict[str, tuple[int, int]]:
    """Return each System V segment's creator, and how many have it attached."""
    return {row[1]: (int(row[4]), int(row[6])) for row in read_table("/proc/sysvipc/shm")}


def _mapped(maps: Iterable[bytes | None], access: bytes = b"") -> set[int]:
    """A container may have a /dev/shm of its own, whose inodes mean other files."""
    device = _FOLDER.stat().st_dev if _FOLDER.exists() else None
    return {
        int(inode)
        for text in maps
        for mode, major, minor, inode in _MAPPING.findall(text or b"")
        if mode.startswith(access) and os.makedev(int(major, 16), int(minor, 16)) == device
    }
