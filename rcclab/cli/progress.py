"""Show a running sweep: a live table on a terminal, and one plain line for each change anywhere else."""

import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from rcclab.api import SweepHandle
from rcclab.control.status import Survey, follow, survey
from rcclab.control.status_text import describe, live_text
from rcclab.host.console import say


def wait_showing_progress(handle: SweepHandle) -> Survey:
    """Ctrl-C ends a sweep of `--local` or `--here`. Slurm's jobs go on, since they may have queued for hours."""
    try:
        with progress_display(sys.stderr) as show:
            return follow(handle.path, show)
    except KeyboardInterrupt:
        folder = shlex.quote(str(handle.path))
        if survey(handle.path).is_local:
            handle.cancel()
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
        self._stream = stream
        self._shown: dict[str, object] = {}

    def show(self, state: Survey) -> None:
        for cell in state.cells:
            now = (cell.state, cell.activity and (cell.activity.run, cell.activity.phase))
            between_runs = cell.state == "running" and not cell.activity
            if self._shown.get(cell.cell) != now and not between_runs:
                self._shown[cell.cell] = now
                print(f"{cell.cell}: {cell.state}  {describe(cell)}".rstrip(), file=self._stream, flush=True)
