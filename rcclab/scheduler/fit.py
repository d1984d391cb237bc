"""Whether a request can ever be met. Slurm accepts many that cannot, and leaves them pending for ever."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rcclab.launch import SlurmOptions
from rcclab.scheduler import queue, queue_commands
from rcclab.scheduler.arrays import asks_for_all_memory
from rcclab.scheduler.hostlist import hostnames
from rcclab.scheduler.queue_records import Partition, SlurmNode
from rcclab.units import parse_size
from rcclab_analysis.wording import counted, duration

_NEVER = re.compile(
    r"PartitionTimeLimit|MaxMemPerLimit|(Account|QOS)NotAllowed|(QOS|Assoc)Max\w*Per(Job|Node)\w*|QOSMin\w+|"
    r".* use this partition.*"  # Slurm words a refusal of the account, QOS or group as a sentence.
)
_CPU_OPTIONS = frozenset(["cpus-per-task", "cpus-per-gpu", "mincpus"])


class Cluster(NamedTuple):
    nodes: Sequence[SlurmNode]
    """Empty where the site hides them from its users. So may the partitions be."""
    partitions: Sequence[Partition]
    default: str | None = None
    """Where a job that names no partition goes. None if the site's submit plugin may choose."""
    config: Mapping[str, str] = {}


def ask_cluster() -> Cluster:
    config = queue_commands.config()
    hidden = config.get("PrivateData", "").split(",")
    nodes = [] if "nodes" in hidden else queue.nodes()
    partitions = [] if "partitions" in hidden else queue_commands.partitions(config)
    routed = config.get("JobSubmitPlugins", "(null)") != "(null)"
    default = None if routed else next((partition.name for partition in partitions if partition.default), None)
    return Cluster(nodes, partitions, os.environ.get("SBATCH_PARTITION") or default, config)


def never_starts(count: int, options: SlurmOptions, cluster: Cluster) -> str | None:
    """Say why the job could never start, and what to change. It can if any of its partitions takes it."""
    if why := _misfit(count, options, cluster.nodes):
        return why
    reasons = [
        _misfit(count, replace(options, partition=partition.name), cluster.nodes) or _limit(count, options, partition)
        for partition in _partitions(options, cluster)
    ]
    return reasons[0] if reasons and all(reasons) else None


def is_permanent(pending_reason: str) -> bool:
    """Whether a job that waits for this reason goes on waiting until someone changes the job or the limit."""
    return _NEVER.fullmatch(pending_reason) is not None


def sized(options: SlurmOptions, cluster: Cluster) -> SlurmOptions:
    """Return the request with the memory and CPUs that depend on the cluster's nodes."""
    return _with_share_of_cpus(_within_memory_limit(options, cluster), cluster)


def amount_asked(options: SlurmOptions, directive: str) -> int:
    """Return a count, or a size as Slurm reads it: in MiB unless it has a unit. It is 0 if the request has none."""
    text = dict(options.directives).get(directive, "0")
    return int(text) if text.isdecimal() else (parse_size(text) or 0) >> 20


