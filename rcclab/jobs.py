"""What runs inside a job. A Slurm job calls these functions, and `--local` runs this module."""

import sys
from contextlib import suppress
from pathlib import Path

from rcclab.host.secrets import hide_in_output
from rcclab.launch import read_launch
from rcclab_analysis.results.endings import read_stop
from rcclab_analysis.results.files import keep_to, listed
from rcclab_analysis.results.jobs import END_MARK
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.reading import read_plan


def run_cell(path: str, index: int, local_job: str | None = None) -> None:
    """Drive one cell. If it fails, so does its job, so that Slurm's own tools and mail show the failure."""
    from rcclab.cell.driver import Driver
    from rcclab.overlay.checkouts import started_in_copies
    from rcclab.scheduler.backend import CELL_FAILED
    from rcclab.scheduler.backends import LOCAL, backend_of
    from rcclab.scheduler.fanout import Fanout, LocalFanout, SlurmFanout

    hide_in_output()
    folder = Folder(Path(path))
    keep_to(folder.submissions)
    listed(folder.path)  # Or NFS may show this node the plan from before an `extend`.
    plan, launch = read_plan(folder), started_in_copies(read_launch(folder), folder)
    cell = plan.cells[index]
    if stop := read_stop(folder, cell):
        print(f"{cell.name}: {stop.detail}", flush=True)
        sys.exit(CELL_FAILED)
    if local_job and backend_of(local_job) is LOCAL:
        fanout: Fanout = LocalFanout(cell.nodes, local_job)
    else:
        fanout = SlurmFanout(launch.cells[index].slurm.seconds, local_job)
    succeeded = Driver(folder, plan, launch, cell, fanout).drive()
    with suppress(OSError):
        print(END_MARK, flush=True)
    if not succeeded:
        sys.exit(CELL_FAILED)


def run_build(path: str) -> None:
    """Build the arms that are missing."""
    from rcclab.overlay.builds import build_missing

    hide_in_output()
    folder = Folder(Path(path))
    keep_to(folder.submissions)
    if not build_missing(folder, read_launch(folder)):
        sys.exit(1)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [results, "cell", number, job]:
            run_cell(results, int(number), job)
        case [results, "build"]:
            run_build(results)
