"""The checks of one compute node. `python -m rcclab.preflight.node FOLDER` answers the request in that folder."""

import os
import shutil
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from rcclab.host import scratch
from rcclab.host.commands import CommandError
from rcclab.host.gpus import hardware_root
from rcclab.host.owner import owner_name
from rcclab.host.placement import is_local, own_node, own_rank
from rcclab.launch import RUNTIMES
from rcclab.preflight.findings import CheckResult, NodeReport, NodeRequest, report_file, request_file
from rcclab.preflight.gpus import check_gpus
from rcclab.preflight.limits import check_limits, inherited_limits
from rcclab.preflight.rdma import check_rdma, read_ports
from rcclab.protocol import Assignment
from rcclab.rank import network
from rcclab.runtimes import grant, runtime_named
from rcclab_analysis.errors import CheckError
from rcclab_analysis.results.files import read_record, write_record


def check_node(request: NodeRequest) -> list[CheckResult]:
    assignment = request.assignment
    findings = [*_runtime(assignment), *_paths(assignment)]
    startable = not any(finding.level == "failed" for finding in findings)
    findings += [*_cache(request), *_build_tools(request), *_hardware(request)]
    if not request.trials and not RUNTIMES[assignment.runtime].has_daemon:
        # Only a run can show that a limit is too low for this workload, and each run notes one that was capped.
        limits = check_limits(inherited_limits(assignment.container.ulimits), assignment)
        findings += [replace(finding, level="warning") for finding in limits if finding.level == "failed"]
    if request.trials:
        from rcclab.preflight.trial import check_trial

        findings += _interface(assignment)
        skipped = CheckResult("image", "warning", "no container was started", "Fix what failed, and run this again.")
        findings += [one for trial in request.trials for one in check_trial(trial)] if startable else [skipped]
    return findings


def _runtime(assignment: Assignment) -> Iterator[CheckResult]:
    runtime = runtime_named(assignment.runtime)
    try:
        runtime.check(os.environ)
        caveats = runtime.caveats(assignment.container)
    except CheckError as error:
        fix = "See that it runs for you there, or choose another `runtime`." if isinstance(error, CommandError) else ""
        yield CheckResult("runtime", "failed", str(error), fix, "container-error")
        return
    yield CheckResult("runtime", "ok", assignment.runtime)
    yield from (CheckResult("runtime", "warning", caveat) for caveat in caveats)


def _paths(assignment: Assignment) -> Iterator[CheckResult]:
    container = assignment.container
    mounts = [mount.source for mount in container.mounts] if RUNTIMES[assignment.runtime].has_container else []
    # A device may be `HOST:CONTAINER`, or a CDI name, which is no path.
    devices = [device.partition(":")[0] for device in container.devices if device.startswith("/")]
    for check, paths in (("mounts", mounts), ("devices", devices)):
        missing = [path for path in paths if _is_missing(path)]
        if missing:
            text = f"{', '.join(missing)} {'do' if missing[1:] else 'does'} not exist"
            fix = f"Check the partition, or correct `container.{check}` in the sweep or its cluster profile."
            yield CheckResult(check, "failed", text, fix, "container-error")
        elif paths:
            yield CheckResult(check, "ok", "all are there")
    try:
        scratch.remove_scratch(scratch.make_scratch(assignment.site.scratch, owner_name() or ""))
    except OSError as error:
        text = f"cannot make {error.filename}: {error.strerror}"
        yield CheckResult("scratch", "failed", text, "Set `scratch` to a folder that you can write on every node.")


def _is_missing(path: str) -> bool:
    """Docker's daemon can mount what the user may not look at."""
    try:
        Path(path).stat()
    except OSError as error:
        return not isinstance(error, PermissionError)
    return False


def _cache(request: NodeRequest) -> Iterator[CheckResult]:
    if request.cache_token and _is_missing(request.cache_token):
        fix = "Set the sweep's `cache` to a folder that all nodes share."
        yield CheckResult("cache", "failed", f"{request.assignment.site.cache} is not shared with the login node", fix)
    elif request.cache_token:
        yield CheckResult("cache", "ok", f"{request.assignment.site.cache} is shared")


def _build_tools(request: NodeRequest) -> Iterator[CheckResult]:
    if missing := [tool for tool in request.build_tools if not shutil.which(tool)]:
        fix = "Load it in `build.setup`, choose another `build.partition`, or run `rcclab overlay build` elsewhere."
        yield CheckResult("build", "failed", f"the build job needs {' and '.join(missing)}, not found on PATH", fix)


def _hardware(request: NodeRequest) -> Iterator[CheckResult]:
    assignment, root = request.assignment, hardware_root()
    site, granted = assignment.site, grant.on_node(os.environ)
    if site.gpu_vendor:
        runs_will_wait = assignment.gpu_wait is not None and not request.trials
        yield from check_gpus(root, site, granted, idle=not runs_will_wait)
    if site.gpus and not request.exclusive and not is_local(os.environ):
        yield from _shared_node(assignment, granted=bool(granted))
    if site.rdma and assignment.nodes > 1:
        yield from check_rdma(read_ports(root), assignment.program.env.get("NCCL_IB_HCA", ""))


def _shared_node(assignment: Assignment, *, granted: bool) -> Iterator[CheckResult]:
    """Warn if nothing confines the workload to its own GPUs."""
    vendor, args = assignment.site.gpu_vendor, assignment.container.args
    overrides = [name for name in grant.VISIBLE.values() if name in assignment.program.env]
    overrides += [word for word in args if word.startswith(grant.GPU_OPTIONS)]
    if not granted:
        why, fix = "Slurm granted the job no GPUs", "Set `slurm.gpus_per_node`"
    elif not vendor and RUNTIMES[assignment.runtime].is_engine:
        why, fix = "the profile names no GPU vendor", "Set the cluster's `gpu_vendor`"
    elif overrides:
        why, fix = f"{overrides[0]} overrides the GPUs that Slurm granted", "Take it out"
    else:
        return
    text = f"the node is shared and {why}, so the workload may take other jobs' GPUs"
    yield CheckResult("GPUs", "warning", text, f"{fix}, or set `slurm.exclusive` to true.")


def _interface(assignment: Assignment) -> Iterator[CheckResult]:
    if (name := assignment.site.interface) and assignment.nodes > 1:
        try:
            network.interface_address(name)
        except CheckError as error:
            yield CheckResult("interface", "failed", str(error))
        else:
            yield CheckResult("interface", "ok", f"{name} has an address")


def answer(folder: Path) -> None:
    rank, node = own_rank(os.environ), own_node(os.environ)
    if request := read_record(request_file(folder), NodeRequest):
        write_record(report_file(folder, rank), NodeReport(node, tuple(check_node(request))))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that a cancelled job removes its container and scratch.
    answer(Path(sys.argv[1]))
