"""The checks that need no job: Slurm, the partition, whether a request can ever be met, and the results folder."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from rcclab.doctor import memory
from rcclab.doctor.job import JOB_NAME, sbatch
from rcclab.doctor.overlays import may_be_rccl
from rcclab.host import logins
from rcclab.launch import RUNTIMES, Recipe, SlurmOptions
from rcclab.preflight.findings import CheckResult
from rcclab.scheduler import fit
from rcclab.scheduler.arrays import by_shape, check_folder_name, directives
from rcclab.scheduler.queue_commands import NO_CONTACT
from rcclab.scheduler.queue_records import Partition, SlurmNode
from rcclab.sweep import Sweep
from rcclab_analysis.errors import InputError, RcclabError
from rcclab_analysis.wording import counted, duration, some

_TOOLS = ("sbatch", "srun", "squeue", "scancel", "scontrol")
_OUT_OF_SERVICE = re.compile("DOWN|DRAIN|FAIL|MAINT|NOT_RESPONDING|INVAL")
_LOW_SPACE = 1 << 30


def check_slurm(sweep: Sweep | None, unbuilt: Sequence[Recipe]) -> Iterator[CheckResult]:
    if missing := [tool for tool in _TOOLS if not shutil.which(tool)]:
        fix = "Use a login node of the cluster, or load its Slurm module. `rcclab submit --local` needs no Slurm."
        yield CheckResult("Slurm", "failed", f"not on PATH: {', '.join(missing)}", fix)
        return
    try:
        cluster = fit.ask_cluster()
        nodes = f"has {counted(len(cluster.nodes), 'node')}" if cluster.nodes else "hides its nodes"
        yield CheckResult("Slurm", "ok", f"version {cluster.config.get('SLURM_VERSION', '')} answers, and {nodes}")
        if sweep:
            yield from _requests(sweep, unbuilt, cluster)
        elif cluster.partitions:
            yield _any_partition(cluster.partitions)
    except RcclabError as error:
        yield CheckResult("Slurm", "failed", str(error))


def check_sweep(sweep: Sweep) -> Iterator[CheckResult]:
    plan = sweep.plan
    yield CheckResult("sweep", "ok", f"{plan.name}: {counted(len(plan.cells), 'cell')}, {len(plan.arms)} arms")
    yield from (CheckResult("sweep", "warning", warning) for warning in sweep.warnings)
    for name in sweep.launch.secrets:
        if not os.environ.get(name):
            fix = "Export it, or take it out of the sweep's `secrets`."
            yield CheckResult("secrets", "failed", f"{name} is not set here", fix)
    try:
        logins.reveal(repr(sweep.launch))
    except InputError as error:
        yield CheckResult("secrets", "failed", str(error))


def check_results(out: Path) -> CheckResult:
    check, fix = "results folder", "Give --out a folder that you can write, on a file system that all nodes share."
    try:
        check_folder_name(out)
        place = nearest_existing(out)
        with tempfile.TemporaryFile(dir=place) as file:
            file.write(b"x" * 4096)
            file.flush()
            os.fsync(file.fileno())  # Over a quota, NFS says so only now.
        free = shutil.disk_usage(place).free
    except InputError as error:
        return CheckResult(check, "failed", str(error))
    except OSError as error:
        return CheckResult(check, "failed", f"cannot write {out}: {error.strerror}", fix)
    text = f"{out} can be written, with {free / 2**30:.1f} GiB free"
    if free < _LOW_SPACE:
        return CheckResult(check, "warning", text, "Make room: the logs of a long sweep can take more.")
    return CheckResult(check, "ok", text)


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if place.exists())


def _any_partition(partitions: Sequence[Partition]) -> CheckResult:
    up = [f"{one.name} (default)" if one.default else one.name for one in partitions if one.state == "UP"]
    if not up:
        return CheckResult(
            "partition", "failed", "no partition is up", "See `sinfo`, and ask the site when one will be."
        )
    return CheckResult("partition", "ok", f"up: {some(up, 12)}")


def _requests(sweep: Sweep, unbuilt: Sequence[Recipe], cluster: fit.Cluster) -> Iterator[CheckResult]:
    launch = sweep.launch
    gpus = 0 if RUNTIMES[launch.runtime].has_daemon else launch.site.gpus
    for (count, options), cells in by_shape(launch, sweep.plan.cells).items():
        names = some([cell.name for cell in cells])
        yield (request := _request(names, count, options, cluster))
        if request.level != "failed" and (granted := _memory(options, cluster)):
            yield memory.check_cell(names, *granted, gpus)
    if unbuilt:
        yield _request("the build job", 1, launch.build.slurm, cluster)
        compiled = [recipe for recipe in unbuilt if recipe.commit]
        if compiled and (granted := _memory(launch.build.slurm, cluster)):
            yield memory.check_build(*granted, is_rccl=any(map(may_be_rccl, compiled)))


def _partition_names(options: SlurmOptions, cluster: fit.Cluster) -> list[str]:
    asked = options.partition or cluster.default
    return asked.split(",") if asked else [one.name for one in cluster.partitions if one.default]


def _request(name: str, count: int, options: SlurmOptions, cluster: fit.Cluster) -> CheckResult:
    names = _partition_names(options, cluster)
    if cluster.partitions and not names:
        fix = f"Set `slurm.partition` to one of: {', '.join(one.name for one in cluster.partitions)}."
        return CheckResult("partition", "failed", f"{name}: the cluster has no default partition", fix)
    if why := fit.never_starts(count, replace(options, partition=",".join(names)), cluster):
        return CheckResult("request", "failed", f"{name} could never start: {why}.")
    states = {one.name: one.state for one in cluster.partitions if one.name in names}
    if states and "UP" not in states.values():
        text = f"{name} cannot start: partition {','.join(states)} is {some(list(states.values()))}"
        return CheckResult("partition", "failed", text, "Choose another `slurm.partition`.")
    if cluster.nodes and names and len(serving := _serving(names, cluster)) < count:
        text = f"{name} needs {counted(count, 'node')}, and only {len(serving)} in {','.join(names)} are in service"
        return CheckResult("request", "warning", text, "It will wait for them. `sinfo --list-reasons` says why.")
    asked = directives(JOB_NAME, count, fit.sized(options, cluster), "/")
    done = sbatch(asked | {"test-only": ""}, "#!/bin/sh\n")
    if NO_CONTACT.search(done.stderr):
        return CheckResult("Slurm", "failed", f"it did not answer: {done.stderr.strip()}", "Check `scontrol ping`.")
    if done.returncode or "allocation failure" in done.stderr + done.stdout:  # A wrapper may lose the exit code.
        fix = "Check the sweep's `slurm:` and `time:`. If the partition has no GPU resources, set `gpus_per_node: 0`."
        return CheckResult("request", "failed", f"Slurm refuses {name}: {done.stderr.strip()}", fix)
    place = ",".join(names) or "the default partition"
    return CheckResult("request", "ok", f"{name}: {counted(count, 'node')} of {place} for {duration(options.seconds)}")


def _serving(partitions: Sequence[str], cluster: fit.Cluster) -> list[SlurmNode]:
    members = (node for node in cluster.nodes if set(partitions) & set(node.partitions))
    return [node for node in members if not _OUT_OF_SERVICE.search(node.state)]


def _memory(options: SlurmOptions, cluster: fit.Cluster) -> tuple[int, SlurmNode] | None:
    """Return the MiB that the job gets on the partition's largest node, and that node."""
    names = _partition_names(options, cluster)
    node = max(_serving(names, cluster), key=lambda node: node.memory, default=None)
    if node is None or node.memory <= 1:  # Slurm's value for a node whose memory the site has not declared.
        return None
    known = {one.name: one for one in cluster.partitions}
    partition = known.get(next(name for name in names if name in node.partitions))
    if partition is None:  # The site hides its partitions.
        return None
    return memory.granted(fit.sized(options, cluster), node, partition.default_memory), node
