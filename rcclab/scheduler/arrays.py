"""Group cells into job arrays, and choose each array's sbatch options. Pure, so the dry run can print them."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from rcclab.launch import SBATCH_KEYS, Launch, SlurmOptions
from rcclab_analysis.errors import InputError
from rcclab_analysis.results.plan import Cell, Plan

DEFAULT_MAX_ARRAY_SIZE = 1001
MEMORY_OPTIONS = frozenset(["mem", "mem-per-cpu", "mem-per-gpu"])

Directives = dict[str, str]
"""sbatch's long options, without their dashes. An empty value is a bare flag."""


class Array(Struct, frozen=True):
    cells: tuple[int, ...]
    nodes: int
    options: SlurmOptions
    lane: int
    """Arrays of one lane run one after another."""
    throttle: int


def by_shape(launch: Launch, cells: Sequence[Cell]) -> dict[tuple[int, SlurmOptions], list[Cell]]:
    """Group the cells by what they ask of Slurm: a number of nodes, and options."""
    shapes: dict[tuple[int, SlurmOptions], list[Cell]] = {}
    for cell in cells:
        shapes.setdefault((cell.nodes, launch.cells[cell.index].slurm), []).append(cell)
    return shapes


def plan_arrays(launch: Launch, cells: Sequence[Cell], max_size: int = DEFAULT_MAX_ARRAY_SIZE) -> list[Array]:
    """Make one array for each resource shape, split where it would pass the site's limit.

    Slurm's `%N` throttles a single array, so `max_parallel` is shared out among lanes.
    """
    size = max(max_size, 1)  # A site without arrays has 0, and a one-element array is a plain job.
    groups = [
        (tuple(cell.index for cell in alike[start : start + size]), *shape)
        for shape, alike in by_shape(launch, cells).items()
        for start in range(0, len(alike), size)
    ]
    lanes = min(len(groups), launch.max_parallel)
    slots = [1] * lanes
    for _ in range(min(launch.max_parallel, len(cells)) - lanes):
        slots[max(range(lanes), key=lambda lane: len(groups[lane][0]) / slots[lane])] += 1
    return [Array(*group, lane=index % lanes, throttle=slots[index % lanes]) for index, group in enumerate(groups)]


def job_name(plan: Plan) -> str:
    return "rcclab-" + "".join(letter if letter.isalnum() or letter in "._-" else "_" for letter in plan.name)[:60]


def directives(name: str, nodes: int, options: SlurmOptions, directory: str) -> Directives:
    """Return what a job asks of sbatch, except for its array, log and dependencies."""
    minutes, seconds = divmod(options.seconds, 60)
    chosen = {
        "job-name": name,
        "nodes": str(nodes),
        "ntasks-per-node": "1",
        "time": f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}",
        **{key: getattr(options, key) for key in SBATCH_KEYS},
        "exclusive": "" if options.exclusive else None,
        "mem": "0" if asks_for_all_memory(options) else None,
        "gpus-per-node": str(options.gpus_per_node) if options.gpus_per_node else None,
        "chdir": directory,
        "export": "ALL",  # Secrets travel in the job's environment.
        # submitit's own USR2 would reach every process of the step, and kill the workload. URG does nothing.
        "signal": "B:URG@90",
    }
    return {key: value for key, value in chosen.items() if value is not None} | dict(options.directives)


def asks_for_all_memory(options: SlurmOptions) -> bool:
    """`--exclusive` grants all of a node's CPUs, but only the memory that is asked for. The user's own choice wins."""
    return options.exclusive and not MEMORY_OPTIONS & dict(options.directives).keys()


def check_folder_name(folder: Path) -> None:
    """Refuse a results folder whose name Slurm or submitit would rewrite."""
    for text in ("%j", "%t", "%a", "%A", "\\", "\n"):
        if text in str(folder):
            raise InputError(f"Slurm cannot keep its logs under a path with {text!r} in it. Choose another --out.")
