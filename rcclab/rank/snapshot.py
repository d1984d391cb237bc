"""Describe a workload's processes from /proc, for `proof.printers`."""

import re
from collections.abc import Callable
from contextlib import suppress

from rcclab.host.kernel_files import read_table
from rcclab.host.processes import ProcessReader, Stat
from rcclab.probe.inside.facts import program
from rcclab.proof.printers import WatchedProcess

_GPU = re.compile(r"/dev/(kfd|nvidia\d+)")
_COUNTERS = re.compile(rb"rchar: (\d+)\nwchar: (\d+)")


def snapshot(processes: Callable[[], list[Stat]], reader: ProcessReader, port: int | None) -> list[WatchedProcess]:
    """`processes` lists them, zombies too, and `port` is the coordinator's, or None if MPI joins the ranks."""
    stats = processes()
    pids = [stat.id for stat in stats]
    counters, descriptors, connections = reader.counters(pids), reader.descriptors(pids), _connections()
    programs = {pid: program_of(pid) for pid in pids}
    # They are listed again, so that a process that ended meanwhile shows: as unread, or as its parent's reaped child.
    later = {stat.id: stat for stat in processes()}
    found = []
    for pid, stat in ({stat.id: stat for stat in stats} | later).items():
        traffic, files = _COUNTERS.search(counters.get(pid, b"")), descriptors.get(pid, {})
        if not traffic or pid not in later or stat.state == "Z":
            found.append(WatchedProcess(id=pid, parent=stat.parent, name=stat.name))
            continue
        ports = [connections[name] for number, name in files.items() if number > 2 and name in connections]
        found.append(
            WatchedProcess(
                id=pid,
                parent=stat.parent,
                name=stat.name,
                program=programs[pid],
                read=int(traffic[1]),
                written=int(traffic[2]),
                cpu_seconds=stat.cpu_seconds,
                children_seconds=stat.children_seconds,
                has_gpu=any(map(_GPU.fullmatch, files.values())),
                has_peers=any(port is None or port in pair for pair in ports),
                connected=bool(ports),
            )
        )
    return found


def program_of(pid: int) -> str:
    with suppress(OSError):
        return program(pid)
    return ""


def _connections() -> dict[str, tuple[int, ...]]:
    """Return the two ports of each connected socket, and none for a Unix one. Workloads share the host's network."""
    tcp = [row for table in ("tcp", "tcp6") for row in read_table(f"/proc/net/{table}") if row[3] == "01"]
    found = {f"socket:[{row[9]}]": tuple(int(end.rpartition(":")[2], 16) for end in row[1:3]) for row in tcp}
    return found | {f"socket:[{row[6]}]": () for row in read_table("/proc/net/unix") if row[5:6] == ["03"]}
