"""Ask Slurm through pyslurm, from a child process.

libslurm ends its process on a bad slurm.conf, blocks for a minute on a missing one, and cannot be interrupted. In a
child, each of these is an error within the usual time limit.
"""

import sys
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from rcclab.scheduler.queue_commands import output_of
from rcclab.scheduler.queue_records import Job, Listing, SlurmNode, SlurmUnavailableError, elements, exit_code

_Answer = TypeVar("_Answer")


def jobs(numbers: Sequence[str]) -> Listing:
    return _ask_child(Listing, "jobs", *numbers)


def nodes() -> list[SlurmNode]:
    return _ask_child(list[SlurmNode], "nodes")


def _ask_child(answer: type[_Answer], *words: str) -> _Answer:
    text = output_of([sys.executable, "-P", "-m", __name__, *words])
    try:
        return msgspec.json.decode(text, type=answer)
    except msgspec.DecodeError as error:
        raise SlurmUnavailableError(f"cannot read pyslurm's answer: {error}") from None


def _answer(question: str, *numbers: str) -> Listing | list[SlurmNode]:
    import pyslurm

    if question == "nodes":
        return [_node(node) for node in pyslurm.Nodes.load().values()]
    wanted = [job for job in pyslurm.Jobs.load().values() if {str(job.id), str(job.array_id)} & set(numbers)]
    return [(str(job.id), _job(job, element)) for job in wanted for element in elements(_id(job))]


def _id(job: Any) -> str:
    if job.array_tasks_waiting:
        return f"{job.array_id}_[{job.array_tasks_waiting}]"
    # pyslurm gives None for task 0.
    return f"{job.array_id}_{job.array_task_id or 0}" if job.array_id else str(job.id)


def _job(job: Any, job_id: str) -> Job:
    return Job(
        id=job_id,
        state=job.state,
        reason=job.state_reason or "",
        nodes=job.allocated_nodes or "",
        restarts=job.requeue_count or 0,
        seconds_left=max(0, job.time_limit * 60 - job.run_time) if isinstance(job.time_limit, int) else None,
        exit_code=exit_code(f"{job.exit_code or 0}:{job.exit_code_signal or 0}"),
    )


def _node(node: Any) -> SlurmNode:
    return SlurmNode(
        name=node.name,
        address=node.address or node.name,
        state=node.state,
        partitions=tuple(node.partitions),
        gpus=sum(count for name, count in node.configured_gres.items() if name.partition(":")[0] == "gpu"),
        cpus=node.effective_cpus,
        memory=(node.real_memory or 0) - (node.memory_reserved_for_system or 0),
    )


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(_answer(*sys.argv[1:])))
