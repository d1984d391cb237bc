"""The gate job of `--detach`. Queued jobs hold this function's module and name, so neither may change."""

from contextlib import suppress
from pathlib import Path

from rcclab.control.status import follow
from rcclab.host.lock import BusyError, holding
from rcclab.nightly.recording import read_open, record
from rcclab_analysis.history.records import HistoryFolder


def run_gate(path: str, night_id: str) -> None:
    """The gate job of `--detach`. It fails on a bad night, so that Slurm's own mail can tell of it."""
    history = HistoryFolder(Path(path))
    state = follow(history.results(night_id))
    with (
        suppress(BusyError),
        holding(history.path, brief=True),
    ):  # If another process has the lock, it records the night.
        if (night := read_open(history)) and night.id == night_id and (code := record(history, night, state).exit_code):
            raise SystemExit(code)
