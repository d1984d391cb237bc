"""What an agent asks of a runtime. The defaults suit one whose workload is a plain descendant of the agent."""

import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from rcclab.launch import Container
from rcclab.protocol import Assignment
from rcclab_analysis.errors import CheckError

SCRATCH_INSIDE = "/rcclab-scratch"


class Image(Struct, frozen=True, kw_only=True):
    """An image that is ready on this node."""

    reference: str = ""
    id: str | None = None
    env: dict[str, str] = {}
    """The variables that the workload has unless they are set, which path variables are appended to."""


class Task(Struct, frozen=True, kw_only=True):
    """One rank's workload."""

    owner: str
    argv: tuple[str, ...]
    env: dict[str, str] = {}
    secrets: tuple[str, ...] = ()
    workdir: str | None = None
    image: Image = Image()
    container: Container = Container()
    scratch: str
    """The node-local folder, as the host names it."""
    mpi: bool = False


class Invocation(Struct, frozen=True, kw_only=True):
    """The process that the agent starts."""

    argv: tuple[str, ...]
    env: dict[str, str]
    cwd: str | None = None
    ulimits: dict[str, int] = {}
    """For the agent to set, where the runtime passes its own limits on."""


class Runtime(ABC):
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


def run_tool(argv: Sequence[str], timeout: float | None = 60) -> bytes:
    """Return a runtime command's output, or raise CheckError with what it said."""
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, check=False)
    except FileNotFoundError:
        raise CheckError(f"{argv[0]} is not on this node's PATH. Install it, or choose another `runtime`.") from None
    except subprocess.TimeoutExpired:
        raise CheckError(f"`{argv[0]} {argv[1]}` did not answer within {timeout:g} s") from None
    if done.returncode:
        raise CheckError(f"`{argv[0]} {argv[1]}` failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
