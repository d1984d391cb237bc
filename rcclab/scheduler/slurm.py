"""The Slurm back end: a build job if one is needed, then a job array for each shape of cell."""

import shutil
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rcclab.launch import Launch, SlurmOptions
from rcclab.scheduler import fit, queue, queue_commands, sbatch
from rcclab.scheduler.arrays import (
    DEFAULT_MAX_ARRAY_SIZE,
    Directives,
    by_shape,
    check_folder_name,
    directives,
    job_name,
    plan_arrays,
)
from rcclab.scheduler.backend import CELL_FAILED, Backend, Work
from rcclab.scheduler.queue_records import Job
from rcclab_analysis.errors import CheckError, InputError
from rcclab_analysis.results.jobs import END_MARK, Submission, job_log, last_allocation, record_submission
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import Cell, Plan

_ENDING_SECONDS = 60


class SlurmBackend(Backend):
    detached = True

    def check(self, folder: Folder, launch: Launch, cells: Sequence[Cell]) -> None:
        check_folder_name(folder.path)
        sbatch.require_slurm()
        cluster = fit.ask_cluster()
        for (count, options), alike in by_shape(launch, cells).items():
            if why := fit.never_starts(count, options, cluster):
                raise InputError(f"cell {alike[0].name} could never start: {why}.")

    def start(self, work: Work) -> None:
        folder, launch, path = work.folder, work.launch, str(work.folder.path)
        cluster = fit.ask_cluster()

        def asked(nodes: int, options: SlurmOptions) -> Directives:
            directory = launch.directory if Path(launch.directory).is_dir() else path
            return directives(job_name(work.plan), nodes, fit.sized(options, cluster), directory)

        builds: list[str] = []
        if work.run_build:
            options = launch.build.slurm
            if why := fit.never_starts(1, options, cluster):
                raise InputError(f"the build job could never start: {why}. Its own keys go under `build:`.")
            builds = sbatch.submit_calls(
                work.run_build,
                [[path]],
                logs=folder.slurm,
                directives=asked(1, options),
                setup=options.setup,
                record=lambda ids: record_submission(folder, Submission(build=ids[0])),
            )
            _refuse_if_stuck(builds[0], 1, options, cluster)
        lanes: dict[int, list[str]] = {}
        for array in plan_arrays(launch, work.cells, int(cluster.config.get("MaxArraySize", DEFAULT_MAX_ARRAY_SIZE))):
            ahead = lanes.setdefault(array.lane, list(dict.fromkeys(job.partition("_")[0] for job in work.after)))
            ids = sbatch.submit_calls(
                work.run_cell,
                [[path, index] for index in array.cells],
                logs=folder.slurm,
                directives=asked(array.nodes, array.options) | sbatch.waiting_for(ended=ahead, succeeded=builds),
                setup=array.options.setup,
                throttle=array.throttle,
                record=partial(_record_array, folder, array.cells),
            )
            _refuse_if_stuck(ids[0], array.nodes, array.options, cluster)
            ahead.append(ids[0].partition("_")[0])
        with suppress(CheckError):  # A wrapper that tries again after a lost answer has queued its job twice.
            self.cancel_strays(folder)

    def jobs(self, folder: Folder, ids: Collection[str]) -> dict[str, Job]:
        try:
            known = queue.jobs(ids)
        except CheckError as error:
            raise CheckError(
                f"Slurm could not be asked, so whether the jobs still run is not known ({str(error).rstrip('.')})."
            ) from None
        # Accounting is asked only about jobs that the queue has forgotten and that left no log.
        forgotten = [job for job in ids if job not in known and not job_log(folder.slurm, job).exists()]
        with suppress(CheckError):
            known |= {job_id: job for job_id, job in queue.accounted(forgotten).items() if not job.active}
        return known

    def may_answer_later(self) -> bool:
        return shutil.which("squeue") is not None

    def cancel(self, ids: Sequence[str], plan: Plan) -> None:
        sbatch.cancel_jobs(ids, job_name(plan))

    def withdraw(self, ids: Sequence[str], plan: Plan) -> None:
        sbatch.cancel_jobs(ids, job_name(plan), pending_only=True)

    def cancel_strays(self, folder: Folder) -> list[str]:
        if not self.may_answer_later():
            return []
        if strays := sbatch.strays(folder.slurm):
            sbatch.cancel_jobs(strays, None)
            deadline = time.monotonic() + _ENDING_SECONDS
            while sbatch.strays(folder.slurm) and time.monotonic() < deadline:
                time.sleep(0.5)
        return strays

    def ended_at(self, folder: Folder, job_id: str, job: Job | None) -> float | None:
        log = job_log(folder.slurm, job_id)
        with suppress(OSError, CheckError):
            if log.exists():
                return log.stat().st_mtime if END_MARK in last_allocation(log) else None
            if job and (job.state in ("COMPLETED", "TIMEOUT") or job.exit_code == CELL_FAILED):
                return queue_commands.end_time(job_id)
        return None


def _record_array(folder: Folder, cells: Sequence[int], ids: list[str]) -> None:
    record_submission(folder, Submission(cells=dict(zip(cells, ids, strict=True))))


def _refuse_if_stuck(job_id: str, nodes: int, options: SlurmOptions, cluster: fit.Cluster) -> None:
    """Only Slurm knows the limits of a QOS or an account, and whether a QOS lifts the partition's.

    It gives them as the reason that the job waits, until its scheduler puts `Dependency` there.
    """
    try:
        job = queue.jobs([job_id]).get(job_id)
    except CheckError:
        return
    if not job or job.state != "PENDING":
        return
    if job.reason.startswith("Partition") and (why := fit.never_starts(nodes, replace(options, qos=None), cluster)):
        raise InputError(f"Slurm would never start job {job.id}: {why}.")
    if fit.is_permanent(job.reason):
        raise InputError(
            f"Slurm would never start job {job.id}, and gives this reason: {job.reason}. Change its `time` or `nodes`, "
            "or its partition, account, QOS or GPUs under `slurm:` (for the build job, under `build:`)."
        )
