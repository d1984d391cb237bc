"""Start an arm's container as a run would, with a few shell lines for a workload, and see what they find inside."""

import os
import re
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from rcclab.host import scratch, secrets
from rcclab.host.owner import owner_name
from rcclab.launch import RUNTIMES
from rcclab.preflight.findings import CheckResult, Trial, WantedFile
from rcclab.preflight.limits import UNLIMITED, check_limits
from rcclab.protocol import Assignment
from rcclab.rank.task import rank_task
from rcclab.rank.workload import WorkloadProcess
from rcclab.runtimes import runtime_named
from rcclab.runtimes.base import Image
from rcclab_analysis.errors import RcclabError

_TIMEOUT_SECONDS = 600
"""enroot unpacks the whole image at each start."""
_SCRIPT = r"""
echo "rcclab nofile $(ulimit -n)"; echo "rcclab memlock $(ulimit -l)"
program=$1 entry_point=$2; shift 2
if ! found=$(command -v "$program"); then echo "rcclab lacks $program"
elif [ -e "$found" ]; then
    [ -f "$found" ] && [ -x "$found" ] || echo "rcclab unrunnable it is not an executable file"
    case $(head -c 2 "$found" 2>/dev/null) in '#!')
        IFS= read -r line <"$found"; interpreter=${line#??}; interpreter=${interpreter# }
        interpreter=${interpreter#/usr/bin/env }; interpreter=${interpreter%%[[:blank:]]*}
        case $interpreter in -* | '') ;; *) command -v "$interpreter" >/dev/null ||
            echo "rcclab unrunnable its first line names an interpreter that is missing, or ends as on Windows";;
        esac
    esac
fi
for item; do
    name=${item#*:}
    case $item in
    device:*) [ -r "$name" ] || echo "rcclab closed $name";;
    file:*) [ -r "$name" ] || echo "rcclab fault $item=cannot see $name";;
    *) "$program" -c "$entry_point" "$item";;
    esac
done
"""


def check_trial(trial: Trial) -> Iterator[CheckResult]:
    assignment, runtime = trial.assignment, runtime_named(trial.assignment.runtime)
    check, fix = "image", "Check `image`, `workdir` and `container`, and that the node can get the image."
    if not RUNTIMES[assignment.runtime].has_container:
        check, fix = "workload", "Check the workload's `workdir`."
    elif trial.base_only:
        fix += " For nodes with no network, run `rcclab overlay fetch SWEEP` first."
    try:
        image = runtime.prepare(assignment, os.environ)
        printed = _run(trial, image)
    except (RcclabError, OSError) as error:
        yield CheckResult(check, "failed", f"{trial.arms} cannot start: {error}", fix)
        return
    seen = dict(re.findall(r"(?m)rcclab (nofile|memlock) (\d+|unlimited)$", printed))
    if len(seen) < 2:
        said = secrets.hidden(printed).strip()[-400:] or f"it printed nothing within {_TIMEOUT_SECONDS} s"
        yield CheckResult(check, "failed", f"{trial.arms} did not start: {said}", fix)
        return
    what = f"the base image of {trial.arms} (not built yet)" if trial.base_only else trial.arms
    yield CheckResult(
        check, "ok", f"{what} started" + (f", as {image.id.removeprefix('sha256:')[:12]}" if image.id else "")
    )
    yield from _base(trial, image)
    yield from _workload(trial, printed)
    for device in re.findall(r"(?m)^rcclab closed (.*)$", printed):
        fix = "Put it in `container.devices`. Without Docker you must be in its group yourself."
        yield CheckResult("devices", "failed", f"the workload cannot open {device}", fix)
    unit = {"nofile": 1, "memlock": 1024}
    limits = {name: UNLIMITED if text == "unlimited" else int(text) * unit[name] for name, text in seen.items()}
    yield from check_limits(limits, assignment)


def _base(trial: Trial, image: Image) -> Iterator[CheckResult]:
    """Make the checks with which the build job starts. The login node may not have the base, and this node has."""
    assignment = trial.assignment
    if not (trial.base_only and RUNTIMES[assignment.runtime].is_engine):
        return
    from rcclab.overlay import bases, swap
    from rcclab.overlay.cache import Cache
    from rcclab.overlay.engine import Engine
    from rcclab.overlay.space import NoSpaceError

    engine = Engine(assignment.runtime)
    try:
        if base := engine.image(image.reference):
            bases.require_room(base, trial.unbuilt_arms, Cache(Path(assignment.site.cache)), engine)
            if trial.swaps:
                swap.check_ready(assignment.image or "", engine, base.id, assignment.library_name)
    except RcclabError as error:
        yield CheckResult("disk" if isinstance(error, NoSpaceError) else "build", "failed", str(error))


def _workload(trial: Trial, printed: str) -> Iterator[CheckResult]:
    said = {file: re.search(rf"rcclab fault {re.escape(_item(file))}=(.*)", printed) for file in trial.files}
    faults = {file: match[1] for file, match in said.items() if match}
    for name in re.findall(r"(?m)^rcclab lacks (.*)$", printed):
        if name not in (file.name for file in faults if file.level == "failed"):
            fix = next((file.fix for file in faults if file.name == name), "Correct the workload's `command`.")
            yield CheckResult("workload", "failed", f"{trial.arms} has no program {name}", fix)
    for why in re.findall(r"(?m)^rcclab unrunnable (.*)$", printed):
        text = f"{trial.arms} cannot run {trial.assignment.program.argv[0]}: {why}"
        yield CheckResult(
            "workload", "failed", text, "Correct the file, or put its interpreter first in the `command`."
        )
    yield from (
        CheckResult("workload", file.level, f"{trial.arms} {fault}", file.fix) for file, fault in faults.items()
    )


def _item(file: WantedFile) -> str:
    return f"{file.kind}:{file.name}"


def _needed_devices(assignment: Assignment) -> list[str]:
    """Return the devices that the workload must open. One that the node lacks is left out: another check reports it."""
    site = assignment.site
    wanted = {
        "/dev/kfd": site.gpu_vendor == "amd",
        "/dev/nvidiactl": site.gpu_vendor == "nvidia",
        "/dev/infiniband": site.rdma and assignment.nodes > 1,
    }
    return [device for device, needed in wanted.items() if needed and os.access(device, os.F_OK)]


def _run(trial: Trial, image: Image) -> str:
    assignment, owner = trial.assignment, owner_name() or ""
    items = [*(f"device:{device}" for device in _needed_devices(assignment)), *map(_item, trial.files)]
    entry_point = Path(__file__).with_name("entry_point.py").read_text()
    argv = ("/bin/sh", "-c", _SCRIPT, "rcclab", assignment.program.argv[0], entry_point, *items)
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
            workload = WorkloadProcess(assignment.runtime, task, output.fileno())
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
