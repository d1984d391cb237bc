"""What runs inside a job. Queued Slurm jobs hold these functions by name, and `--local` runs this module."""

import sys
from pathlib import Path

from rcclab.launch import read_launch
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.reading import read_plan


def run_cell(path: str, index: int, local_job: str | None = None) -> None:
    """Drive one cell. If it fails, so does its job, so that Slurm's own tools and mail show the failure."""
    from rcclab.cell.driver import Driver
    from rcclab.scheduler.backends import backend_of

    folder = Folder(Path(path))
    plan, launch = read_plan(folder), read_launch(folder)
    cell = plan.cells[index]
    fanout = backend_of(local_job).fanout(launch, cell, local_job)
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
