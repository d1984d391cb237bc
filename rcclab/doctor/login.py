"""The checks that need no job: Slurm, the partition, whether a request can ever be met, and the results folder."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from rcclab.doctor.job import JOB_NAME, sbatch
from rcclab.launch import SlurmOptions
from rcclab.preflight.findings import Finding
from rcclab.scheduler import queue
from rcclab.scheduler.arrays import check_folder_name, directives
from rcclab.scheduler.fit import misfit
from rcclab.scheduler.queue_commands import output_of
from rcclab.sweep import Sweep
from rcclab.units import parse_slurm_time
from rcclab_analysis.errors import InputError, RcclabError
from rcclab_analysis.wording import counted, duration, some

_TOOLS = ("sbatch", "srun", "squeue", "scancel", "scontrol")
_OUT_OF_SERVICE = re.compile("DOWN|DRAIN|FAIL|MAINT|NOT_RESPONDING|INVAL")
_LOW_SPACE = 1 << 30

Partition = Mapping[str, str]


def check_slurm(sweep: Sweep | None) -> Iterator[Finding]:
    if missing := [tool for tool in _TOOLS if not shutil.which(tool)]:
        fix = "Use a login node of the cluster, or load its Slurm module. `rcclab submit --local` needs no Slurm."
        yield Finding("Slurm", "failed", f"not on PATH: {', '.join(missing)}", fix)
        return
    try:
        version, nodes, partitions = queue.config().get("SLURM_VERSION", ""), queue.nodes(), _partitions()
        yield Finding("Slurm", "ok", f"version {version} answers, and has {counted(len(nodes), 'node')}")
        if sweep is None:
            yield _any_partition(partitions)
            return
        for (count, options), names in _requests(sweep).items():
            yield _request(some(names), count, options, nodes, partitions)
    except RcclabError as error:
        yield Finding("Slurm", "failed", str(error))


def check_sweep(sweep: Sweep) -> Iterator[Finding]:
    plan = sweep.plan
    yield Finding("sweep", "ok", f"{plan.name}: {counted(len(plan.cells), 'cell')}, {len(plan.arms)} arms")
    yield from (Finding("sweep", "warning", warning) for warning in sweep.warnings)
    for name in sweep.launch.secrets:
        if not os.environ.get(name):
            fix = "Export it, or take it out of the sweep's `secrets`."
            yield Finding("secrets", "failed", f"{name} is not set here", fix)


def check_results(out: Path) -> Finding:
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
        return Finding(check, "failed", str(error))
    except OSError as error:
        return Finding(check, "failed", f"cannot write {out}: {error.strerror}", fix)
    text = f"{out} can be written, with {free / 2**30:.1f} GiB free"
    if free < _LOW_SPACE:
        return Finding(check, "warning", text, "Make room: the logs of a long sweep can take more.")
    return Finding(check, "ok", text)


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if place.exists())


def _partitions() -> dict[str, Partition]:
    lines = output_of(["scontrol", "--all", "--oneliner", "show", "partitions"]).splitlines()
    found = (dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines if line.startswith("PartitionName="))
    return {fields["PartitionName"]: fields for fields in found}


def _any_partition(partitions: Mapping[str, Partition]) -> Finding:
    up = [name + " (default)" * (one.get("Default") == "YES") for name, one in partitions.items() if _is_up(one)]
    if not up:
        return Finding("partition", "failed", "no partition is up", "See `sinfo`, and ask the site when one will be.")
    return Finding("partition", "ok", f"up: {some(up, 12)}")


def _requests(sweep: Sweep) -> dict[tuple[int, SlurmOptions], list[str]]:
    launch = sweep.launch
    requests: dict[tuple[int, SlurmOptions], list[str]] = {}
    for cell in sweep.plan.cells:
        requests.setdefault((cell.nodes, launch.cells[cell.index].slurm), []).append(cell.name)
    if any(arm.recipe and (arm.recipe.base_image or arm.recipe.commit) for arm in launch.arms):
        requests.setdefault((1, launch.build.slurm), []).append("the build job")
    return requests


def _request(
    name: str, count: int, options: SlurmOptions, nodes: list[queue.Node], partitions: Mapping[str, Partition]
) -> Finding:
    asked = options.partition or os.environ.get("SBATCH_PARTITION")
    default = [key for key, one in partitions.items() if one.get("Default") == "YES"]
    names = asked.split(",") if asked else default
    if not names:
        fix = f"Set `slurm.partition` to one of: {', '.join(partitions)}."
        return Finding("partition", "failed", f"{name}: the cluster has no default partition", fix)
    if why := misfit(count, replace(options, partition=",".join(names)), nodes):
        return Finding("request", "failed", f"{name} could never start: {why}.")
    faults = [_limit_exceeded(key, partitions[key], count, options) for key in names if key in partitions]
    if faults and all(faults):
        return Finding("partition", "failed", f"{name} cannot start: {faults[0]}")
    serving = [node for node in nodes if set(names) & set(node.partitions) and not _OUT_OF_SERVICE.search(node.state)]
    if len(serving) < count:
        text = f"{name} needs {counted(count, 'node')}, and only {len(serving)} in {','.join(names)} are in service"
        return Finding("request", "warning", text, "It will wait for them. `sinfo --list-reasons` says why.")
    done = sbatch(directives(JOB_NAME, count, options, "/") | {"test-only": ""}, "#!/bin/sh\n")
    if done.returncode:
        fix = "Check the sweep's `slurm:` and `time:`. If the partition has no GPU resources, set `gpus_per_node: 0`."
        return Finding("request", "failed", f"Slurm refuses {name}: {done.stderr.strip()}", fix)
    return Finding(
        "request", "ok", f"{name}: {counted(count, 'node')} of {','.join(names)} for {duration(options.seconds)}"
    )


def _is_up(partition: Partition) -> bool:
    return partition.get("State") == "UP"


def _limit_exceeded(name: str, partition: Partition, count: int, options: SlurmOptions) -> str | None:
    """Slurm accepts a job beyond a partition's limits, and leaves it pending for ever."""
    if not _is_up(partition):
        return f"partition {name} is {partition.get('State')}. Choose another `slurm.partition`."
    if options.qos:  # A QOS may lift these limits, and then only Slurm knows.
        return None
    most, least = partition.get("MaxNodes", ""), partition.get("MinNodes", "")
    if (most.isdecimal() and count > int(most)) or (least.isdecimal() and count < int(least)):
        return f"partition {name} takes jobs of {least} to {most} nodes. Change `nodes` or `slurm.partition`."
    longest = partition.get("MaxTime", "")
    if (seconds := parse_slurm_time(longest)) is not None and options.seconds > seconds:
        return f"partition {name} allows {longest} at most. Lower `time`, or choose another `slurm.partition`."
    return None
