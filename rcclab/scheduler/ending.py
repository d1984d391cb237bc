"""Why Slurm ended a job. From inside, `scancel`, a requeue and the time limit all look the same: CONT, then TERM."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rcclab.scheduler.queue import Job

START_MARK = "rcclab: allocation"
"""What the driver first writes to its job's log. A requeued job appends to the same log."""

_NOTICE = re.compile(r"\*\*\* (?:JOB|STEP) \S+ ON \S+ (?:CANCELLED|FAILED)([^*]*)|(Node failure on)")
_NO_ANSWER = re.compile(
    r"Unable to contact slurm controller|"
    r"Unable to (confirm allocation|create step).*(Socket timed out|Zero Bytes were transmitted|Communication)"
)
_REASONS = {
    "TIME LIMIT": "time-limit",
    "PREEMPTION": "preempted",
    "NODE FAILURE": "node-failure",
    "REQUEUE": "preempted",
}
_STATES = {
    "CANCELLED": "cancelled",
    "TIMEOUT": "time-limit",
    "DEADLINE": "time-limit",
    "PREEMPTED": "preempted",
    "NODE_FAIL": "node-failure",
    "BOOT_FAIL": "node-failure",
    "OUT_OF_MEMORY": "host-oom",
}

DETAILS = {
    "cancelled": "it was cancelled",
    "time-limit": "its job reached the time limit",
    "preempted": "its job was preempted or requeued",
    "node-failure": "a node of its job failed",
    "host-oom": "its job ran out of memory",
    "unknown": "its driver died",
}


def cause_in_state(job: Job | None) -> str | None:
    if job is None:
        return None
    return "time-limit" if job.reason == "TimeLimit" and not job.state.startswith("PEND") else _STATES.get(job.state)


def cause_in_messages(text: str) -> str | None:
    """Read the notice that Slurm writes to a job's output. It outlasts the queue's memory, and needs no accounting."""
    notices = ["NODE FAILURE" if failure else notice for notice, failure in _NOTICE.findall(text)]
    found = (cause for reason, cause in _REASONS.items() if any(reason in notice for notice in notices))
    return next(found, "cancelled" if "*** JOB" in text else None)


def controller_was_silent(message: str) -> bool:
    """Whether srun failed for want of slurmctld. A launch that times out on a node is another fault, and may last."""
    return _NO_ANSWER.search(message) is not None


def first_dead_task(srun_said: Sequence[str]) -> int | None:
    """srun names the task that died before it ends the others, which may get no time for last words."""
    ends = (re.match(r"srun: error: \S+: tasks? ([\d,-]+): ", message) for message in srun_said)
    first = next((match[1] for match in ends if match), "")
    return int(first) if first.isdecimal() else None


def last_allocation(log: Path) -> str:
    """Return the end of a job's log, from its driver's latest start on."""
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 65536))
        return file.read().decode(errors="replace").rpartition(START_MARK)[2]
    return ""
