"""What a cell's driver and its rank agents tell each other.

The driver writes an `Assignment` to the run's folder, and sends `Command` lines to all agents on srun's stdin. The end
of that input means "clean up and exit". Agents send `Event` lines on stdout, each so short that srun never splices two.
"""

from functools import reduce
from operator import or_
from typing import Literal

from msgspec import Struct, json
from msgspec.structs import replace

from rcclab.launch import Container, Launch, Program, RuntimeName, Site, is_library_variable
from rcclab.profiling.switches import profiled
from rcclab_analysis.logs.count import Count
from rcclab_analysis.results.plan import Cell
from rcclab_analysis.results.records import Arrival, Build, Purpose

BEAT_SECONDS = 1.0
FINISH_SECONDS = 30.0
"""How long the probes get to read their losses from the devices."""
INSPECT_SECONDS = 60.0
"""How long the driver waits for the answers to `Inspect`. The agents work side by side."""
TEXT_LIMIT = 400


class Assignment(Struct, frozen=True, kw_only=True):
    """All that an agent needs for one run. It holds the names of secrets, never their values."""

    nodes: int
    program: Program
    runtime: RuntimeName
    image: str | None = None
    build: Build | None = None
    container: Container = Container()
    site: Site
    secrets: tuple[str, ...] = ()
    library_name: str = "librccl.so"
    watched: tuple[str, ...] = ()
    """The variables to look for in the trainer's own environment."""
    steps: int | None = None
    """How many the run must make, if that is known."""
    step_pattern: str | None = None
    success_markers: tuple[str, ...] = ()
    mpi: str | None = None
    remove_leftovers: bool = False
    gpu_wait: float | None = None
    """How long to wait for the GPUs to be free. None takes no notice of who else is on them."""
    step_times: int = 0
    """For how many of the first step lines the driver wants a `StepTime`."""
    probe: bool = True
    steps_from: Literal["lines", "probe"] | None = None
    """None takes the probe's steps until the trainer prints a step line."""

    @property
    def needs_probe(self) -> bool:
        """A profiled run needs the probe for its tracer, even where it is to report nothing."""
        return self.probe or bool(self.program.profile and self.program.profile.hook)


class Start(Struct, frozen=True, tag=True):
    address: str
    port: int


class Look(Struct, frozen=True, tag=True):
    """The run has made its first step: look at the processes that print none."""


class Finish(Struct, frozen=True, tag=True):
    """The run is about to be ended: have the probes read their losses while every rank is still alive."""


class Inspect(Struct, frozen=True, tag=True):
    """Say where the trainers are. The run goes on."""

    number: int
    deep: bool
    """Also ask RAS and the flight recorder, and read native frames, which pauses the trainers."""
    save: bool = False
    """Also write the rank's evidence file."""


Command = Start | Look | Finish | Inspect


class Event(Struct, frozen=True, tag=True, omit_defaults=True):
    rank: int


class Hello(Event, frozen=True):
    node: str
    host: str
    step_id: str | None = None


class Ready(Event, frozen=True):
    """The image is there. Rank 0 adds the coordinator's port, and its address if the site names an interface."""

    image_id: str | None = None
    port: int | None = None
    address: str | None = None


class Beat(Event, frozen=True):
    pass


class Progress(Event, frozen=True):
    """A step, a table row or a success marker."""

    count: Count = Count()
    lines: int = 1
    """How many step lines came at once."""
    seconds: float | None = None
    """The time that the last of them gave."""
    marker: bool = False
    maybe_evaluation: bool = False
    """The lines have a word like `eval`, and none without one has come yet. The count starts again if one does."""
    arrival: Arrival | None = None
    by_probe: bool = False


class StepTime(Event, frozen=True):
    """One for each new step line, for a driver that may stop the run early."""

    done: int
    seconds: float | None = None
    by_probe: bool = False


