"""A shared file system may show a job's files a minute late. Here the files are held back, and the queue is empty."""

import os
import time

import pytest

from rcclab.control.status import survey
from rcclab.scheduler import queue
from rcclab_analysis.results.files import write_record, write_whole
from rcclab_analysis.results.jobs import END_MARK, START_MARK, Submission, job_log, record_submission
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import Arm, Cell, Plan
from rcclab_analysis.results.reading import read_folder
from rcclab_analysis.results.records import Allocation, CellRecord, Run

ALLOCATIONS = (Allocation(id="7.0", job="7", nodes=("n1",), started=0),)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(queue, "jobs", lambda ids: {})
    folder = Folder(tmp_path)
    plan = Plan(name="p", arms=(Arm(name="a"), Arm(name="b")), cells=(Cell(index=0, name="c", nodes=1),))
    write_record(folder.plan, plan)
    record_submission(folder, Submission(cells={0: "7"}))
    write_whole(job_log(folder.slurm, "7"), f"{START_MARK} 7.0\n{END_MARK}\n".encode())
    write_record(folder.cell(0, "c").record, CellRecord(state="done", allocations=ALLOCATIONS, last_run=2))
    write_run(folder, 1, "ok")
    write_run(folder, 2, "ok")
    return folder


def write_run(folder, number, status):
    run = Run(number=number, arm="ab"[number - 1], pair=1, allocation="7.0", status=status)
    write_record(folder.cell(0, "c").run(number, run.arm).record, run)


def test_a_cell_whose_files_are_all_there_is_done_at_once(folder):
    assert [cell.state for cell in survey(folder.path).cells] == ["done"]


@pytest.mark.parametrize(
    "hold_back",
    [
        lambda folder: folder.cell(0, "c").record.unlink(),
        lambda folder: write_record(folder.cell(0, "c").record, CellRecord(state="running", allocations=ALLOCATIONS)),
        lambda folder: folder.cell(0, "c").run(2, "b").record.unlink(),
        lambda folder: write_run(folder, 1, "running"),
    ],
    ids=["no-cell-record", "old-cell-record", "no-run-record", "old-run-record"],
)
def test_a_late_file_is_waited_for_and_one_that_never_comes_leaves_no_clean_cell(folder, hold_back):
    hold_back(folder)
    assert not survey(folder.path).finished
    assert getattr(read_folder(folder.path).cells[0].record, "state", None) != "done"
    os.utime(job_log(folder.slurm, "7"), (time.time() - 600,) * 2)
    assert survey(folder.path).cells[0].state in ("failed", "interrupted")
