"""Whether a request can ever be met. Slurm leaves one for more nodes than exist pending for ever, with no error."""

from collections.abc import Sequence

from rcclab.launch import SlurmOptions
from rcclab.scheduler.queue import Node, hostnames
from rcclab_analysis.wording import counted


def misfit(count: int, options: SlurmOptions, nodes: Sequence[Node]) -> str | None:
    """Say why `count` nodes can never be had. Nodes that are down count, since they may come back."""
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
    if len(usable) < count:
        place = f"partition {options.partition}" if partitions else "the cluster"
        left = " that are not excluded" if excluded else ""
        return f"it needs {counted(count, 'node')}, and {place} has {len(usable)}{left}. Ask for fewer, or elsewhere"
    return None
