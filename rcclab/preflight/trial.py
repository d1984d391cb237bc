"""Start an arm's container as a run would, with a few shell lines for a workload, and see what they find inside."""

import os
import re
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from rcclab.host import scratch
from rcclab.host.owner import owner_name
from rcclab.launch import ENGINES
from rcclab.preflight.findings import Finding, Trial, WantedFile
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
    'program=$1; shift; command -v "$program" >/dev/null || echo "rcclab lacks $program"; '
    'for item; do name=${item#*:}; case $item in device:*) [ -r "$name" ] || echo "rcclab closed $name";; '
    'file:*) [ -e "$name" ] || echo "rcclab unseen $item";; '
    '*) "$program" -c "import importlib.util as u, sys; sys.exit(0 if u.find_spec(sys.argv[1]) else 7)" "$name"; '
    '[ $? != 7 ] || echo "rcclab unseen $item";; esac; done'
)


def check_trial(trial: Trial) -> Iterator[Finding]:
    assignment, runtime = trial.assignment, runtime_named(trial.assignment.runtime)
    check, fix = "image", "Check `image`, `workdir` and `container`, and that the node can get the image."
    if assignment.runtime == "none":
        check, fix = "workload", "Check the workload's `workdir`."
    elif trial.base_only:
        fix += " For nodes with no network, run `rcclab overlay fetch SWEEP` first."
    try:
        image = runtime.prepare(assignment, os.environ)
        printed = _run(trial, image)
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
    yield from _room(trial, image)
    yield from _unseen(trial, printed)
    for device in re.findall(r"(?m)^rcclab closed (.*)$", printed):
        fix = "Put it in `container.devices`. Without Docker you must be in its group yourself."
        yield Finding("devices", "failed", f"the workload cannot open {device}", fix)
    unit = {"nofile": 1, "memlock": 1024}
    limits = {name: UNLIMITED if text == "unlimited" else int(text) * unit[name] for name, text in seen.items()}
    yield from check_limits(limits, assignment, inherited=runtime.inherits_limits)


def _room(trial: Trial, image: Image) -> Iterator[Finding]:
    """A node that has pulled the base knows its size, which the login node may not."""
    assignment = trial.assignment
    if trial.base_only and assignment.runtime in ENGINES:
        from rcclab.overlay import bases
        from rcclab.overlay.cache import Cache
        from rcclab.overlay.engine import Engine

        engine = Engine(assignment.runtime)
        try:
            if base := engine.image(image.reference):
                bases.require_room(base, trial.unbuilt_arms, Cache(Path(assignment.site.cache)), engine)
        except RcclabError as error:
            yield Finding("disk", "failed", str(error))


def _unseen(trial: Trial, printed: str) -> Iterator[Finding]:
    items = re.findall(r"(?m)^rcclab unseen (.*)$", printed)
    unseen = [file for file in trial.files if _item(file) in items]
    for name in re.findall(r"(?m)^rcclab lacks (.*)$", printed):
        if name not in (file.name for file in unseen if file.level == "failed"):
            fix = next((file.fix for file in unseen if file.name == name), "Correct the workload's `command`.")
            yield Finding("workload", "failed", f"{trial.arms} has no program {name}", fix)
    for file in unseen:
        what = f"the Python module {file.name}" if file.is_module else file.name
        yield Finding("workload", file.level, f"{trial.arms} cannot see {what}", file.fix)


def _item(file: WantedFile) -> str:
    return f"{'module' if file.is_module else 'file'}:{file.name}"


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
    argv = ("/bin/sh", "-c", _SCRIPT, "rcclab", assignment.program.argv[0], *items)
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