def _with_share_of_cpus(options: SlurmOptions, cluster: Cluster) -> SlurmOptions:
    """On a shared node a task gets one CPU, for all its workers and the library's spinning threads. Ask for a share."""
    partitions, gpus = _partitions(options, cluster), options.gpus_per_node
    chosen = _CPU_OPTIONS & dict(options.directives).keys() or any(one.sets_cpus_per_gpu for one in partitions)
    if options.exclusive or chosen or not gpus:
        return options
    names = {partition.name for partition in partitions}
    nodes = [node for node in cluster.nodes if node.gpus >= gpus and (not names or names & set(node.partitions))]
    limits = [partition.max_cpus for partition in partitions if partition.max_cpus]
    share = min([*(node.cpus * gpus // node.gpus for node in nodes), *limits]) if nodes else 1
    return replace(options, directives=(*options.directives, ("cpus-per-task", str(share)))) if share > 1 else options


def _within_memory_limit(options: SlurmOptions, cluster: Cluster) -> SlurmOptions:
    """Ask for the partition's limit in place of `--mem=0`, which Slurm does not lower to it."""
    limits = [
        (_most_memory(node, partition), node.memory)
        for partition in _partitions(options, cluster)
        for node in cluster.nodes
        if partition.name in node.partitions and node.gpus >= (options.gpus_per_node or 0)
    ]
    if asks_for_all_memory(options) and any(limit < memory for limit, memory in limits):
        return replace(options, directives=(*options.directives, ("mem", f"{min(limits)[0]}M")))
    return options


def _misfit(count: int, options: SlurmOptions, nodes: Sequence[SlurmNode]) -> str | None:
    """Say why `count` such nodes can never be had. Nodes that are down count, since they may come back."""
    if not nodes:
        return None
    partitions = options.partition.split(",") if options.partition else []
    known = sorted({partition for node in nodes for partition in node.partitions})
    if partitions and not set(partitions) & set(known):
        return (
            f"there is no partition {options.partition}. Set `slurm: {{partition: ...}}` to one of: {', '.join(known)}"
        )
    excluded = set(hostnames(options.exclude or ""))
    usable = [
        node
        for node in nodes
        if node.name not in excluded and (not partitions or set(partitions) & set(node.partitions))
    ]
    place = f"partition {options.partition}" if partitions else "the cluster"
    if len(usable) < count:
        left = " that are not excluded" if excluded else ""
        return f"it needs {counted(count, 'node')}, and {place} has {len(usable)}{left}. Ask for fewer, or elsewhere"
    for unit, wanted, amounts in (
        ("GPUs", options.gpus_per_node or 0, [node.gpus for node in usable]),
        ("CPUs", _cpus(options), [node.cpus for node in usable]),
        ("MiB of memory", amount_asked(options, "mem"), [node.memory for node in usable]),
    ):
        # A site that declares no GPUs at all is left to Slurm, whose refusal gets its own advice.
        if any(amounts) and (enough := sum(amount >= wanted for amount in amounts)) < count:
            return (
                f"it needs {counted(count, 'node')} with {wanted} {unit}, and {place} has {enough or 'none'} "
                f"(the largest has {max(amounts)}). Ask for less under `slurm:`, or elsewhere"
            )
    return None


def _partitions(options: SlurmOptions, cluster: Cluster) -> list[Partition]:
    names = (options.partition or cluster.default or "").split(",")
    return [partition for partition in cluster.partitions if partition.name in names]


def _most_memory(node: SlurmNode, partition: Partition) -> int:
    limits = (node.memory, partition.max_memory, (partition.max_memory_per_cpu or 0) * node.cpus)
    return min(filter(None, limits), default=0)


def _limit(count: int, options: SlurmOptions, partition: Partition) -> str | None:
    def exceeded(limit: str, key: str) -> str:
        return f"partition {partition.name} allows {limit}. Change `{key}`, or choose another `slurm.partition`"

    if (memory := amount_asked(options, "mem")) > (partition.max_memory or memory):
        return exceeded(f"{partition.max_memory} MiB of memory a node", "mem")
    if (cpus := _cpus(options)) > (partition.max_cpus or cpus):
        return exceeded(f"{partition.max_cpus} CPUs a node", "cpus-per-task")
    if options.qos:  # A QOS may lift the other limits. Then the job's pending reason tells.
        return None
    if count > (partition.max_nodes or count):
        return exceeded(f"at most {counted(partition.max_nodes or 0, 'node')} a job", "nodes")
    if count < partition.min_nodes:
        return exceeded(f"no fewer than {partition.min_nodes} nodes a job", "nodes")
    if partition.max_seconds and options.seconds > partition.max_seconds and "time-min" not in dict(options.directives):
        return exceeded(f"{duration(partition.max_seconds)}, and it asks for {duration(options.seconds)}", "time")
    return None


def _cpus(options: SlurmOptions) -> int:
    return max(amount_asked(options, "cpus-per-task"), amount_asked(options, "mincpus"))
