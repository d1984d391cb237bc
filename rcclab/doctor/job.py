"""The short job that checks the compute nodes. It is a shell script, since Python may not work there."""

import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from rcclab.host import commands, secrets
from rcclab.launch import CellLaunch
from rcclab.preflight.findings import CheckResult, NodeReport, NodeRequest, merged, read_reports, request_file
from rcclab.scheduler import queue, queue_commands
from rcclab.scheduler.arrays import Directives, directives
from rcclab.scheduler.fanout import srun_command
from rcclab.scheduler.fit import is_permanent
from rcclab.scheduler.queue_records import Job, SlurmUnavailableError
from rcclab.scheduler.sbatch import cancel_jobs, job_number, submission_environment
from rcclab_analysis.errors import CheckError
from rcclab_analysis.results.files import listed, write_record
from rcclab_analysis.wording import counted, duration

JOB_NAME = "rcclab-doctor"
_ON_EACH_NODE = (
    'if ! [ -r "$2" ]; then echo "rcclab unshared $SLURMD_NODENAME"; exit; fi; '
    '"$0" -P -m rcclab.preflight.node "$1" || echo "rcclab python $SLURMD_NODENAME"'
)
_LATE_FILES_SECONDS = 65
"""NFS may show a folder as it was up to a minute ago."""
_NO_MPI = "rcclab no mpi"
_SHARE = "Give --out a folder on a file system that all nodes share."


def sbatch(options: Directives, script: str) -> subprocess.CompletedProcess[str]:
    argv = ["sbatch", *(f"--{key}={value}" if value else f"--{key}" for key, value in options.items())]
    env = submission_environment(os.environ, options)
    try:
        return commands.attempt(argv, stdin=script, env=env, timeout=120, own_session=True)
    except commands.CommandTimeoutError:
        raise CheckError("Slurm did not answer sbatch within 120 s. Check `scontrol ping`, and try again.") from None


def check_nodes(
    request: NodeRequest, cell: CellLaunch, directory: str, folder: Path, timeout: float, say: Callable[[str], None]
) -> Iterator[CheckResult]:
    """Check as many nodes as the cell has. The job is cancelled if it has not started within `timeout`."""
    count, log = request.assignment.nodes, folder / "job.log"
    seconds = min(cell.slurm.seconds, 300 + int(cell.budgets.image))
    write_record(request_file(folder), request)
    options = directives(f"{JOB_NAME}-{os.urandom(3).hex()}", count, replace(cell.slurm, seconds=seconds), directory)
    options |= {"output": str(log).replace("%", "%%"), "no-requeue": ""}
    options["deadline"] = f"now+{int(timeout) + seconds + 300}"  # So that Slurm drops it even if we are killed.
    each = [*srun_command(count, None), "/bin/sh", "-c", _ON_EACH_NODE, sys.executable, folder, request_file(folder)]
    lines = ["#!/bin/bash", *secrets.shell_lines(cell.slurm.setup), "cd /", shlex.join(map(str, each))]
    if cell.mpi:  # srun lists a plugin whose library the nodes lack, so only a step can tell.
        lines.append(f"timeout 60 {shlex.join(srun_command(count, cell.mpi))} true >/dev/null 2>&1 || echo '{_NO_MPI}'")
    try:
        submitted = sbatch(options, "\n".join([*lines, ""]))
        # A wrapper may reword sbatch's answer, and a busy controller may lose it.
        number = job_number(submitted.stdout + submitted.stderr) or next(
            iter(queue_commands.jobs_logging_to(folder)), None
        )
        if not number:
            fix = "Check `scontrol ping`, and the sweep's `slurm:` against `sinfo`."
            yield CheckResult("job", "failed", f"Slurm did not take it: {commands.complaint(submitted)}", fix)
            return
        say(f"Checking {counted(count, 'node')} in job {number}. Ctrl-C cancels it.")
        job = _await(number, timeout, say)
    finally:
        # By its name, since Ctrl-C may come before sbatch has told us the number.
        try:
            cancel_jobs([], options["job-name"])
        except CheckError:
            say(f"Slurm did not answer scancel. If {options['job-name']} is still queued, it ends by itself.")
    if job and job.state == "PENDING" and is_permanent(job.reason):
        fix = "Change the partition, account, QOS or size under `slurm:`."
        yield CheckResult("job", "failed", f"Slurm would never start job {number}: {job.reason}", fix)
    elif job and job.state == "PENDING":
        text = f"job {number} was still pending after {duration(timeout)} ({job.reason}), so no node was checked"
        yield CheckResult("job", "failed", text, "It is cancelled. Try again later, or with a longer --timeout.")
    else:
        yield from _read(count, job, folder, log)


