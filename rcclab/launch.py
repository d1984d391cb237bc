"""`launch.json`: the half of the resolved plan that says how to run it. Host paths are absolute, times in seconds."""

import shutil
from typing import Literal

from msgspec import Struct

from rcclab_analysis.errors import InputError
from rcclab_analysis.results.files import read_record
from rcclab_analysis.results.layout import Folder

RuntimeName = Literal["docker", "podman", "apptainer", "pyxis", "none"]


def is_library_variable(name: str) -> bool:
    return name.startswith(("NCCL_", "RCCL_"))


class RuntimeTraits(Struct, frozen=True, kw_only=True):
    """What planning and judging need to know of a runtime. How it starts a workload is in runtimes/."""

    has_container: bool = True
    is_engine: bool = False
    """Whether it has Docker's command line and exit codes, builds images, and starts each container afresh."""
    has_daemon: bool = False
    """Whether its containers belong to a daemon, and so are outside the job's limits."""
    runs_image_files: bool = False
    passes_pmi: bool = False
    """Whether an MPI program in it can reach srun's PMI."""


RUNTIMES = {
    "docker": RuntimeTraits(is_engine=True, has_daemon=True),
    "podman": RuntimeTraits(is_engine=True),
    "apptainer": RuntimeTraits(runs_image_files=True, passes_pmi=True),
    "pyxis": RuntimeTraits(runs_image_files=True),
    "none": RuntimeTraits(has_container=False, passes_pmi=True),
}
ENGINES = tuple(name for name, traits in RUNTIMES.items() if traits.is_engine)
SBATCH_KEYS = ("partition", "account", "qos", "reservation", "constraint", "nodelist", "exclude")
"""The keys that have the same name in a sweep, in SlurmOptions and for sbatch."""


class SlurmOptions(Struct, frozen=True, kw_only=True):
    """What a job asks of Slurm, beside its node count. None leaves the choice to the site."""

    seconds: int = 3600
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    reservation: str | None = None
    constraint: str | None = None
    nodelist: str | None = None
    exclude: str | None = None
    exclusive: bool = True
    gpus_per_node: int | None = None
    """None leaves the directive out, since a partition without GPU GRES rejects it."""
    setup: tuple[str, ...] = ()
    """Shell lines that the job runs first, such as `module load`."""
    directives: tuple[tuple[str, str], ...] = ()
    """Further sbatch options: the long name without its dashes, and the value, which is empty for a bare flag."""


class Mount(Struct, frozen=True, kw_only=True):
    source: str
    target: str
    read_only: bool = False


class Container(Struct, frozen=True, kw_only=True):
    """What a rank's container gets, in words that each runtime translates. It shares the host's network and IPC."""

    mounts: tuple[Mount, ...] = ()
    devices: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    capabilities: tuple[str, ...] = ()
    privileged: bool = False
    ulimits: dict[str, int] = {}
    """By name, such as `nofile` and `memlock`. -1 is unlimited."""
    args: tuple[str, ...] = ()
    """Passed to the runtime as they are."""


class Budgets(Struct, frozen=True, kw_only=True):
    """How long the watchdog lets each phase take."""

    image: float = 1800.0
    gpus: float | None = 300.0
    """How long a run waits for its GPUs to be free. None takes no notice of who else is on them."""
    startup: float = 1800.0
    clique: float = 300.0
    step: float | None = None
    """None learns it from the run's own steps."""
    shutdown: float = 120.0
    heartbeat: float = 60.0
    """How long an agent may be silent."""


class Recipe(Struct, frozen=True, kw_only=True):
    """How to make an arm's image, or its library alone when there is no base image.

    With `commit` the library is built, with `library` it is copied, and with neither it stays the stock one.
    """

    base_image: str | None = None
    repo: str = "https://github.com/ROCm/rocm-systems.git"
    commit: str | None = None
    """A commit, branch or tag as typed. `submit` pins it to a whole hash."""
    cmake: tuple[str, ...] = ()
    gpu_targets: tuple[str, ...] = ()
    library: str | None = None
    """A path or an address, of the library or of an archive that holds it. `submit` pins it to a copy."""
    rdma_core: str | None = None
    rdma_core_repo: str = "https://github.com/linux-rdma/rdma-core.git"
    primus: str | None = None
    primus_repo: str = "https://github.com/AMD-AGI/Primus.git"
    primus_hooks: tuple[str, ...] = ()
    """Primus hooks whose packages are installed once in the image, such as `pretrain/megatron`."""
    library_name: str = "librccl.so"


class Source(Struct, frozen=True, kw_only=True):
    """A commit of the user's own code, in whose checkout the workload starts."""

    repo: str
    commit: str
    """A commit, branch or tag as typed. `submit` pins it to a whole hash."""


