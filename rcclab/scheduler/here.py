"""The back end of `--here`: like `--local`, but each cell runs on nodes of the allocation that this shell holds."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from rcclab.launch import Launch, SlurmOptions
from rcclab.scheduler import fit, queue, queue_commands
from rcclab.scheduler.backend import Work
from rcclab.scheduler.background import BackgroundRequest, BackgroundTask
from rcclab.scheduler.hostlist import hostnames
from rcclab.scheduler.local import LocalBackend
from rcclab.scheduler.sbatch import require_slurm, submission_environment
from rcclab_analysis.errors import InputError
from rcclab_analysis.results.jobs import recorded_ending
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import Cell
from rcclab_analysis.wording import counted


class HereBackend(LocalBackend):
    prefix = "here-"
    """The allocation's job number comes next, so that another machine can ask Slurm about it."""

    def is_available(self) -> bool:
        return "SLURM_JOB_ID" in os.environ

    def check(self, folder: Folder, launch: Launch, cells: Sequence[Cell]) -> None:
        number, nodes = self._allocation()
        gpus = _gpus_per_node(number, nodes)
        for cell in cells:
            options = launch.cells[cell.index].slurm
            wanted, usable = options.gpus_per_node or 0, set(nodes) - set(_excluded(options))
            if cell.nodes > len(usable):
                left = " that are not in `slurm.exclude`" if len(usable) < len(nodes) else ""
                misfit = f"{counted(cell.nodes, 'node')}, and job {number} has {len(usable)}{left}"
            elif gpus is not None and wanted > gpus:
                misfit = f"{counted(wanted, 'GPU')} a node, and job {number} has {gpus or 'none'}"
            else:
                continue
            raise InputError(
                f"cell {cell.name} does not fit this allocation: it needs {misfit}. Choose the cells that fit with "
                "--only, or get a larger allocation."
            )

    def may_answer_later(self) -> bool:
        return True

    def _request(self, work: Work) -> BackgroundRequest:
        launch, (number, nodes) = work.launch, self._allocation()
        return replace(
            super()._request(work),
            prefix=f"{self.prefix}{number}-",
            build=BackgroundTask(nodes=1, setup=launch.build.slurm.setup) if work.run_build else None,
            cells=[_task(cell, launch.cells[cell.index].slurm) for cell in work.cells],
            nodes=tuple(nodes),
            directory=launch.directory,
        )

    def _environment(self) -> dict[str, str]:
        """Keep only the job's id. Its other variables, such as its task count, would shape every step."""
        number = os.environ["SLURM_JOB_ID"]
        env, grant = submission_environment(os.environ, {}) | {"SLURM_JOB_ID": number}, queue_commands.gpu_grant(number)
        if not grant.reaches_steps and (gpus := min(grant.counts, default=0)):
            env["SLURM_GPUS_PER_NODE"] = str(gpus)
        return env

    def _runs_elsewhere(self, folder: Folder, job: str) -> bool:
        number = job.split("-")[1]
        return not recorded_ending(folder, job) and any(one.active for one in queue.jobs([number]).values())

    def _allocation(self) -> tuple[str, list[str]]:
        """Return the job's number and nodes."""
        if not self.is_available():
            raise InputError(
                "--here needs an allocation, and this shell holds none. Start it from `salloc` or a batch script, or "
                "leave out --here to queue the sweep."
            )
        require_slurm()
        number = os.environ["SLURM_JOB_ID"]
        job = queue.jobs([number]).get(number)
        if not job or job.state != "RUNNING":
            raise InputError(
                f"this shell's allocation, job {number}, is no longer running. Get a new one, or leave the shell."
            )
        return number, hostnames(job.nodes)


def _task(cell: Cell, options: SlurmOptions) -> BackgroundTask:
    return BackgroundTask(cell=cell.index, nodes=cell.nodes, setup=options.setup, excluded=_excluded(options))


def _excluded(options: SlurmOptions) -> tuple[str, ...]:
    return tuple(hostnames(options.exclude or ""))


def _gpus_per_node(job: str, nodes: Sequence[str]) -> int | None:
    """Return the fewest GPUs that the job has on a node, or None where Slurm does not hand out the nodes' GPUs."""
    granted = queue_commands.gpu_grant(job).counts
    if any(granted) or any(node.gpus for node in fit.ask_cluster().nodes if node.name in nodes):
        return min(granted, default=None)
    return None
