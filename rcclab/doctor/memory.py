"""Whether a job gets enough memory. Slurm's default can be a few hundred megabytes."""

from collections.abc import Mapping

from rcclab.launch import SlurmOptions
from rcclab.preflight.findings import CheckResult, Level
from rcclab.scheduler.arrays import asks_for_all_memory
from rcclab.scheduler.fit import amount_asked
from rcclab.scheduler.queue_records import SlurmNode

_GIB = 1024
_LEAST = _GIB // 2
_LEAST_FOR_A_GPU, _SAFE_FOR_A_GPU = 2 * _GIB, 16 * _GIB
_LEAST_FOR_RCCL, _SAFE_FOR_RCCL = 20 * _GIB, 30 * _GIB
"""Linking RCCL has been seen to take 22 GB for one GPU target, and 32 GB for several."""


def granted(options: SlurmOptions, node: SlurmNode, defaults: Mapping[str, int]) -> int:
    """Return the MiB that a job gets on a node. `defaults` is the partition's `default_memory`."""
    cpus = node.cpus if options.exclusive else amount_asked(options, "cpus-per-task") or 1
    gpus = options.gpus_per_node or 0
    if asks_for_all_memory(options) or "mem" in dict(options.directives):
        amounts = [amount_asked(options, "mem")]
    else:
        amounts = [amount_asked(options, "mem-per-cpu") * cpus, amount_asked(options, "mem-per-gpu") * gpus]
        amounts += [defaults.get(unit, 0) * count for unit, count in (("GPU", gpus), ("CPU", cpus), ("Node", 1))]
    return min(next(filter(None, amounts), node.memory), node.memory)


def check_cell(name: str, memory: int, node: SlurmNode, gpus: int) -> CheckResult:
    """Only a request for less than the node has is judged, since rcclab cannot know what a workload needs."""
    text = f"{name} gets {_shown(memory)} of memory a node"
    if memory >= min(node.memory, max(_GIB, gpus * _SAFE_FOR_A_GPU)):
        return CheckResult("memory", "ok", text)
    level: Level = "failed" if memory < max(_LEAST, gpus * _LEAST_FOR_A_GPU) else "warning"
    fix = "Slurm kills a job that takes more. Set `slurm.directives.mem` to what it needs, or to 0 for all."
    return CheckResult("memory", level, f"{text}, of {_shown(node.memory)}", fix)


def check_build(memory: int, node: SlurmNode, *, is_rccl: bool) -> CheckResult:
    """`is_rccl` is false for a source that is known to be some other, smaller library."""
    text, is_whole = f"the build job gets {_shown(memory)} of memory", memory >= node.memory
    if memory >= _SAFE_FOR_RCCL:
        return CheckResult("memory", "ok", text)
    fix = "Choose a `build.partition` with larger nodes." if is_whole else "Set `build.directives.mem` to 32G or more."
    fails = memory < _LEAST_FOR_RCCL and (is_rccl or not is_whole)
    return CheckResult("memory", "failed" if fails else "warning", f"{text}, and linking RCCL takes 22 to 32 GB", fix)


def _shown(mebibytes: int) -> str:
    return f"{mebibytes / _GIB:.1f} GiB" if mebibytes >= _GIB else f"{mebibytes} MiB"
