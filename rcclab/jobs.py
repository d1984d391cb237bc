"""What runs inside a job: the calls that submitit carries, which `--local` makes as `python -m rcclab.jobs`."""

import sys
from pathlib import Path

from rcclab.launch import read_launch
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.reading import read_plan


def run_cell(path: str, index: int, local_job: str | None = None) -> None:
    """Drive one cell. A cell that fails fails its job, so that Slurm's own tools and mails tell the truth."""
    from rcclab.cell.driver import Driver
    from rcclab.scheduler.fanout import LocalFanout, SlurmFanout

    folder = Folder(Path(path))
    plan, launch = read_plan(folder), read_launch(folder)
    cell = plan.cells[index]
    fanout = LocalFanout(cell.nodes, local_job) if local_job else SlurmFanout(launch.cells[index].slurm.seconds)
    if not Driver(folder, plan, launch, cell, fanout).drive():
        sys.exit(3)


def run_build(path: str) -> None:
    """Build the arms that are missing."""
    from rcclab.overlay.builds import build_missing

    folder = Folder(Path(path))
    if not build_missing(folder, read_launch(folder)):
        sys.exit(1)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [results, "cell", number, job]:
            run_cell(results, int(number), job)
        case [results, "build"]:
            run_build(results)
