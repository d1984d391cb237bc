"""Start an arm's container as a run would, with a few shell lines for a workload, and see what they find inside."""

import os
import re
import tempfile
import threading
from collections.abc import Iterator

from msgspec.structs import replace

from rcclab.host import scratch
from rcclab.host.owner import owner_name
from rcclab.preflight.findings import Finding, Trial
from rcclab.preflight.limits import UNLIMITED, check_limits
from rcclab.protocol import Assignment
from rcclab.rank.task import rank_task
from rcclab.rank.workload import Workload
from rcclab.runtimes import runtime_named
from rcclab.runtimes.base import Image
from rcclab_analysis.errors import RcclabError

_TIMEOUT_SECONDS = 600
"""enroot unpacks the whole image at each start."""
_SCRIPT = (
    'echo "rcclab nofile $(ulimit -n)"; echo "rcclab memlock $(ulimit -l)"; '
    'command -v "$1" >/dev/null || echo "rcclab lacks $1"; shift; '
    'for device; do [ -r "$device" ] || echo "rcclab closed $device"; done'
)


def check_trial(trial: Trial) -> Iterator[Finding]:
    assignment, runtime = trial.assignment, runtime_named(trial.assignment.runtime)
    if trial.base_only:  # The build may bring the program and its folder.
        assignment = replace(assignment, program=replace(assignment.program, argv=("sh",), workdir=None))
    check, fix = "image", "Check `image`, `workdir` and `container`, and that the node can get the image."
    if assignment.runtime == "none":
        check, fix = "workload", "Check the workload's `workdir`."
    elif trial.base_only:
        fix += " For nodes with no network, run `rcclab overlay fetch SWEEP` first."
    try:
        image = runtime.prepare(assignment, os.environ)
        printed = _run(assignment, image)
    except (RcclabError, OSError) as error:
        yield Finding(check, "failed", f"{trial.arms} cannot start: {error}", fix)
        return
    seen = dict(re.findall(r"(?m)^rcclab (nofile|memlock) (\d+|unlimited)$", printed))
    if len(seen) < 2:
        said = printed.strip()[-400:] or f"it printed nothing within {_TIMEOUT_SECONDS} s"
        yield Finding(check, "failed", f"{trial.arms} did not start: {said}", fix)
        return
    what = f"the base image of {trial.arms} (not built yet)" if trial.base_only else trial.arms
    yield Finding(
        check, "ok", f"{what} started" + (f", as {image.id.removeprefix('sha256:')[:12]}" if image.id else "")
    )
    for name in re.findall(r"(?m)^rcclab lacks (.*)$", printed):
        yield Finding("workload", "failed", f"{trial.arms} has no program {name}", "Correct the workload's `command`.")
    for device in re.findall(r"(?m)^rcclab closed (.*)$", printed):
        fix = "Put it in `container.devices`. Without Docker you must be in its group yourself."
        yield Finding("devices", "failed", f"the workload cannot open {device}", fix)
    unit = {"nofile": 1, "memlock": 1024}
    limits = {name: UNLIMITED if text == "unlimited" else int(text) * unit[name] for name, text in seen.items()}
    yield from check_limits(limits, assignment, inherited=runtime.inherits_limits)


def _needed_devices(assignment: Assignment) -> list[str]:
    """Return the devices that the workload must open. One that the node lacks is left out: another check reports it."""
    site = assignment.site
    wanted = {
        "/dev/kfd": site.gpu_vendor == "amd",
        "/dev/nvidiactl": site.gpu_vendor == "nvidia",
        "/dev/infiniband": site.rdma and assignment.nodes > 1,
    }
    return [device for device, needed in wanted.items() if needed and os.access(device, os.F_OK)]


def _run(assignment: Assignment, image: Image) -> str:
    owner = owner_name() or ""
    argv = ("/bin/sh", "-c", _SCRIPT, "rcclab", assignment.program.argv[0], *_needed_devices(assignment))
    folder = scratch.make_scratch(assignment.site.scratch, owner)
    try:
        task = rank_task(
            replace(assignment, program=replace(assignment.program, argv=argv), mpi=None),
            runtime_named(assignment.runtime),
            rank=0,
            coordinator=("127.0.0.1", "1"),
            image=image,
            owner=owner,
            scratch=str(folder),
        )
        with tempfile.TemporaryFile() as output:
            workload = Workload(assignment.runtime, task, output.fileno())
            try:
                waiting = threading.Thread(target=workload.wait, daemon=True)
                waiting.start()
                waiting.join(_TIMEOUT_SECONDS)
            finally:
                workload.end()
            output.seek(0)
            return output.read().decode(errors="replace")
    finally:
        scratch.remove_scratch(folder)
