"""Ask the drivers of a sweep where the ranks of their runs are now."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from rcclab.cell.inspection import LiveView
from rcclab.control.status import survey
from rcclab_analysis.errors import CheckError, InputError
from rcclab_analysis.results.files import listed, read_record
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.wording import duration, some

_ANSWER_SECONDS = 120.0
"""A shared file system may hide the request from the driver for a while, and then the answer from us."""
_PAUSE_SECONDS = 0.2
_SURVEY_SECONDS = 3.0


def live_views(path: Path, cell: str | None = None) -> Iterator[tuple[str, LiveView]]:
    """Yield the view of each running cell, with its name, as it comes."""
    state, folder = survey(path), Folder(path)
    if cell is not None and cell not in (names := [status.cell for status in state.cells]):
        raise InputError(f"there is no cell {cell}. The cells are: {some(names, 20)}")
    running = {
        status.cell: folder.cell(index, status.cell)
        for index, status in enumerate(state.cells)
        if status.state == "running" and cell in (None, status.cell)
    }
    if not running:
        raise InputError(f"{cell or path} is not running. `rcclab status` says where it stands, and where a run hung.")
    token = os.urandom(6).hex()
    requests = {name: files.stacks_request(token) for name, files in running.items()}
    answers = {name: files.stacks_answer(requests[name]) for name, files in running.items()}
    try:
        for request in requests.values():
            request.touch()
        yield from _awaited(path, dict(answers))
    finally:
        for file in (*requests.values(), *answers.values()):
            file.unlink(missing_ok=True)


def _awaited(path: Path, answers: dict[str, Path]) -> Iterator[tuple[str, LiveView]]:
    began = surveyed = time.monotonic()
    running, answered = set(answers), False
    while answers:
        time.sleep(_PAUSE_SECONDS)
        for name, file in list(answers.items()):
            if file.name in listed(file.parent) and (view := read_record(file, LiveView)):
                answered = True
                yield name, view
                del answers[name]
            elif name not in running:
                del answers[name]
        now = time.monotonic()
        if answers and now - began > _ANSWER_SECONDS:
            raise CheckError(
                f"{some(list(answers))} gave no answer in {duration(_ANSWER_SECONDS)}. A cell answers once its "
                "workload has started: `rcclab status` says what it is doing."
            )
        if now - surveyed > _SURVEY_SECONDS:
            running, surveyed = {status.cell for status in survey(path).cells if status.active}, now
    if not answered:
        raise InputError("the run ended before it could answer. `rcclab status` says how.")
