"""Find the processes that may have printed a run's steps, from two snapshots of the workload. This is pure.

Such a process wrote something between the snapshots, its output leads to the log, and it did not merely pass on what
another process wrote. So a launcher, a finished preflight check and `tee` are all left out, whatever their size.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from rcclab.proof.probes import Role

# fmt: off
_FILTERS = frozenset((
    "tee", "cat", "tail", "head", "grep", "sed", "awk", "gawk", "mawk", "tr", "cut", "ts", "pv", "dd", "script",
    "unbuffer", "expect", "sleep", "mpirun", "mpiexec", "mpiexec.hydra", "hydra_pmi_proxy", "orterun", "prterun",
))
_CLIENTS = frozenset((
    "docker", "docker-compose", "podman", "nerdctl", "ctr", "kubectl", "srun", "sattach", "ssh", "pdsh", "nc", "socat",
))
# fmt: on
"""Programs that print the output of a process in another container, job step or machine."""
_STREAMS = ("pipe:", "socket:", "/dev/pts/")
_IDLE_SHARE = 0.1


class Traffic(NamedTuple):
    """Bytes that a process has read and written."""

    read: int = 0
    written: int = 0


class Process(Struct, frozen=True, kw_only=True):
    """One process in a snapshot. Open files go by the names that /proc gives them, such as `pipe:[12]`."""

    id: int
    parent: int
    name: str
    role: Role
    cpu_seconds: float = 0.0
    children_faults: int = 0
    """It rises whenever the process reaps a child."""
    main_thread: Traffic = Traffic()
    whole: Traffic = Traffic()
    """Of all its threads, and of the children that it has reaped."""
    outputs: frozenset[str] = frozenset()
    """Its stdout and stderr."""
    writes: frozenset[str] = frozenset()
    reads: frozenset[str] = frozenset()
    is_shell: bool = False
    has_gpu: bool = False
    connected: bool = False
    """Whether it has a connection to something other than the run's own ranks."""

    @property
    def may_train(self) -> bool:
        return self.name not in _FILTERS and self.name not in _CLIENTS


class Printer(NamedTuple):
    process: Process
    relays: bool = False
    """Whether it seems to pass on the output of a process that cannot be seen."""


def printers(now: Sequence[Process], before: Mapping[int, Process], seconds: float | None) -> list[Printer]:
    """Return those that may have printed a step since `before`, taken `seconds` ago, or ever if that is None."""
    traffic = {process.id: _traffic(process, before.get(process.id)) for process in now}
    writers = [process for process in now if traffic[process.id].written]
    parents = {process.id: process.parent for process in now}
    sources = {one.id: [other for other in writers if _feeds(other, one, parents)] for one in writers}
    feeding = {source.id for found in sources.values() for source in found}
    pending = [one for one in writers if one.id not in feeding and any(_is_stream(name) for name in one.outputs)]
    found = []
    for process in pending:
        if process.name in _CLIENTS:
            found.append(Printer(process, relays=True))
            continue
        pending += [source for source in sources[process.id] if source not in pending]
        passes_on = process.name in _FILTERS or (seconds is not None and _prints_what_it_reads(traffic[process.id]))
        if passes_on and sources[process.id]:
            continue
        # A trainer and its data loaders talk through pipes and sockets, which would make them all look like relays.
        has_forks = any(_are_forks(process, other) for other in writers)
        earlier = before.get(process.id)
        listens = passes_on or _only_listens(process, earlier, seconds) or _runs_commands(process, earlier)
        found.append(Printer(process, relays=not process.may_train or (listens and not (has_forks or process.has_gpu))))
    # A driver process may print for the workers below it, as Ray's and `mp.spawn`'s do.
    above = {printer.process.id for printer in found if not printer.process.has_gpu}
    on_gpus = [Printer(one) for one in now if one.has_gpu and above.intersection(ancestors(one.id, parents))]
    if any(printer.process.name in _CLIENTS for printer in found):  # Its trainer's GPU cannot be seen from here.
        return found
    return [printer for printer in (*found, *on_gpus) if printer.process.has_gpu] or found


def ancestors(pid: int, parents: Mapping[int, int]) -> Iterator[int]:
    while (pid := parents[pid]) in parents:
        yield pid


def _traffic(process: Process, earlier: Process | None) -> Traffic:
    """The kernel adds a reaped child's bytes to its parent's, so then only the main thread's count is its own."""
    if process.children_faults == (earlier.children_faults if earlier else 0):
        now, then = process.whole, earlier.whole if earlier else Traffic()
    else:
        now, then = process.main_thread, earlier.main_thread if earlier else Traffic()
    return Traffic(now.read - then.read, now.written - then.written)


def _are_forks(one: Process, other: Process) -> bool:
    alike = one.role.program == other.role.program and one.outputs == other.outputs
    return alike and one.role.depth != other.role.depth


def _feeds(source: Process, reader: Process, parents: Mapping[int, int]) -> bool:
    if source.role.program == reader.role.program and source.outputs == reader.outputs:
        return False  # A fork shares every pipe and file of its parent.
    # A pipe other than stdout and stderr carries data, such as a loader's batches. A log file may be on any descriptor.
    channels = source.outputs | {name for name in source.writes if name.startswith("/")}
    if any(not name.startswith("/dev/") for name in channels & reader.reads):
        return True
    # The two ends of a pty or a socket pair have different names, and a wrapper may reopen a log file for each read.
    return reader.id in ancestors(source.id, parents) and bool(source.outputs - reader.outputs - {"/dev/null"})


def _is_stream(name: str) -> bool:
    return name.startswith(_STREAMS)


def _prints_what_it_reads(traffic: Traffic) -> bool:
    """The bounds leave room for a prefix on each line, and for a copy in a file."""
    return traffic.read / 2 <= traffic.written <= traffic.read * 4


def _runs_commands(process: Process, earlier: Process | None) -> bool:
    """A program that starts another for each step has not made the step itself. A shell has no other way to wait."""
    return earlier is not None and process.children_faults != earlier.children_faults and not process.is_shell


def _only_listens(process: Process, earlier: Process | None, seconds: float | None) -> bool:
    """A filter does no work, and reads more than it prints. So may a client, though bytes from `recv` go uncounted."""
    busy = earlier and seconds and process.cpu_seconds - earlier.cpu_seconds > _IDLE_SHARE * seconds
    traffic = _traffic(process, earlier)
    return (process.connected or (earlier is not None and traffic.read > traffic.written)) and not busy
