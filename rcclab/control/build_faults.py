"""Tell a commit that does not build from a build that the site cut short."""

import re
from typing import NamedTuple

from rcclab.scheduler import ending
from rcclab.scheduler.sbatch import job_log
from rcclab.scheduler.submissions import latest_jobs
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import Plan

_THE_SOURCES = re.compile(r"the build failed with exit code (?!-|125|137|143)|the build installed no|the library ")
"""The exit codes left out are signals, and the container engine's own failure."""
_THE_SITES = re.compile(
    r"No space left on device|Disk quota exceeded|Killed signal terminated|Could not resolve host|"
    r"apt could not install|Cannot connect to the Docker daemon"
)


class BuildFault(NamedTuple):
    arm: int
    said: str
    of_the_source: bool


def build_fault(folder: Folder, plan: Plan) -> BuildFault | None:
    """Return the arm whose build failed. A failure that a requeued build job has since made good is none."""
    for arm in range(len(plan.arms)):
        if folder.build_failure(arm).exists() and not folder.build(arm).exists():
            said = folder.build_failure(arm).read_text(errors="replace").strip()
            own = bool(_THE_SOURCES.match(said)) and not _THE_SITES.search(said) and not _was_ended(folder)
            return BuildFault(arm, said, own)
    return None


def _was_ended(folder: Folder) -> bool:
    """A compiler that Slurm kills fails like any other."""
    jobs = latest_jobs(folder)
    job = jobs.build or next(iter(jobs.cells.values()), "")
    log = job_log(folder.slurm, job)
    return log.exists() and ending.cause_in_messages(log.read_text(errors="replace")) is not None