def _await(number: str, timeout: float, say: Callable[[str], None]) -> Job | None:
    """Return the job once it has ended, or has waited too long."""
    began = answered = time.monotonic()
    told = ""
    while True:
        waited = time.monotonic() - began
        try:
            job = queue.jobs([number]).get(number)
        except SlurmUnavailableError:
            if time.monotonic() - answered > timeout:
                raise
        else:
            answered = time.monotonic()
            if not job or not job.active or (job.state == "PENDING" and (waited > timeout or is_permanent(job.reason))):
                return job
            if job.state == "PENDING" and waited > 5 and job.reason != told:
                say(f"It is pending: {(told := job.reason)}.")
        time.sleep(min(0.2 + waited / 20, 5))


def _read(count: int, job: Job | None, folder: Path, log: Path) -> Iterator[CheckResult]:
    printed = None
    deadline = time.monotonic() + (_LATE_FILES_SECONDS if job and job.state == "COMPLETED" else 0)
    while log.name not in listed(folder) and time.monotonic() < deadline:
        time.sleep(0.5)
    with suppress(OSError):
        printed = secrets.hidden(log.read_text(errors="replace"))
    reports = read_reports(folder, count)
    if printed is None and not reports:
        text = f"the job on {job.nodes if job else 'the nodes'} wrote nothing under {folder.parent}"
        yield CheckResult("shared folder", "failed", text, _SHARE)
        return
    markers = re.findall(r"(?m)rcclab (unshared|python) (\S+)$", printed or "")
    lines = [line for line in (printed or "").splitlines() if line.strip() and not line.startswith("rcclab ")]
    said = lines[-1].strip() if lines else "it printed nothing"
    lacks = {
        "unshared": CheckResult("shared folder", "failed", f"cannot see {folder.parent}", _SHARE),
        "python": CheckResult(
            "Python",
            "failed",
            f"{sys.executable} cannot run rcclab there ({said})",
            "Install rcclab in an environment that every node has at the same path.",
        ),
    }
    shared = (
        CheckResult("shared folder", "ok", f"{folder.parent} is shared"),
        CheckResult("Python", "ok", sys.executable),
    )
    answers = [NodeReport(report.node, (*shared, *report.findings)) for report in reports]
    yield from merged([*answers, *(NodeReport(node, (lacks[marker],)) for marker, node in sorted(markers))])
    if (silent := count - len(reports) - len(markers)) > 0:
        text = f"{counted(silent, 'node')} gave no answer, and the job ended as {job.state if job else '?'}: {said}"
        yield CheckResult(
            "job", "failed", text, "Check `slurm.setup`. If an image took too long, raise `watchdog.image`."
        )
    yield from _one_image(reports)
    if _NO_MPI in (printed or ""):
        fix = "Set the cluster's `mpi` to a type of `srun --mpi=list` that works, and that the workload's MPI speaks."
        yield CheckResult("MPI", "failed", "srun cannot start a step with the workload's --mpi type", fix)


def _one_image(reports: list[NodeReport]) -> Iterator[CheckResult]:
    images = {tuple(one for one in report.findings if one.check == "image") for report in reports}
    started = {findings for findings in images if all(one.level == "ok" for one in findings)}
    if len(started) > 1:
        fix = "Name the image by digest, or pull it again on each node."
        yield CheckResult("image", "failed", "the image's name refers to different images on these nodes", fix)
