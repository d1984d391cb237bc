"""Which job runs each cell of a results folder."""

import time

from msgspec import Struct

from rcclab_analysis.results.files import DamagedRecordError, read_record, write_record
from rcclab_analysis.results.layout import Folder


class Submission(Struct, frozen=True, kw_only=True):
    """One job array, build job or local run."""

    cells: dict[int, str] = {}
    build: str | None = None


def record_submission(folder: Folder, submission: Submission) -> None:
    number = len(list(folder.submissions.glob("*.json")))
    write_record(folder.submissions / f"{number:05d}-{int(time.time())}.json", submission)


def latest_jobs(folder: Folder) -> Submission:
    """Return each cell's latest job, and the latest build job."""
    cells: dict[int, str] = {}
    build = None
    for path in sorted(folder.submissions.glob("*.json")):
        try:
            submission = read_record(path, Submission) or Submission()
        except DamagedRecordError:
            continue  # A cell that has started names its job in its own record too.
        cells |= submission.cells
        build = submission.build or build
    return Submission(cells=cells, build=build)
