"""What is known of one process of a workload, and `probe-N.json`, which holds that for a rank."""

from typing import Literal

from msgspec import Struct

from rcclab_analysis.results.records import Library


class MappedLibrary(Library, frozen=True, kw_only=True):
    loaded_as: str | None = None
    """The path that the loader was given, which may lead through links."""

    @property
    def library(self) -> Library:
        return Library(path=self.path, sha256=self.sha256, build_id=self.build_id)


class World(Struct, frozen=True):
    """The processes that train together, as the framework counts them."""

    framework: Literal["torch", "jax"]
    rank: int
    size: int


class Code(Struct, frozen=True, kw_only=True):
    """Whose code a Python process runs."""

    prefix: str
    """Its venv or installation."""
    folder: str
    """Its working folder."""
    modules: dict[str, str] = {}
    """The file of `__main__`, and of each top-level module that is not Python's own."""
    path: dict[str, str | None] = {}
    """The folders of its PATH that exist, each with the prefix of the Python environment that it belongs to."""


class ProcessReport(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The probe writes one for its own process. For a process with no probe, the agent fills in what it can."""

    name: str = ""
    """It names the probe's files, and is empty for a process that was read from outside."""
    pid: int = 0
    parent: int = 0
    """Both as the container numbers them."""
    program: str = ""
    """A digest of the command line, which the workers of one program share."""
    forked: bool = False
    born: float = 0.0
    first_step: float | None = None
    ended: float | None = None
    """None while it runs, and if it was killed."""
    raised: bool = False
    role: Literal["optimizer", "printer", "relay"] | None = None
    """It stepped an optimizer, printed step lines of its own, or printed some that may be another process's."""
    steps: int = 0
    env: dict[str, str | None] | None = None
    """The watched variables that are known, at its first step. None if the process was never looked at."""
    started_with: dict[str, str | None] = {}
    libraries: tuple[MappedLibrary, ...] | None = None
    world: World | None = None
    may_join_otherwise: bool = False
    """It has imported a package such as Horovod, whose world the probe cannot see."""
    versions: dict[str, str] = {}
    files: tuple[str, ...] = ()
    """The Python files that it imported, other than those of installed packages."""
    code: Code | None = None
    peak_memory: int | None = None
    losses: tuple[float | Literal["nan"] | None, ...] = ()
    """One for each step of its optimizer."""
    line_offset: int | None = None
    """What to add to the number in one of its step lines to get the optimizer's count."""
    captured: bool = False
    """Its step was captured in a CUDA graph, so the probe saw only the steps before that."""

    @property
    def makes_steps(self) -> bool:
        return self.role in ("optimizer", "printer")


class SettingNames(Struct, frozen=True, omit_defaults=True):
    """Which NCCL_* and RCCL_* names the workload's code holds. Code cannot read a variable whose name it lacks."""

    library: tuple[str, ...] = ()
    """All those of the library and its plugins. It is empty if they could not be read."""
    others: tuple[str, ...] = ()
    """Those of the sweep's variables that only some other file holds."""


class RankReport(Struct, frozen=True, kw_only=True, omit_defaults=True):
    processes: tuple[ProcessReport, ...] = ()
    logged: dict[str, Library] = {}
    """The file behind each path that the library's banner gave for itself, where the agent looked it up."""
    variables: dict[str, str] = {}
    """The run's own variables on this rank, which an expanded setting may name."""
    setting_names: SettingNames = SettingNames()
    doubt: str = "its agent left no record of the workload's processes"
    """Why the trainer, its library or one of its variables is not known, where it is not."""
