"""The Slurm back end: a build job if one is needed, then a job array for each shape of cell."""

import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from rcclab.launch import Launch
from rcclab.scheduler import queue, sbatch
from rcclab.scheduler.arrays import DEFAULT_MAX_ARRAY_SIZE, check_folder_name, directives, job_name, plan_arrays
from rcclab.scheduler.backend import Backend, Work
from rcclab.scheduler.fanout import Fanout, SlurmFanout
from rcclab.scheduler.fit import misfit
from rcclab.scheduler.queue import Job
from rcclab_analysis.errors import CheckError, InputError
from rcclab_analysis.results.jobs import Submission, job_log, record_submission
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import Cell, Plan


class SlurmBackend(Backend):
    detached = True

    def check(self, folder: Folder, launch: Launch, cells: Sequence[Cell]) -> None:
        check_folder_name(folder.path)
        sbatch.require_slurm()
        nodes = queue.nodes()
        shapes = {(cell.nodes, launch.cells[cell.index].slurm): cell for cell in reversed(cells)}
        for (count, options), cell in shapes.items():
            if why := misfit(count, options, nodes):
                raise InputError(f"cell {cell.name} could never start: {why}.")

    def start(self, work: Work) -> None:
        folder, launch = work.folder, work.launch
        name, path = job_name(work.plan), str(folder.path)
        directory = launch.directory if Path(launch.directory).is_dir() else path
        size = int(queue.config().get("MaxArraySize", DEFAULT_MAX_ARRAY_SIZE))
        builds: list[str] = []
        if work.run_build:
            options = launch.build.slurm
            asked = directives(name, 1, options, directory)
            builds = sbatch.submit_calls(
                work.run_build, [[path]], logs=folder.slurm, directives=asked, setup=options.setup
            )
            record_submission(folder, Submission(build=builds[0]))
        lanes: dict[int, list[str]] = {}
        for array in plan_arrays(launch, work.cells, size):
            ahead = lanes.setdefault(array.lane, list(dict.fromkeys(job.partition("_")[0] for job in work.after)))
            ids = sbatch.submit_calls(
                work.run_cell,
                [[path, index] for index in array.cells],
                logs=folder.slurm,
                directives=directives(name, array.nodes, array.options, directory)
                | sbatch.waiting_for(ended=ahead, succeeded=builds),
                setup=array.options.setup,
                throttle=array.throttle,
            )
            record_submission(folder, Submission(cells=dict(zip(array.cells, ids, strict=True))))
            ahead.append(ids[0].partition("_")[0])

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

    def fanout(self, launch: Launch, cell: Cell, job: str | None) -> Fanout:
        return SlurmFanout(launch.cells[cell.index].slurm.seconds)
