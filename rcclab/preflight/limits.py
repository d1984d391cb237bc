"""Whether the limits that a workload gets are enough for it."""

import resource
from collections.abc import Iterator, Mapping

from rcclab.launch import RUNTIMES
from rcclab.preflight.findings import CheckResult
from rcclab.protocol import Assignment

UNLIMITED = -1
_ENOUGH = {"nofile": 65536, "memlock": 1 << 30}
_CONSEQUENCE = {
    "nofile": "on 4 nodes or more RCCL runs out of open files, and hangs at 'Initialize clique'",
    "memlock": "RDMA cannot register its buffers",
}


def inherited_limits(wanted: Mapping[str, int]) -> dict[str, int]:
    """Return the limits of a workload that inherits them from this process."""
    limits = {}
    for name in _ENOUGH:
        soft, hard = resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))
        limits[name] = min(wanted.get(name, soft), hard, key=_size)
    return limits


def check_limits(seen: Mapping[str, int], assignment: Assignment) -> Iterator[CheckResult]:
    site = assignment.site
    matters = {"nofile": site.gpus > 0 and assignment.nodes >= 4, "memlock": site.rdma and assignment.nodes > 1}
    for name, value in seen.items():
        wanted = assignment.container.ulimits.get(name)
        text = f"the workload's {name} is {_shown(value)}"
        capped = wanted is not None and _size(value) < _size(wanted)
        fix = f"Set `container.ulimits.{name}` to {'1048576' if name == 'nofile' else 'unlimited'}."
        if capped:
            text += f", not {_shown(wanted or 0)}"
            fix = "Look for another limit in `container.args`."
        if capped and not RUNTIMES[assignment.runtime].has_daemon:
            fix = f"Ask the site to raise slurmd's hard limit (Limit{name.upper()} in its systemd unit)."
        if matters[name] and _size(value) < _ENOUGH[name]:
            yield CheckResult(name, "failed", f"{text}: {_CONSEQUENCE[name]}", fix)
        else:
            yield CheckResult(name, "warning" if capped else "ok", text, fix if capped else "")


def _size(limit: int) -> float:
    return float("inf") if limit == UNLIMITED else limit


def _shown(limit: int) -> str:
    return "unlimited" if limit == UNLIMITED else str(limit)
