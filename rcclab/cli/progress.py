"""Show a running sweep: a live table on a terminal, and one plain line for each change anywhere else."""

import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from rcclab.api import SweepHandle
from rcclab.control.status import Survey, follow, survey
from rcclab.control.status_text import describe, live_text
from rcclab.host.console import say

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_REPEAT_SECONDS = 60
"""How often a run that stays in one phase gets another plain line."""


def wait_showing_progress(path: Path, *, cancels: bool = False) -> Survey:
    """Ctrl-C ends a sweep of `--local` or `--here`. Slurm's jobs may have queued for hours, so only if it `cancels`."""
    try:
        with progress_display(sys.stderr) as show:
            return follow(path, show)
    except KeyboardInterrupt:
        folder = shlex.quote(str(path))
        if cancels:
            for number in ENDING_SIGNALS:  # A CI system soon sends another, which must not cut the cancel short.
                signal.signal(number, signal.SIG_IGN)
        if cancels or survey(path).is_local:
            SweepHandle(path).cancel()
            say(f"Cancelled. Finished runs are kept, and `rcclab resume {folder}` runs the rest.")
        else:
            say(f"The jobs go on. `rcclab cancel {folder}` ends them.")
        raise


@contextmanager
def progress_display(stream: TextIO) -> Iterator[Callable[[Survey], None]]:
    if not stream.isatty():
        yield _Changes(stream).show
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(console=Console(file=stream), auto_refresh=False, transient=True) as live:

        def show(state: Survey) -> None:
            text = live_text(state, live.console.height)
            live.update(Text(text, overflow="ellipsis", no_wrap=True), refresh=True)

        yield show


class _Changes:
    def __init__(self, stream: TextIO) -> None:
        self._stream, self._began = stream, time.monotonic()
        self._shown: dict[str, object] = {}

    def show(self, state: Survey) -> None:
        for cell in state.cells:
            minute = (time.monotonic() - self._began) // _REPEAT_SECONDS
            activity = cell.activity and (cell.activity.run, cell.activity.phase, bool(cell.seconds_to_go), minute)
            now = (cell.state, activity)
            between_runs = cell.state == "running" and not cell.activity
            if self._shown.get(cell.cell) != now and not between_runs:
                self._shown[cell.cell] = now
                print(f"{cell.cell}: {cell.state}  {describe(cell)}".rstrip(), file=self._stream, flush=True)
