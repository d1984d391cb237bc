"""Read a workload's processes from /proc.

Anyone may read a process's state and limits. Only its owner may read its maps, environment and open files, so for a
container that runs as root an ordinary user has to read them from inside.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from rcclab.host.kernel_files import read_bytes, read_text
from rcclab.host.owner import owner_name

RunInside = Callable[[Sequence[str], float], bytes | None]
T = TypeVar("T")


class Stat(Struct, frozen=True):
    """A process or a thread."""

    id: int
    name: str
    state: str
    parent: int
    cpu_seconds: float
    resident_pages: int
    children_seconds: float | None = None
    """The CPU time of the children that it has reaped. None if there were none."""


def read_stats(folder: str) -> list[Stat]:
    """Return every process of `/proc`, or every thread of `/proc/PID/task`."""
    return [_stat(number, line) for number, line in _stat_lines(folder).items()]


def family(*roots: int, zombies: bool = False) -> list[Stat]:
    """Return these processes, and then their living descendants. Each comes once."""
    lines = _stat_lines("/proc") if roots else {}
    children: dict[int, list[int]] = {}
    for pid, line in lines.items():
        children.setdefault(int(line.rpartition(b")")[2].split(maxsplit=2)[1]), []).append(pid)
    found = [root for root in roots if root in lines]
    for pid in found:
        found += children.pop(pid, [])
    return [stat for pid in dict.fromkeys(found) if (stat := _stat(pid, lines[pid])).state != "Z" or zombies]


def _stat_lines(folder: str) -> dict[int, bytes]:
    """A node has thousands of processes, and a file object for each would cost several times as much."""
    lines = {}
    for number in _numbers(folder):
        try:
            descriptor = os.open(f"{folder}/{number}/stat", os.O_RDONLY)
            try:
                lines[number] = os.read(descriptor, 4096)
            finally:
                os.close(descriptor)
        except OSError:
            continue
    return {number: line for number, line in lines.items() if line}


def _stat(number: int, line: bytes) -> Stat:
    head, _, tail = line.decode(errors="replace").rpartition(")")
    fields, ticks = tail.split(), os.sysconf("SC_CLK_TCK")
    cpu = (int(fields[11]) + int(fields[12])) / ticks
    children = (int(fields[13]) + int(fields[14])) / ticks if int(fields[8]) else None  # By their page faults.
    return Stat(number, head.partition("(")[2], fields[0], int(fields[1]), cpu, int(fields[21]), children)


def ancestors(pid: int) -> list[int]:
    found = []
    while (line := read_bytes(f"/proc/{pid}/stat")) and (pid := _stat(pid, line).parent):
        found.append(pid)
    return found


def command_line(pid: int) -> list[str]:
    return os.fsdecode(read_bytes(f"/proc/{pid}/cmdline")).split("\0")[:-1]


def with_variable(name: str) -> dict[int, str]:
    """Return each of this user's processes that was started with a variable, and its value there."""
    start, found = f"\0{name}=".encode(), {}
    for pid in _numbers("/proc"):
        with suppress(OSError):
            if Path(f"/proc/{pid}").stat().st_uid == os.getuid():
                _, present, rest = (b"\0" + read_bytes(f"/proc/{pid}/environ")).partition(start)
                if present:
                    found[pid] = rest.partition(b"\0")[0].decode(errors="replace")
    return found


def is_alive(pid: int) -> bool:
    return owner_name(pid) is not None


def trainers(processes: Sequence[Stat]) -> list[Stat]:
    """Return the processes that use the most memory, which leaves out shells, launchers and `tee`."""
    largest = max((process.resident_pages for process in processes), default=0)
    return [process for process in processes if process.resident_pages * 2 >= largest]


def file_limit(pid: int) -> int | None:
    match = re.search(r"(?m)^Max open files +(\d+)", read_text(f"/proc/{pid}/limits"))
    return int(match[1]) if match else None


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

    def counters(self, pids: Sequence[int]) -> dict[int, bytes]:
        """Return the text of each process's `io` file."""
        return self._each(pids, lambda pid: Path(f"/proc/{pid}/io").read_bytes(), 'cat "/proc/$pid/io"', bytes)

    def descriptors(self, pids: Sequence[int]) -> dict[int, dict[int, str]]:
        """Return each process's open files by number: a path, or such as `pipe:[12]`."""
        return self._each(pids, _descriptors, 'ls -l "/proc/$pid/fd"', _listed_descriptors)

    def _each(
        self, pids: Sequence[int], on_host: Callable[[int], T], inside: str, parse: Callable[[bytes], T]
    ) -> dict[int, T]:
        """Read each process from the host, and all that it refuses with one command inside, since each is slow."""
        found, refused = {}, []
        for pid in pids:
            try:
                found[pid] = on_host(pid)
            except PermissionError:
                refused.append(pid)
            except OSError:
                continue
        if refused:
            script = f"for pid; do {inside} 2>/dev/null; printf '\\0'; done"
            printed = self.run_inside(["sh", "-c", script, "sh", *(str(pid_inside(pid)) for pid in refused)], 10)
            found |= {pid: parse(part) for pid, part in zip(refused, (printed or b"").split(b"\0"), strict=False)}
        return found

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
    match = re.search(rb"(?m)^NSpid:.*\s(\d+)$", read_bytes(f"/proc/{pid}/status"))
    return int(match[1]) if match else pid


def _descriptors(pid: int) -> dict[int, str]:
    found = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            found[int(link.name)] = str(link.readlink())
    return found


def _listed_descriptors(listing: bytes) -> dict[int, str]:
    return {int(number): name for number, name in re.findall(r"(?m)^l.*? (\d+) -> (.*)$", os.fsdecode(listing))}


def _numbers(folder: str) -> Iterable[int]:
    try:
        return [int(entry.name) for entry in os.scandir(folder) if entry.name.isdecimal()]
    except OSError:
        return []
