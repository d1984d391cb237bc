"""What an agent asks of a runtime. The defaults suit one whose workload is a plain descendant of the agent."""

import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from rcclab.launch import Container, Mount
from rcclab.protocol import Assignment
from rcclab_analysis.errors import CheckError

SCRATCH_INSIDE = "/rcclab-scratch"
_SAID_LIMIT = 340
"""The cause stands last in a long message, and an event has room for little more."""
# With SLURM_LOCALID in sight JAX takes one GPU a node, even when it is given a coordinator.
SCHEDULER_PREFIXES = ("SLURM_", "SLURMD_", "SUBMITIT_", "PMI_", "PMIX_")


class ToolError(CheckError):
    """A command failed or hung. The message has its own words, and no advice."""


class Image(Struct, frozen=True, kw_only=True):
    """An image that is ready on this node."""

    reference: str = ""
    id: str | None = None
    env: dict[str, str] = {}
    """The variables that the workload has unless they are set, which path variables are appended to."""
    workdir: str | None = None
    """The image's own, for a runtime that would not start there by itself."""
    hard_limits: dict[str, int] = {}
    """The job's finite ones on this node, for a runtime that must be told no more than these."""


class Task(Struct, frozen=True, kw_only=True):
    """One rank's workload."""

    owner: str
    argv: tuple[str, ...]
    env: dict[str, str] = {}
    append: dict[str, str] = {}
    """Tails of path variables, for a runtime that learns the image's values only inside the container."""
    secrets: tuple[str, ...] = ()
    workdir: str | None = None
    image: Image = Image()
    container: Container = Container()
    scratch: str
    """The node-local folder, as the host names it."""
    mpi: bool = False
    gpu_vendor: str | None = None


class Invocation(Struct, frozen=True, kw_only=True):
    """The process that the agent starts."""

    argv: tuple[str, ...]
    env: dict[str, str]
    cwd: str | None = None
    ulimits: dict[str, int] = {}
    """For the agent to set, where the runtime passes its own limits on."""


class Runtime(ABC):
    appends_inside = False
    """Whether it takes `Task.append`, in the place of giving `Image.env`."""
    inherits_limits = True
    """Whether the workload's limits are bounded by the job's."""
    leaves_job = False
    """Whether the workload runs outside the job's control group, where Slurm keeps it from no GPU."""

    def check(self, host_env: Mapping[str, str]) -> None:  # noqa: B027
        """Raise CheckError unless this node can start containers at all. It must be quick."""

    def caveats(self, container: Container) -> list[str]:
        """Name each setting that will not be honoured, or raise CheckError if a run would be wrong without it."""
        return []

    @abstractmethod
    def prepare(self, assignment: Assignment, host_env: Mapping[str, str]) -> Image:
        """Make the arm's image ready on this node, or raise CheckError."""

    @abstractmethod
    def invocation(self, task: Task, host_env: Mapping[str, str]) -> Invocation:
        """Say what to start. This is pure: the dry run prints it."""

    def scratch_inside(self, scratch: str) -> str:
        """Where the workload sees its scratch folder."""
        return SCRATCH_INSIDE

    def root_pid(self, task: Task, started: int) -> int | None:
        """The host's pid of the process that all the workload descends from, or None while there is none."""
        return started

    def run_inside(self, task: Task, argv: Sequence[str], timeout: float) -> bytes | None:
        """Return what a command prints inside the container, for a look that the host does not allow."""
        return None

    def ran_out_of_memory(self, task: Task) -> bool:
        return False

    def remove(self, task: Task) -> None:  # noqa: B027
        """End and remove whatever is not a descendant of the agent."""

    def reclaim(self, image: Image, folder: Path) -> None:  # noqa: B027
        """Give the user the files that the container wrote as someone else."""

    def remove_leftovers(self, is_dead: Callable[[str], bool]) -> list[str]:
        """Remove this user's containers whose owner is dead, and return their names."""
        return []


def unapplied_privileges(runtime: str, container: Container) -> list[str]:
    """The caveat of a runtime whose workload has the user's own rights."""
    asked = {"privileged": container.privileged, "groups": container.groups, "capabilities": container.capabilities}
    keys = ", ".join(f"container.{key}" for key, value in asked.items() if value)
    return [f"runtime {runtime} runs the workload with your own rights, so it does not apply {keys}"] if keys else []


def mount_option(mount: Mount) -> str:
    """`--mount` refuses a missing source, where `-v` would make an empty folder of it. Its value is one CSV record."""
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}", *(["readonly"] * mount.read_only)]
    quoted = ('"' + field.replace('"', '""') + '"' if set(field) & set(',"\n') else field for field in fields)
    return "--mount=" + ",".join(quoted)


def run_tool(argv: Sequence[str], timeout: float | None = 60, cwd: Path | None = None) -> bytes:
    """Return a runtime command's output, or raise CheckError with what it said."""
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, cwd=cwd)
    except FileNotFoundError:
        raise CheckError(f"{argv[0]} is not on this node's PATH. Install it, or choose another `runtime`.") from None
    except subprocess.TimeoutExpired:
        raise ToolError(f"`{argv[0]} {argv[1]}` did not answer within {timeout:g} s") from None
    if done.returncode:
        said = (done.stderr or done.stdout).decode(errors="replace").strip()
        raise ToolError(f"`{argv[0]} {argv[1]}` failed: {said[-_SAID_LIMIT:]}")
    return done.stdout
