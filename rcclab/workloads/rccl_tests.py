"""`kind: rccl-tests`: one of the rccl-tests or nccl-tests programs, one process on each node with all its GPUs."""

from pathlib import PurePosixPath

from rcclab.launch import RUNTIMES
from rcclab.workloads.hardware import architecture_env
from rcclab.workloads.spec import Command, Target, Workload, WorkloadError

_RANGE = (8, 1 << 30)


def build(workload: Workload, target: Target) -> Command:
    if not target.gpus:
        raise WorkloadError("kind", "rccl-tests must be told how many GPUs a node has. Set cluster.gpus.")
    if target.nodes > 1 and not RUNTIMES[target.runtime].passes_pmi:
        raise WorkloadError(
            "kind",
            f"on {target.nodes} nodes rccl-tests finds its peers through srun's PMI, which does not reach into a"
            f" {target.runtime} container: each node would measure itself alone. Use runtime none or apptainer.",
        )
    program = workload.command or ("all_reduce_perf",)
    least, most = (min(workload.sizes), max(workload.sizes)) if workload.sizes else _RANGE
    for size in workload.sizes:
        if size % least or (size // least).bit_count() != 1:
            raise WorkloadError("sizes", f"sizes double from {least}, so {size} is never run. Use powers of two.")
    options = ("-b", str(least), "-e", str(most), "-f", "2", "-g", str(target.gpus))
    return Command(
        argv=(*program, *options, *workload.args),
        env=architecture_env(target),
        measure="bandwidth",
        model=PurePosixPath(program[-1]).name.removesuffix("_perf"),
        mpi=(target.mpi or "pmix") if target.nodes > 1 else None,
        gpu_ranks=target.gpu_ranks,
    )
