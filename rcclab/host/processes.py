"""Read a workload's processes from /proc.

Anyone may read a process's state and limits. Only its owner may read its maps, environment and open files, so for a
container that runs as root an ordinary user has to read them from inside.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

RunInside = Callable[[Sequence[str], float], bytes | None]


class Stat(Struct, frozen=True):
    """A process or a thread."""

    id: int
    name: str
    state: str
    parent: int
    cpu_seconds: float
    resident_pages: int


def read_stats(folder: str) -> list[Stat]:
    """Return every process of `/proc`, or every thread of `/proc/PID/task`."""
    stats, ticks = [], os.sysconf("SC_CLK_TCK")
    for number in _numbers(folder):
        with suppress(OSError, IndexError):
            head, _, tail = Path(f"{folder}/{number}/stat").read_text(errors="replace").rpartition(")")
            fields = tail.split()
            cpu = (int(fields[11]) + int(fields[12])) / ticks
            stats.append(Stat(number, head.partition("(")[2], fields[0], int(fields[1]), cpu, int(fields[21])))
    return stats


def family(root: int) -> list[Stat]:
    """Return a process and its living descendants."""
    stats = read_stats("/proc")
    children: dict[int, list[Stat]] = {}
    for stat in stats:
        children.setdefault(stat.parent, []).append(stat)
    found = [stat for stat in stats if stat.id == root]
    for stat in found:
        found += children.pop(stat.id, [])
    return [stat for stat in found if stat.state != "Z"]


def trainers(processes: Sequence[Stat]) -> list[Stat]:
    """Return the processes that use the most memory, which leaves out shells, launchers and `tee`."""
    largest = max((process.resident_pages for process in processes), default=0)
    return [process for process in processes if process.resident_pages * 2 >= largest]


def file_limit(pid: int) -> int | None:
    with suppress(OSError):
        if match := re.search(r"^Max open files +(\d+)", Path(f"/proc/{pid}/limits").read_text(), re.MULTILINE):
            return int(match[1])
    return None


class ProcessReader:
    """The private parts of /proc: from the host where it allows, else from inside. None means "could not be read"."""

    def __init__(self, run_inside: RunInside) -> None:
        self.run_inside = run_inside

    def read(self, pid: int, name: str) -> bytes | None:
        try:
            return Path(f"/proc/{pid}/{name}").read_bytes()
        except PermissionError:
            return self.run_inside(["cat", f"/proc/{pid_inside(pid)}/{name}"], 5)
        except OSError:
            return None

    def open_files(self, pid: int) -> int | None:
        folder = Path(f"/proc/{pid}/fd")
        try:
            return folder.stat().st_size or sum(1 for _ in folder.iterdir())  # The size is the count from Linux 6.2 on.
        except PermissionError:
            listed = self.run_inside(["ls", f"/proc/{pid_inside(pid)}/fd"], 2)
            return None if listed is None else len(listed.split())
        except OSError:
            return None


def pid_inside(pid: int) -> int:
    """The pid that a process has in its own namespace."""
    with suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_bytes()
        if match := re.search(rb"^NSpid:.*\s(\d+)$", status, re.MULTILINE):
            return int(match[1])
    return pid


def _numbers(folder: str) -> Iterable[int]:
    try:
        return [int(entry.name) for entry in os.scandir(folder) if entry.name.isdecimal()]
    except OSError:
        return []
