"""Open a history folder, for the `history` command or a notebook."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rcclab_analysis.errors import InputError
from rcclab_analysis.history.records import HistoryFolder, read_nights
from rcclab_analysis.history.series import Series, split_series
from rcclab_analysis.render import history_tables

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class History:
    """Past nights. It prints as the table of `rcclab history`."""

    def __init__(self, series: Sequence[Series], warnings: Sequence[str] = ()) -> None:
        self.series, self.warnings = list(series), list(warnings)

    @cached_property
    def nights(self) -> "pd.DataFrame":
        """A row for each night, cell and candidate."""
        return _frame(history_tables.night_rows(self.series), history_tables.NIGHT_COLUMNS)

    @cached_property
    def changes(self) -> "pd.DataFrame":
        """A row for each change point."""
        return _frame(history_tables.change_rows(self.series), history_tables.CHANGE_COLUMNS)

    def plot(self, cell: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw one cell's trend, by default the first's, on `ax` or on a new figure."""
        from rcclab_analysis.plots.trend import trend

        return trend(_of_cell(self.series, cell or self.series[0].cell), ax=ax)

    def __repr__(self) -> str:
        return history_tables.text(self.series)


def load_history(path: str | os.PathLike[str], cell: str | None = None) -> History:
    """Read the folder that `rcclab nightly --history` writes: all of it, or one cell's nights."""
    folder = HistoryFolder(Path(path).expanduser())
    nights, warnings = read_nights(folder)
    if not (series := split_series(nights)):
        fault = "has no night on record" if folder.path.exists() else "does not exist"
        raise InputError(
            " ".join([*warnings, f"{folder.path} {fault}. Name the folder that `rcclab nightly --history` writes."])
        )
    return History(_of_cell(series, cell) if cell else series, warnings)


def _of_cell(every: Sequence[Series], cell: str) -> list[Series]:
    if found := [series for series in every if series.cell == cell]:
        return found
    names = ", ".join(dict.fromkeys(series.cell for series in every))
    raise InputError(f"the history has no cell {cell!r}. Choose from {names}.")


def _frame(rows: list[dict[str, object]], columns: Sequence[str]) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame(rows, columns=list(columns))
    numbers = {name: float for name in columns if name.endswith(("_percent", "_seconds", "ratio"))}
    return frame.astype(numbers).assign(started=pd.to_datetime(frame["started"], utc=True))
