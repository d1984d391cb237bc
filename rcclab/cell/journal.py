"""Everything that a driver writes: its cell's record, its runs' records and its progress."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from rcclab_analysis.results.files import check_folder_is_same, is_disk_full, write_record
from rcclab_analysis.results.layout import CellFolder, Folder, RunFolder
from rcclab_analysis.results.plan import Cell
from rcclab_analysis.results.reading import abandon, read_cell
from rcclab_analysis.results.records import Allocation, CellRecord, Purpose, Run

_RESERVE_BYTES = 256 << 10
_PROGRESS_SECONDS = 2.0


class CellEnd(Struct, frozen=True):
    state: Literal["done", "failed", "interrupted"]
    cause: str | None = None
    detail: str = ""


class Activity(Struct, frozen=True, kw_only=True):
    """`progress.json`: what a running cell is doing."""

    run: int
    arm: str
    pair: int
    purpose: Purpose = "timed"
    round: int = 0
    phase: str
    step: int
    steps: int | None
    seconds_per_step: float | None = None
    """By the clock, since its first step."""
    later_runs: tuple[int, int] = (0, 0)
    """The fewest and the most that follow this one, if none fails."""


class Journal:
    def __init__(self, folder: Folder, cell: Cell) -> None:
        self.files: CellFolder = folder.cell(cell.index, cell.name)
        earlier = read_cell(folder, cell)
        self.runs = list(earlier.runs)
        self._record = earlier.record or CellRecord(state="running")
        self._activity: Activity | None = None
        self._activity_at = 0.0
        self._first_step = (0, 0.0)
        self._allocation: Allocation | None = None

    def open(self, allocation: Allocation) -> None:
        """Record a new allocation. Any start may be a resume, because Slurm requeues a job under the same id."""
        before = self._record
        for index, run in enumerate(self.runs):
            if run.status == "running":
                self.runs[index] = abandon(run, before.cause or "unknown")
                files = self.files.run(run.number, run.arm)
                for rank in range(len(allocation.nodes)):
                    files.partial_output(rank).unlink(missing_ok=True)
                self._write(files.record, self.runs[index])
        notes = before.notes
        if before.allocations and before.state != "done":
            why = before.detail if before.state != "running" else "its driver was killed"
            notes += (f"resumed on {', '.join(allocation.nodes[:8])} after an earlier job ended: {why}",)
        self._record = CellRecord(state="running", notes=notes, allocations=(*before.allocations, allocation))
        self._allocation = allocation
        self._write(self.files.record, self._record)
        with suppress(OSError):
            self.files.reserve.write_bytes(b"\xff" * _RESERVE_BYTES)

    def note(self, text: str) -> None:
        if text not in self._record.notes:
            self._record = replace(self._record, notes=(*self._record.notes, text))
            self._write(self.files.record, self._record)

    def begin_run(self, arm: str, purpose: Purpose, round_number: int) -> tuple[Run, RunFolder]:
        number = max(self.files.runs(), default=0) + 1
        allocation = self._record.allocations[-1].id
        run = Run(
            number=number,
            arm=arm,
            pair=round_number if purpose == "timed" else 0,
            round=round_number if purpose == "race" else 0,
            purpose=purpose,
            allocation=allocation,
            status="running",
            started=time.time(),
        )
        files = self.files.run(number, arm)
        write_record(files.record, run)
        return run, files

    def end_run(self, run: Run) -> None:
        self.runs.append(replace(run, ended=time.time()))
        self._write(self.files.run(run.number, run.arm).record, self.runs[-1])

    def show(self, activity: Activity) -> None:
        now, last = time.monotonic(), self._activity
        if not (last and last.run == activity.run and last.step):
            self._first_step = (activity.step, now)
        elif last.step == activity.step:
            activity = replace(activity, seconds_per_step=last.seconds_per_step)
        elif (made := activity.step - self._first_step[0]) > 0:
            activity = replace(activity, seconds_per_step=(now - self._first_step[1]) / made)
        phase_changed = last is None or (last.run, last.phase) != (activity.run, activity.phase)
        if phase_changed or (activity != last and now - self._activity_at > _PROGRESS_SECONDS):
            self._activity, self._activity_at = activity, now
            with suppress(OSError):
                write_record(self.files.progress, activity)

    def close(self, end: CellEnd) -> None:
        check_folder_is_same()
        self.files.reserve.unlink(missing_ok=True)
        self.files.progress.unlink(missing_ok=True)
        allocations = self._record.allocations
        if self._allocation:
            allocations = (*allocations[:-1], replace(self._allocation, ended=time.time()))
        last_run = self.runs[-1].number if self.runs else None
        self._record = replace(self._record, **asdict(end), allocations=allocations, last_run=last_run)
        self._write(self.files.record, self._record)

    def _write(self, path: Path, record: object) -> None:
        """On a full disk, delete the reserve file to make room for the record that reports it."""
        try:
            write_record(path, record)
        except OSError as error:
            if not is_disk_full(error):
                raise
            self.files.reserve.unlink(missing_ok=True)
            write_record(path, record)
