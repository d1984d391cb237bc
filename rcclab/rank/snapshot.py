"""Read from /proc what each process of a workload has open, and how much it has read and written."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rcclab.host.processes import ProcessReader, Stat
from rcclab.proof.printers import Process, Traffic, ancestors
from rcclab.proof.probes import Role

_GPU = re.compile(r"/dev/(kfd|nvidia\d+)")
_SHELL = re.compile(rb"([^\0]*/)?(ba|da|a|z|k)?sh\0")
_COUNTERS = re.compile(rb"rchar: (\d+)\nwchar: (\d+)")
_INCIDENTAL = re.compile(rb"[^\0 =]*/|\d+")
"""Folders and numbers, in which one worker's command line differs from the next."""


def snapshot(stats: Sequence[Stat], reader: ProcessReader, own_port: int | None) -> list[Process]:
    """Describe the processes that can be read. `own_port` is the coordinator's, or None if MPI joins the ranks."""
    parents = {stat.id: stat.parent for stat in stats}
    counters, descriptors = reader.counters(list(parents)), reader.descriptors(list(parents))
    connections = _connections() if own_port else {}
    processes = []
    for stat in stats:
        traffic = [Traffic(*map(int, pair)) for pair in _COUNTERS.findall(counters.get(stat.id, b""))]
        if len(traffic) < 2 or not (files := descriptors.get(stat.id)):
            continue
        ports = [connections[file.name] for file in files if file.number > 2 and file.name in connections]
        command = _command(stat)
        processes.append(
            Process(
                id=stat.id,
                parent=stat.parent,
                name=stat.name,
                role=Role(_program(command), len(list(ancestors(stat.id, parents)))),
                cpu_seconds=stat.cpu_seconds,
                children_faults=stat.children_faults,
                whole=traffic[0],
                main_thread=traffic[1],
                outputs=frozenset(file.name for file in files if file.number in (1, 2)),
                writes=frozenset(file.name for file in files if file.writable),
                reads=frozenset(file.name for file in files if file.readable and file.number not in (1, 2)),
                is_shell=bool(_SHELL.match(command)),
                has_gpu=any(_GPU.fullmatch(file.name) for file in files),
                connected=bool(ports) and not any(own_port in pair for pair in ports),
            )
        )
    return processes


def _command(stat: Stat) -> bytes:
    with suppress(OSError):
        return Path(f"/proc/{stat.id}/cmdline").read_bytes()
    return stat.name.encode()


def _program(command: bytes) -> str:
    return hashlib.sha256(_INCIDENTAL.sub(b"", command)).hexdigest()[:8]


def _connections() -> dict[str, tuple[int, ...]]:
    """Return the two ports of each connected socket, and none for a Unix one. Workloads share the host's network."""
    tcp = [row for table in ("tcp", "tcp6") for row in _table(table) if row[3] == "01"]
    found = {f"socket:[{row[9]}]": tuple(int(end.rpartition(":")[2], 16) for end in row[1:3]) for row in tcp}
    return found | {f"socket:[{row[6]}]": () for row in _table("unix") if row[5:6] == ["03"]}


def _table(name: str) -> list[list[str]]:
    with suppress(OSError):
        return [row.split() for row in Path("/proc/net", name).read_text(errors="replace").splitlines()[1:]]
    return []
