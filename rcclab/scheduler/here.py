"""The back end of `--here`: like `--local`, but each cell runs on nodes of the allocation that this shell holds."""

import os
import re
from collections.abc import Sequence

from msgspec.structs import replace

from rcclab.launch import Launch
from rcclab.scheduler import queue
from rcclab.scheduler.backend import Work
from rcclab.scheduler.background import NODES_VARIABLE, Request, Task
from rcclab.scheduler.fanout import Fanout, SlurmFanout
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
        gpus = _gpus_per_node(len(nodes))
        for cell in cells:
            wanted = launch.cells[cell.index].slurm.gpus_per_node or 0
            if cell.nodes > len(nodes):
                misfit = f"{counted(cell.nodes, 'node')}, and job {number} has {len(nodes)}"
            elif gpus is not None and wanted > gpus:
                misfit = f"{wanted} GPUs a node, and job {number} has {gpus}"
            else:
                continue
            raise InputError(
                f"cell {cell.name} does not fit this allocation: it needs {misfit}. Choose the cells that fit with "
                "--only, or get a larger allocation."
            )

    def may_answer_later(self) -> bool:
        return True

    def fanout(self, launch: Launch, cell: Cell, job: str | None) -> Fanout:
        return SlurmFanout(launch.cells[cell.index].slurm.seconds, job, os.environ[NODES_VARIABLE].split(","))

    def _request(self, work: Work) -> Request:
        launch, (number, nodes) = work.launch, self._allocation()
        return replace(
            super()._request(work),
            prefix=f"{self.prefix}{number}-",
            build=Task(nodes=1, setup=launch.build.slurm.setup) if work.run_build else None,
            cells=[
                Task(cell=one.index, nodes=one.nodes, setup=launch.cells[one.index].slurm.setup) for one in work.cells
            ],
            allocation=number,
            nodes=tuple(nodes),
            directory=launch.directory,
        )

    def _environment(self) -> dict[str, str]:
        """Keep only the job's id. Its other variables, such as its task count, would shape every step."""
        number, nodes = self._allocation()
        env = submission_environment(os.environ, {}) | {"SLURM_JOB_ID": number}
        if "SLURM_GPUS" in os.environ and (gpus := _gpus_per_node(len(nodes))):
            # A step inherits the job's total from --gpus, which a part of the nodes cannot meet.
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
        return number, queue.hostnames(job.nodes)


def _gpus_per_node(nodes: int) -> int | None:
    """Return what the job's variables say, if anything. A value may have a type in front, as in `mi300x:8`."""
    for name, share in (("SLURM_GPUS_ON_NODE", 1), ("SLURM_GPUS_PER_NODE", 1), ("SLURM_GPUS", nodes)):
        if counts := re.findall(r"(\d+)(?:,|$)", os.environ.get(name, "")):
            return sum(map(int, counts)) // share
    return None
