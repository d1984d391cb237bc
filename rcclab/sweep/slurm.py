"""The `slurm` and `build` keys."""

import math
import re

from msgspec.structs import replace

from rcclab.launch import SBATCH_KEYS, BuildJob, SlurmOptions
from rcclab.sweep import values
from rcclab.sweep.tree import Node, merge

_RESERVED = {
    **{name: f"Set slurm.{name} instead." for name in (*SBATCH_KEYS, "exclusive")},
    "gpus-per-node": "Set slurm.gpus_per_node instead.",
    "time": "Set the sweep's or the cell's time instead.",
    "nodes": "Set the cell's nodes instead.",
    "array": "Each cell is one element; max_parallel limits how many run at once.",
    "job-name": "Set the sweep's name instead.",
    **dict.fromkeys(("ntasks", "ntasks-per-node"), "rcclab starts one rank on each node."),
    **dict.fromkeys(("output", "error", "open-mode"), "The job's output goes to the results folder."),
    **dict.fromkeys(("dependency", "kill-on-invalid-dep"), "rcclab chains its own jobs."),
    "signal": "A signal would reach the workload and end it.",
    **dict.fromkeys(("wrap", "wait", "test-only"), "rcclab submits a script of its own, and returns at once."),
}
# These choose the nodes of the timed runs. A build that inherited them would queue for, and then occupy, GPU nodes.
_RUNS_ONLY = ("reservation", "constraint", "nodelist", "exclusive", "gpus_per_node", "directives")


def read_slurm(node: Node, seconds: int) -> SlurmOptions:
    named = {name: ",".join(_word(item) for item in node[name].items()) or None for name in SBATCH_KEYS}
    if isinstance(node["constraint"].value, tuple):
        raise node["constraint"].wrong("one expression", "Join features with & or |, and put it in quotes.")
    options = SlurmOptions(
        seconds=seconds,
        exclusive=values.flag(node["exclusive"], default=True),
        gpus_per_node=_gpus(node["gpus_per_node"]),
        setup=tuple(line for text in values.texts(node["setup"]) for line in text.splitlines()),
        directives=_directives(node["directives"]),
    )
    return replace(options, **named)


def read_build(node: Node, slurm: Node) -> BuildJob:
    """The build job takes the sweep's account, partition and set-up, but not what picks the runs' nodes.

    It takes a whole node, unless the user says how many cores and how much memory it gets: linking RCCL needs up to
    32 GB, and Docker builds outside the job's control group, where it would crowd out other jobs.
    """
    asked = {name for name, _ in _directives(node["directives"])}
    sized = asked & {"cpus-per-task", "cpus-per-gpu", "mincpus"} and asked & {"mem", "mem-per-cpu", "mem-per-gpu"}
    default = Node({"exclusive": Node("false" if sized else "true", node.place)}, node.place)
    options = merge(merge(default, slurm.without(*_RUNS_ONLY)), Node(node.entries(), node.place, path="build"))
    seconds = job_seconds(node["time"], BuildJob().slurm.seconds)
    return BuildJob(slurm=read_slurm(options, seconds), proxy=values.optional(node["proxy"], values.line))


def job_seconds(node: Node, default: int) -> int:
    return math.ceil(values.seconds(node)) if node else default


def _word(node: Node) -> str:
    text = values.line(node)
    if " " in text:
        raise node.wrong("a value without spaces", "Separate several names with commas.")
    return text


def _gpus(node: Node) -> int | None:
    if not node or node.text().lower() in ("false", "off", "no", "none"):
        return None
    return values.count(node, 0, 1024) or None


def _directives(node: Node) -> tuple[tuple[str, str], ...]:
    """Read `{mem: 0, requeue: true}`, or sbatch's own spelling as a list: `[--mem=0, --requeue]`."""
    found: dict[str, str] = {}
    if isinstance(node.value, dict):
        for name, child in node.entries().items():
            word = "" if child.quoted else child.text().lower()
            if word == "true" or child.value == "":
                found[_directive_name(name, child)] = ""
            elif child and word != "false":
                found[_directive_name(name, child)] = values.line(child)
    else:
        for item in node.items():
            name, *value = re.split(r"[= ]", values.line(item), maxsplit=1)
            found[_directive_name(name, item)] = "".join(value)
    return tuple(found.items())


def _directive_name(typed: str, node: Node) -> str:
    name = typed.removeprefix("--").replace("_", "-")
    if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
        raise node.error(f"{typed!r} is not the long name of an sbatch option, such as mem or mail-type.")
    # sbatch accepts any unique prefix of an option. `gpus` is a whole option, not a prefix of gpus-per-node.
    abbreviated = (option for option in _RESERVED if option.startswith(name) and name != "gpus")
    reserved = name if name in _RESERVED else next(abbreviated, None)
    if reserved:
        raise node.error(f"--{reserved} cannot be a free-form directive. {_RESERVED[reserved]}")
    return name
