"""The interface of a runtime. The defaults suit one whose workload is a plain descendant of the agent."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from rcclab.host import commands, logins
from rcclab.launch import Container, Mount
from rcclab.protocol import Assignment
from rcclab_analysis.errors import CheckError

SCRATCH_INSIDE = "/rcclab-scratch"
# When SLURM_LOCALID is set, JAX takes one GPU a node, even when it is given a coordinator.
SCHEDULER_PREFIXES = ("SLURM_", "SLURMD_", "SUBMITIT_", "PMI_", "PMIX_")


class Image(Struct, frozen=True, kw_only=True):
    """An image that is ready on this node."""

    reference: str = ""
    id: str | None = None
    lasting_names: tuple[str, ...] = ()
    """Names that still mean this image after its tag or link has moved."""
    env: dict[str, str] = {}
    """The image's own variables. Appended path variables start from these."""
    mounts: tuple[Mount, ...] = ()
    """The files in which a built arm differs from the image file that it shares with the others."""
    workdir: str | None = None
    """The image's WORKDIR, for a runtime that would not start there by itself."""
    hard_limits: dict[str, int] = {}
    """The job's finite hard limits on this node, for a runtime that fails when it is asked for more."""


class Task(Struct, frozen=True, kw_only=True):
    """One rank's workload."""

    owner: str
    argv: tuple[str, ...]
    env: dict[str, str] = {}
    append: dict[str, str] = {}
    """Text to append to path variables, for a runtime that learns the image's values only inside the container."""
    prepend: dict[str, str] = {}
    """Likewise, text to put before them."""
    variables: dict[str, str] = {}
    """The part of `env` that is known only at run time: the rank's number, the coordinator and the scratch folder."""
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
    """Limits that the agent sets, for a runtime whose workload inherits them."""


class Runtime(ABC):
    appends_inside = False
    """Whether it appends `Task.append` inside the container, because it cannot report `Image.env`."""
    leaves_job = False
    """Whether the workload runs outside the job's control group, so that Slurm does not restrict its GPUs."""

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
        """Return the command to start. This is pure: the dry run prints it."""

    def scratch_inside(self, scratch: str) -> str:
        """Where the workload sees its scratch folder."""
        return SCRATCH_INSIDE

    def root_pid(self, task: Task, started: int) -> int | None:
        """The host's pid of the process that all the workload descends from, or None while there is none."""
        return started

    def run_inside(self, task: Task, argv: Sequence[str], timeout: float) -> bytes | None:
        """Run a command in the container and return its output, to read what the host may not."""
        return None

    def ran_out_of_memory(self, task: Task) -> bool:
        return False

    def remove(self, owner: str) -> None:
        """End and remove whatever of an agent's workload is not its descendant."""
        self.remove_leftovers(lambda other: other == owner)

    def reclaim(self, image: Image, *paths: Path) -> None:  # noqa: B027
        """Make the user the owner of files that the container wrote as another user."""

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
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}"]
    fields += ["readonly"] if mount.read_only else []
    quoted = ('"' + field.replace('"', '""') + '"' if set(field) & set(',"\n') else field for field in fields)
    return "--mount=" + ",".join(quoted)


def run_runtime(argv: Sequence[str], timeout: float | None = 60, cwd: Path | None = None) -> str:
    """Return the output of one of a runtime's commands, or raise CheckError."""
    try:
        return commands.output([logins.reveal(word) for word in argv], timeout=timeout, cwd=cwd)
    except commands.CommandNotFoundError:
        raise CheckError(f"{argv[0]} is not on this node's PATH. Install it, or choose another `runtime`.") from None
