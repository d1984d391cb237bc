"""Find a rank's log in a results folder, and print or follow it."""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from rcclab.control.status import Survey, survey
from rcclab_analysis.errors import InputError
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import Cell
from rcclab_analysis.results.reading import CellResults, read_cell
from rcclab_analysis.results.records import Run

_PAUSE_SECONDS = 0.2
_SURVEY_SECONDS = 3.0


class Choice(Struct, frozen=True, kw_only=True):
    cell: str | None = None
    number: int | None = None
    rank: int = 0
    evidence: bool = False


def copy_logs(path: Path, choice: Choice, out: BinaryIO, say: Callable[[str], None], *, follow: bool) -> None:
    """Write the chosen log to `out`. With `follow`, go on until its run, or the chosen cells, have ended."""
    folder, state = Folder(path), survey(path)
    shown = -1.0
    while True:
        runs = [(cell, run) for cell, run in _runs(state, choice) if run.started > shown]
        if runs:
            if choice.evidence and not follow:  # A stalled run is tried again, so it is seldom the latest.
                runs = [(cell, run) for cell, run in runs if _file(folder, cell, run, choice).exists()] or runs
            cell, run = runs[0] if shown >= 0 else runs[-1]
            shown, log = run.started, _file(folder, cell, run, choice)
            kind = f"pair {run.pair}" if run.pair else run.purpose
            say(f"{cell.name}, run {run.number} ({run.arm}, {kind}), rank {choice.rank}: {log}")
            if not follow:
                _print(log, out, evidence=choice.evidence)
                return
            _tail(folder, cell, run, log, out)
            if choice.number is not None:
                return
        elif follow and _may_run(state, choice):
            time.sleep(1)
        elif shown < 0:
            wanted = "no run" if choice.number is None else f"no run {choice.number}"
            raise InputError(f"{choice.cell or path} has {wanted} yet. `rcclab status` says where the sweep stands.")
        else:
            return
        state = survey(path)


def _file(folder: Folder, cell: Cell, run: Run, choice: Choice) -> Path:
    files = folder.cell(cell.index, cell.name).run(run.number, run.arm)
    return files.evidence(choice.rank) if choice.evidence else files.log(choice.rank)


def _cells(state: Survey, choice: Choice) -> list[CellResults]:
    cells = [results for results in state.recorded.cells if choice.cell in (None, results.cell.name)]
    if not cells or (choice.number is not None and len(cells) > 1):
        names = ", ".join(results.cell.name for results in state.recorded.cells[:20])
        fault = "--run needs --cell" if cells else f"there is no cell {choice.cell}"
        raise InputError(f"{fault}. The cells are: {names}")
    most = max(results.cell.nodes for results in cells)
    if not 0 <= choice.rank < most:
        raise InputError(f"there is no rank {choice.rank}. Ranks go from 0 to {most - 1}.")
    return [results for results in cells if choice.rank < results.cell.nodes]


def _runs(state: Survey, choice: Choice) -> list[tuple[Cell, Run]]:
    """The runs that match, in the order that they started."""
    runs = [(results.cell, run) for results in _cells(state, choice) for run in results.runs]
    return sorted(
        ((cell, run) for cell, run in runs if choice.number in (None, run.number)), key=lambda r: r[1].started
    )


def _may_run(state: Survey, choice: Choice) -> bool:
    active = any(state.cells[results.cell.index].active for results in _cells(state, choice))
    return active and (not state.unanswered or state.backend.may_answer_later())


def _print(log: Path, out: BinaryIO, *, evidence: bool) -> None:
    if not log.exists():
        why = "Evidence is saved when the watchdog ends a run." if evidence else "The rank has not started yet."
        raise InputError(f"there is no {log.name} for this run. {why}")
    with log.open("rb") as file:
        shutil.copyfileobj(file, out)


def _tail(folder: Folder, cell: Cell, run: Run, log: Path, out: BinaryIO) -> None:
    position, surveyed, alive = 0, time.monotonic(), run.status == "running"
    while True:
        # Opened anew each time, since NFS shows another node's writes only to a fresh open.
        with suppress(FileNotFoundError), log.open("rb") as file:
            file.seek(position)
            shutil.copyfileobj(file, out)
            position = file.tell()
        out.flush()
        if not alive:
            return
        time.sleep(_PAUSE_SECONDS)
        alive = any(other.number == run.number and other.status == "running" for other in read_cell(folder, cell).runs)
        if alive and time.monotonic() - surveyed > _SURVEY_SECONDS:  # A killed driver never closes its run.
            alive, surveyed = _may_run(survey(folder.path), Choice(cell=cell.name)), time.monotonic()
