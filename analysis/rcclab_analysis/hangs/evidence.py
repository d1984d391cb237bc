"""What is known of a run at one moment. The agents collect it, and `diagnose` reads it from files."""

from typing import Literal, NamedTuple

from msgspec import Struct

from rcclab_analysis.logs.joins import Join


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class Thread(Struct, frozen=True, cache_hash=True):
    frames: tuple[Frame, ...] = ()
    """Its Python frames, innermost first."""
    code: str = ""
    """The source line of the innermost one."""
    native: tuple[str, ...] | None = None
    """The native functions that this line called, innermost first. None means that they could not be read."""
    callees: tuple[str, ...] = ()
    """The module of each thing that this line calls, or "" where that is not known."""
    block: str = ""
    """The line that opens this line's block."""


class RecordedCall(Struct, frozen=True, array_like=True):
    """An entry of PyTorch's flight recorder."""

    group: str
    """It is the same text on every member of the process group."""
    sequence: int | None
    """None for a point-to-point call."""
    name: str
    shape: str
    """Its tensors' types and sizes, where all members must pass the same."""
    pending: bool


class ProcessGroup(NamedTuple):
    title: str
    size: int | None


class Recorder(Struct, frozen=True):
    """What matters of one process's flight recorder."""

    groups: dict[str, ProcessGroup]
    calls: tuple[RecordedCall, ...]
    """The oldest first."""
    frames: tuple[Frame, ...] = ()
    """Where its first pending call was made, if the dump has stacks."""


class ProcessState(Struct, frozen=True, kw_only=True):
    pid: int = 0
    """As the process itself knows it, which in a container is not the host's number."""
    world_rank: int | None = None
    state: Literal["live", "stopped", "in-io", "gone", "silent"] = "live"
    busy: bool = False
    holds_gil: bool = False
    exiting: bool = False
    """Its script has ended."""
    error: str | None = None
    """The exception that ended its script. The main thread's frames are then its traceback."""
    threads: tuple[Thread, ...] = ()
    """The main thread first."""
    workers: tuple[Thread, ...] = ()
    """The main threads of its data loader's processes."""
    recorder: Recorder | None = None

    @property
    def main(self) -> Thread:
        return self.threads[0] if self.threads else Thread()


class Member(Struct, frozen=True, array_like=True):
    """One rank of a communicator, as RAS reports it."""

    rank: int
    host: str
    pid: int
    counts: dict[str, int] | None
    """How many of each collective it has launched. None means that its process did not answer."""


class RasCommunicator(Struct, frozen=True):
    id: str
    size: int
    members: tuple[Member, ...]
    others: dict[str, int] | None = None
    """The counts of the ranks that are not among `members`. RAS's text lists only those that stand out."""


class RankEvidence(Struct, frozen=True, kw_only=True):
    """One node's part. With only a rank, it stands for a node of which nothing is known."""

    rank: int
    node: str = ""
    addresses: tuple[str, ...] = ()
    processes: tuple[ProcessState, ...] = ()
    """Its trainers, without their launchers and workers."""
    exit_code: int | None = None
    joins: tuple[Join, ...] = ()
    in_clique: bool = False
    """XLA has warned that it waits for a clique."""
    ras: tuple[RasCommunicator, ...] | None = None
    """The answer that it got from RAS, which covers the whole run."""