class ArmLaunch(Struct, frozen=True, kw_only=True):
    name: str
    image: str | None = None
    """The image to run as it is. With a recipe, the image that the recipe makes runs in its place."""
    recipe: Recipe | None = None
    source: Source | None = None


class Profile(Struct, frozen=True, kw_only=True):
    """How a program's profiled run differs from a timed one."""

    argv: tuple[str, ...]
    env: dict[str, str] = {}
    expanded: tuple[str, ...] = ()
    """These two add to the program's own."""
    skip: int
    steps: int
    """After `skip` steps, this many are traced."""
    hook: bool = False
    """Whether the agent must have rcclab's probe trace it, since the framework has no switch for its profiler."""


class Program(Struct, frozen=True, kw_only=True):
    """What each rank of one arm runs in one cell."""

    argv: tuple[str, ...]
    smoke_argv: tuple[str, ...] | None = None
    """The same with only a few steps, when the sweep asks for a smoke run."""
    workdir: str | None = None
    """For an arm with a `source`, it is relative to the checkout."""
    checkout: str | None = None
    """The folder of the arm's `source`. It is set when a job starts."""
    env: dict[str, str] = {}
    append: dict[str, str] = {}
    """Path variables: text to put after the value that the image or the host has, with a colon between."""
    prepend: dict[str, str] = {}
    """Likewise, text to put before it."""
    aliases: dict[str, str] = {}
    """Further names for the variables that are known only at run time, such as `{"PET_NODE_RANK": "NODE_RANK"}`."""
    varied: tuple[str, ...] = ()
    """The names in `env` that differ between arms or cells, and so must be proved to arrive."""
    expanded: tuple[str, ...] = ()
    """The words of `argv` and values of `env` in which the agent replaces the run's variables, such as `$NODE_RANK`."""
    profile: Profile | None = None
    """Set where the sweep asks for explanations, and the workload can be profiled."""


class CellLaunch(Struct, frozen=True, kw_only=True):
    slurm: SlurmOptions = SlurmOptions()
    programs: tuple[Program, ...]
    """One for each arm, in order."""
    budgets: Budgets = Budgets()
    step_pattern: str | None = None
    success_markers: tuple[str, ...] = ()
    mpi: str | None = None
    """srun's `--mpi` type, for a workload that finds its peers through PMI."""
    gpu_ranks: int | None = None
    """How many ranks the collectives library must report: nodes × GPUs."""


class Site(Struct, frozen=True, kw_only=True):
    """What the cluster profile says of its nodes."""

    gpus: int = 0
    gpu_vendor: Literal["amd", "nvidia"] | None = None
    rdma: bool = False
    """Whether a run on several nodes must use RDMA."""
    interface: str | None = None
    """The interface whose address the coordinator gets. None takes the address that Slurm has for the node."""
    scratch: str | None = None
    """A node-local folder. None takes the node's temporary folder."""
    max_output: int = 1 << 30
    """The most bytes that are kept of a rank's scratch folder."""
    max_log: int = 2 << 30
    """The most bytes that a rank may print in a run."""
    cache: str
    """The shared folder of sources and images."""


class BuildJob(Struct, frozen=True, kw_only=True):
    slurm: SlurmOptions = SlurmOptions(seconds=4 * 3600)
    proxy: str | None = None


class Launch(Struct, frozen=True, kw_only=True):
    """`arms` and `cells` stand in the order of the plan's."""

    directory: str = "/"
    """The sweep file's folder, where the set-up lines run."""
    runtime: RuntimeName = "none"
    site: Site
    container: Container = Container()
    secrets: tuple[str, ...] = ()
    """Names only. The values travel in the job's environment."""
    library_name: str = "librccl.so"
    source_files: dict[str, bool] = {}
    """Whether the arms' sources differ in each file. Others than Python are listed if they differ, or are named."""
    login_files: tuple[str, ...] = ()
    """The sweep file and profile, from which `resume` reads the passwords of addresses again."""
    max_parallel: int = 1
    retries: int = 1
    probe: bool = True
    build: BuildJob = BuildJob()
    arms: tuple[ArmLaunch, ...]
    cells: tuple[CellLaunch, ...]

    @property
    def engine(self) -> str:
        """What builds the arms' images."""
        return self.runtime if self.runtime in ENGINES else installed_engine()


def installed_engine() -> str:
    """Return this machine's container engine. With none it is Docker, which the error will then name."""
    return next(filter(shutil.which, ENGINES), "docker")


def read_launch(folder: Folder) -> Launch:
    if launch := read_record(folder.launch, Launch):
        return launch
    raise InputError(f"{folder.path} has no launch.json, so it can be read but not run. Submit its sweep.yaml anew.")
