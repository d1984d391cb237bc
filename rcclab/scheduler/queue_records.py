"""What Slurm says of a job or a node, whichever way it was asked."""

import os
import re
from collections.abc import Iterator

from msgspec import Struct

from rcclab_analysis.errors import CheckError

_ENDED = frozenset(
    ["BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"]
)


class SlurmUnavailableError(CheckError):
    """Slurm is absent or gave no answer. That says nothing about any job."""


class Job(Struct, frozen=True, kw_only=True):
    id: str
    """`12`, or `12_3` for an array's element."""
    state: str
    """Slurm's word with no suffix, such as `PENDING`, `COMPLETING` or `CANCELLED`."""
    reason: str = ""
    """Why it waits or ended, such as `Resources` or `TimeLimit`. It may be empty."""
    nodes: str = ""
    """A node list such as `n[1-2]`, empty until the job starts."""
    restarts: int = 0
    seconds_left: int | None = None
    """Of its time limit. None without a limit, and once it has ended."""
    exit_code: int | None = None
    """As a shell gives it, so 128 + N for signal N. None until it has ended."""

    @property
    def active(self) -> bool:
        """Whether it may still run. An unknown state counts as active, so that no live job is taken for dead."""
        return self.state not in _ENDED


class SlurmNode(Struct, frozen=True, kw_only=True):
    name: str
    address: str
    """NodeAddr: an IP address, or a name that resolves to one. The node's own name need not resolve."""
    state: str
    """With its flags, such as `IDLE+DRAIN`."""
    partitions: tuple[str, ...] = ()
    gpus: int = 0
    """As a generic resource. Some sites declare none on nodes that have GPUs."""
    cpus: int = 0
    """Less those that are set aside for the system."""
    memory: int = 0
    """In MiB, less what is set aside for the system."""


class Partition(Struct, frozen=True, kw_only=True):
    """Its limits for one job. None is unlimited. CPUs and memory are for each node, and memory is in MiB."""

    name: str
    default: bool = False
    state: str = "UP"
    min_nodes: int = 0
    max_nodes: int | None = None
    max_seconds: int | None = None
    max_cpus: int | None = None
    max_memory: int | None = None
    max_memory_per_cpu: int | None = None
    default_memory: dict[str, int] = {}
    """What a job gets that asks for none: for each `GPU`, `CPU` or `Node`."""
    sets_cpus_per_gpu: bool = False
    """Whether the site has a DefCpuPerGPU of its own."""


class GpuGrant(Struct, frozen=True):
    """The GPUs of a running job."""

    counts: tuple[int, ...]
    """On each node. Nodes with the same grant count once."""
    reaches_steps: bool
    """Whether a step gets them without asking. It gets none from `--exclusive`, and the job's total from `--gpus`."""


Listing = list[tuple[str, Job]]
"""Jobs, each with its own number: the SLURM_JOB_ID inside it, which an array's element has beside `12_3`."""


def exit_code(status: str) -> int:
    """Read Slurm's `code:signal`, or the bare wait status that older releases of squeue print."""
    if ":" in status:
        code, signal = map(int, status.split(":"))
    else:
        code, signal = os.WEXITSTATUS(int(status) & 0xFFFF), int(status) & 0x7F
    return 128 + signal if signal else code


def elements(job_id: str) -> Iterator[str]:
    """Spell out an id such as `12_[0,4-8:2%1]`, which is how Slurm keeps the elements that have not started."""
    array, bracket, indexes = job_id.partition("_[")
    if not bracket:
        yield job_id
    for first, last, step in re.findall(r"(\d+)(?:-(\d+))?(?::(\d+))?", indexes.partition("%")[0]):
        yield from (f"{array}_{index}" for index in range(int(first), int(last or first) + 1, int(step or 1)))