class Output(Event, frozen=True):
    """The workload is printing lines that are not training steps."""

    evaluation: bool = False


class Relaunched(Event, frozen=True):
    """The step numbers fell back, and a new process prints them."""


class LogClosed(Event, frozen=True):
    """A shared file system may show the driver the whole log only later."""

    size: int


class Stuck(Event, frozen=True):
    key: str
    line: str


class Unstuck(Event, frozen=True):
    key: str | None = None


class Sample(Event, frozen=True):
    """The state, from /proc, of a workload that is making no steps."""

    busy: bool = False
    open_files: int | None = None
    file_limit: int | None = None


class AwaitingGpus(Event, frozen=True):
    pass


class Stranger(Event, frozen=True):
    """A process that is not this rank's holds one of the job's GPUs."""

    pid: int
    text: str


class CounterChange(Event, frozen=True):
    device: str
    counter: str
    change: int
    is_fault: bool = False
    """No arm can cause it, so the run does not count."""


class CountersRead(Event, frozen=True):
    """Every change has been sent. They were counted over this many seconds."""

    seconds: float


class Remark(Event, frozen=True):
    text: str


class Trouble(Event, frozen=True):
    """The agent knows that the run cannot count."""

    cause: str
    text: str
    recurs: bool = False
    ends_cell: bool = False


class Exit(Event, frozen=True):
    code: int
    out_of_memory: bool = False


class EvidencePart(Event, frozen=True):
    """A piece of the answer to `Inspect`, which is a compressed `RankEvidence`. The last piece is empty."""

    number: int
    data: bytes = b""


class Finished(Event, frozen=True):
    """The answer to `Finish`."""


class Terminated(Event, frozen=True):
    """The agent got a signal to stop."""


class Done(Event, frozen=True):
    """The agent has cleaned up, and exits."""


def event_decoder() -> json.Decoder[Event]:
    """Return a decoder of every kind of event."""
    return json.Decoder(reduce(or_, Event.__subclasses__()))


def assignment_for(
    launch: Launch, cell: Cell, arm: int, build: Build | None, *, purpose: Purpose = "timed"
) -> Assignment:
    spec = launch.cells[cell.index]
    watched = tuple(sorted({name for other in spec.programs for name in other.varied}))
    return Assignment(
        nodes=cell.nodes,
        program=_logging_settings(_program_for(spec.programs[arm], purpose), watched),
        runtime=launch.runtime,
        image=launch.arms[arm].image,
        build=build,
        container=launch.container,
        site=launch.site,
        secrets=launch.secrets,
        library_name=launch.library_name,
        watched=watched,
        step_pattern=spec.step_pattern,
        success_markers=spec.success_markers,
        mpi=spec.mpi,
        gpu_wait=spec.budgets.gpus,
        probe=launch.probe,
    )


def _logging_settings(program: Program, watched: tuple[str, ...]) -> Program:
    """Have the library log the variables that it reads, in every arm alike. It logs each once, and nothing per step."""
    if not any(map(is_library_variable, watched)) or {"NCCL_DEBUG", "NCCL_DEBUG_SUBSYS"} & set(watched):
        return program
    if program.env.get("NCCL_DEBUG", "").upper() not in ("INFO", "TRACE"):
        return replace(program, env=program.env | {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "ENV"})
    subsystems = program.env.get("NCCL_DEBUG_SUBSYS", "ENV")  # The library's default has it.
    if subsystems.startswith("^") or {"ENV", "ALL"} & set(subsystems.upper().split(",")):
        return program
    return replace(program, env=program.env | {"NCCL_DEBUG_SUBSYS": f"{subsystems},ENV".lstrip(",")})


def _program_for(program: Program, purpose: Purpose) -> Program:
    if purpose == "profiled":
        return profiled(program)
    argv = program.smoke_argv if purpose == "smoke" and program.smoke_argv else program.argv
    return replace(program, argv=argv, profile=None)
