"""Submit and cancel jobs. submitit writes the script and carries the call, and is not used after that.

Its own way of running sbatch has no time limit, and takes the first "job N" in a wrapper's banner for the id. Its job
states come from `sacct` alone, which many sites lack.

A job can run only once its call is stored under its id, and its script is renamed to that id last of all. So a job
whose id never arrived does no work, and is known in the queue by having its log here and no script: a stray.
"""

import os
import re
import shlex
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

from rcclab.host import commands, secrets
from rcclab.host.owner import OWNER_VARIABLE
from rcclab.host.placement import LOCAL_RANK_VARIABLE
from rcclab.scheduler import queue_commands
from rcclab.scheduler.arrays import MEMORY_OPTIONS, Directives
from rcclab_analysis.errors import CheckError, InputError, naming
from rcclab_analysis.results.files import listed
from rcclab_analysis.results.jobs import job_log

GRANTED_GPUS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
TIMEOUT_SECONDS = 120.0

_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")
"""These say which cluster to ask, and sbatch must ask the same one as squeue."""
_SCRUBBED = ("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_", "PMI_", "PMIX_", LOCAL_RANK_VARIABLE, OWNER_VARIABLE)
_ALWAYS_OURS = ("array", "output", "error", "open-mode", "wait", "exclusive")
_VARIABLES = {"time": "TIMELIMIT", "array": "ARRAY_INX", "mem": "MEM_PER_NODE"}
_STRAY_SECONDS = 3.0
"""How long to look for a job whose answer was lost. A busy controller may take it after sbatch has given up."""


class LostAnswerError(CheckError):
    """sbatch gave no id, and Slurm may have taken the job all the same."""


def submission_environment(env: Mapping[str, str], directives: Directives) -> dict[str, str]:
    """Drop what would silently change the job: an enclosing job's variables, and SBATCH_* that override our script."""
    # Any two of the memory options together are fatal.
    ours = (*directives, *_ALWAYS_OURS, *(MEMORY_OPTIONS if directives.keys() & MEMORY_OPTIONS else ()))
    overriding = (_VARIABLES.get(key, key.upper().replace("-", "_")) for key in ours)
    dropped = {f"SBATCH_{name}" for name in overriding} | set(GRANTED_GPUS if "SLURM_JOB_ID" in env else ())
    return {
        name: value
        for name, value in env.items()
        if name in _KEPT or not (name in dropped or name.startswith(_SCRUBBED))
    }


def require_slurm() -> None:
    if missing := [tool for tool in ("sbatch", "srun") if not shutil.which(tool)]:
        raise InputError(
            f"{missing[0]} is not on PATH. Submit from a Slurm login node, or use --local to run on this machine."
        )


def waiting_for(*, ended: Sequence[str] = (), succeeded: Sequence[str] = ()) -> Directives:
    """Return the options that hold a job until others have ended in any way, or well."""
    terms = [":".join([kind, *jobs]) for kind, jobs in (("afterany", ended), ("afterok", succeeded)) if jobs]
    # Without the second, a job whose dependency has failed stays pending for ever.
    return {"dependency": ",".join(terms), "kill-on-invalid-dep": "yes"} if terms else {}


def submit_calls(
    function: Callable[..., object],
    calls: Sequence[Sequence[object]],
    *,
    logs: Path,
    directives: Directives,
    setup: Sequence[str] = (),
    throttle: int = 1,
    record: Callable[[list[str]], None] | None = None,
) -> list[str]:
    """Submit one job that calls `function` for each list of arguments, as an array, and return their ids.

    `record` gets the ids before any of the jobs can do its work.
    """
    from rcclab.scheduler.script import JobFiles

    is_array = len(calls) > 1
    log = job_log(Path(str(logs).replace("%", "%%")), "%A_%a" if is_array else "%j")
    directives = directives | {"output": str(log)}
    if is_array:
        directives["array"] = f"0-{len(calls) - 1}%{min(len(calls), throttle)}"
    with naming(logs), closing(JobFiles(logs, function, calls)) as files:
        # `python -m` imports from the current folder first, and the user's may hold a module of any name.
        files.write(directives, [*secrets.shell_lines(setup), f"cd {shlex.quote(str(logs))}"])
        number = _sbatch(files.script, directives, logs)
        ids = [f"{number}_{index}" for index in range(len(calls))] if is_array else [number]
        if record:
            record(ids)
        files.store_under(ids)
    return ids


def job_number(output: str) -> str | None:
    """Find the id in what sbatch printed, without `--parsable`: a bare number could be a line of a wrapper's banner."""
    numbers = set(re.findall(r"Submitted batch job (\d+)", output))
    return numbers.pop() if len(numbers) == 1 else None


def strays(logs: Path) -> list[str]:
    """Return the active jobs that were submitted for this folder, but whose submission was never completed."""
    queued, files = queue_commands.jobs_logging_to(logs), listed(logs)
    return [number for number in queued if f"{number}_submission.sh" not in files]


def cancel_jobs(jobs: Sequence[str], name: str | None, *, pending_only: bool = False) -> None:
    """Cancel jobs, if they have this name. In a folder copied from another cluster, the ids mean other jobs."""
    filters = [*([f"--name={name}"] if name else []), *(["--state=PENDING"] if pending_only else [])]
    try:
        # Last first, or a job would start as the one that it waits for is cancelled.
        queue_commands.output_of(["scancel", "--quiet", *filters, *reversed(jobs)], timeout=TIMEOUT_SECONDS)
    except CheckError as error:
        raise CheckError(f"{error} The jobs may still be queued or running.") from None


def _sbatch(script: Path, directives: Directives, logs: Path) -> str:
    env = submission_environment(os.environ, directives)
    try:
        done = commands.attempt(["sbatch", script], env=env, timeout=TIMEOUT_SECONDS)
    except commands.CommandTimeoutError:
        raise _after_lost_answer(f"no answer within {TIMEOUT_SECONDS:g} s", logs) from None
    if number := job_number(done.stdout + done.stderr):
        return number
    said = "\n".join(re.findall(r"(?m)^sbatch: (?:error|fatal).*", done.stderr + done.stdout))
    if not done.returncode and not said and len(taken := _strays_soon(logs)) == 1:
        return taken[0]  # A wrapper has reworded the answer.
    said = said or commands.complaint(done)
    if queue_commands.NO_CONTACT.search(said) or (done.returncode <= 0 and "sbatch: " not in said):
        raise _after_lost_answer(said, logs)
    with suppress(CheckError):  # A wrapper may fail after Slurm has taken the job.
        if taken := strays(logs):
            cancel_jobs(taken, None)
    fix = "Check the sweep's `slurm:` and `time:` against `sinfo`, or run `rcclab doctor SWEEP`."
    if "gres" in said.lower() or "generic resource" in said.lower():
        fix = "If the partition has no GPU resources, set `slurm: {gpus_per_node: 0}` to leave that directive out."
    raise InputError(f"Slurm refused the job:\n{said}\n{fix}")


def _after_lost_answer(said: str, logs: Path) -> CheckError:
    with suppress(CheckError):
        if taken := _strays_soon(logs):
            cancel_jobs(taken, None)
            return CheckError(f"sbatch's answer was lost ({said}). Slurm had taken the job, so it was cancelled.")
    return LostAnswerError(f"sbatch gave no job id ({said}), and Slurm may have taken the job all the same.")


def _strays_soon(logs: Path) -> list[str]:
    deadline = time.monotonic() + _STRAY_SECONDS
    while not (found := strays(logs)) and time.monotonic() < deadline:
        time.sleep(0.5)
    return found
