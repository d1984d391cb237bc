"""Submit and cancel jobs. submitit writes the script and pickles the call, and is not used after that.

Its job states come from `sacct` alone, which many sites lack. So states are read from the queue and the results folder.
"""

import contextlib
import io
import os
import shlex
import shutil
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from rcclab.host import commands
from rcclab.host.owner import OWNER_VARIABLE
from rcclab.host.placement import LOCAL_RANK_VARIABLE
from rcclab.scheduler.arrays import Directives
from rcclab_analysis.errors import CheckError, InputError
from rcclab_analysis.results.jobs import job_log as job_log

_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
_SCRUBBED = ("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_", "PMI_", "PMIX_", LOCAL_RANK_VARIABLE, OWNER_VARIABLE)
_GRANTED_GPUS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
_ALWAYS_OURS = ("array", "output", "error", "open-mode", "wait", "exclusive")
_VARIABLES = {"time": "TIMELIMIT", "array": "ARRAY_INX", "mem": "MEM_PER_NODE"}


def submission_environment(env: Mapping[str, str], directives: Directives) -> dict[str, str]:
    """Drop what would silently change the job: an enclosing job's variables, and SBATCH_* that override our script."""
    overriding = (_VARIABLES.get(key, key.upper().replace("-", "_")) for key in (*directives, *_ALWAYS_OURS))
    dropped = {f"SBATCH_{name}" for name in overriding} | set(_GRANTED_GPUS if "SLURM_JOB_ID" in env else ())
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
) -> list[str]:
    """Submit one job that calls `function` for each list of arguments, as an array, and return their ids."""
    import submitit
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    log = job_log(Path(str(logs).replace("%", "%%")), "%A_%a" if len(calls) > 1 else "%j")
    options = {key.replace("-", "_"): value or True for key, value in directives.items()} | {"output": str(log)}
    executor = submitit.SlurmExecutor(folder=logs)
    executor.update_parameters(
        additional_parameters=options,
        array_parallelism=throttle,
        # `python -m` imports from the current folder first, and the user's may hold a module of any name.
        setup=[*setup, f"cd {shlex.quote(str(logs))}"],
        stderr_to_stdout=True,
        use_srun=False,
        wckey=None,
    )
    try:
        with _environment(submission_environment(os.environ, directives)), _quiet():
            jobs = executor.map_array(function, *zip(*calls, strict=True))
    except (FailedJobError, FailedSubmissionError) as error:
        raise _refusal(str(error)) from None
    return [job.job_id for job in jobs]


def cancel_jobs(jobs: Sequence[str], name: str) -> None:
    """Cancel jobs, if they have this name. In a folder copied from another cluster, the ids mean other jobs."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("SCANCEL_")}
    # Last first, or a job would start as the one that it waits for is cancelled.
    argv = ["scancel", "--quiet", f"--name={name}", *reversed(jobs)]
    try:
        done = commands.attempt(argv, env=env, timeout=120)
    except CheckError as error:
        raise CheckError(f"scancel did not work ({error}). The jobs may still be running: try again.") from None
    if done.returncode:
        raise CheckError(f"scancel failed: {done.stderr.strip()}")


def _refusal(said: str) -> InputError:
    fix = "Check the sweep's `slurm:` and `time:` against `sinfo`, or run `rcclab doctor SWEEP`."
    if "gres" in said.lower() or "generic resource" in said.lower():
        fix = "If the partition has no GPU resources, set `slurm: {gpus_per_node: 0}` to leave that directive out."
    return InputError(f"Slurm refused the job:\n{said}\n{fix}")


@contextlib.contextmanager
def _environment(env: Mapping[str, str]) -> Iterator[None]:
    """submitit takes no environment for sbatch, so change our own for the moment."""
    dropped = {name: os.environ.pop(name) for name in list(os.environ) if name not in env}
    try:
        yield
    finally:
        os.environ.update(dropped)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """submitit prints sbatch's refusal as well as raising it."""
    with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
        yield
