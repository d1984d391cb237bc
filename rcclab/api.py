"""The Python calls: submit a sweep, and follow it."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rcclab.control import submission
from rcclab.control.status import CellStatus, Survey, follow, survey
from rcclab.control.status_text import HEADINGS, footnotes, status_rows, status_text, used
from rcclab_analysis.report.cost import Cost


class Status:
    """Where a sweep stood when it was asked. It prints as the table of `rcclab status`."""

    def __init__(self, surveyed: Survey) -> None:
        self._survey = surveyed

    @property
    def finished(self) -> bool:
        return self._survey.finished

    @property
    def cells(self) -> tuple[CellStatus, ...]:
        return self._survey.cells

    @property
    def cost(self) -> Cost:
        """The `node_hours` and `gpu_hours` used so far."""
        return used(self._survey)

    def __repr__(self) -> str:
        return status_text(self._survey)

    def _repr_html_(self) -> str:
        return _status_html(self._survey)


@dataclass(frozen=True)
class SweepHandle:
    """A submitted sweep. It holds nothing but its folder, so `SweepHandle(path)` opens it from any process."""

    path: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path).expanduser().absolute())

    def __fspath__(self) -> str:
        return str(self.path)

    def status(self) -> Status:
        return Status(survey(self.path))

    def wait(self, timeout: float | None = None) -> Status:
        """Return once every cell has ended, well or not. Raise TimeoutError after `timeout` seconds."""
        return Status(follow(self.path, timeout=timeout))

    def cancel(self) -> Status:
        """End the sweep's jobs, and wait for them to go. Finished runs stay."""
        submission.cancel(self.path)
        return self.wait()

    def extend(
        self,
        sweep: str | os.PathLike[str] | None = None,
        *,
        pairs: int | None = None,
        only: Sequence[str] = (),
        overrides: Sequence[str] = (),
        here: bool = False,
    ) -> Self:
        """Give undecided rows up to `pairs` more, add the new arms and cells of a sweep file, and return at once."""
        from rcclab.control.extension import extend

        extended = extend(self.path, sweep, pairs=pairs, only=_as_list(only), overrides=_as_list(overrides), here=here)
        for warning in extended.warnings:
            warnings.warn(warning, stacklevel=2)
        return self

    def _repr_html_(self) -> str:
        return _status_html(survey(self.path), str(self.path))


def _status_html(state: Survey, path: str = "") -> str:
    from rcclab_analysis.render.markup import template

    notes = "\n".join(footnotes(state)).splitlines()
    return template("status.html").render(path=path, headings=HEADINGS, rows=status_rows(state), notes=notes)


def submit(
    sweep: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    local: bool = False,
    here: bool = False,
    only: Sequence[str] = (),
    overrides: Sequence[str] = (),
) -> SweepHandle:
    """Check a sweep file, submit it, and return at once.

    `only` and `overrides` are `--only` and `--set`. A `local` sweep runs on this machine, and one with `here` in this
    process's Slurm allocation. Both end with this process.
    """
    loaded = submission.load_for_submit(
        sweep, only=_as_list(only), overrides=_as_list(overrides), local=local, here=here
    )
    for warning in loaded.warnings:
        warnings.warn(warning, stacklevel=2)
    folder = Path(out).expanduser() if out else submission.default_out(loaded.plan)
    return SweepHandle(submission.start(loaded, folder, on_this_machine=local, here=here).path)


def _as_list(texts: Sequence[str]) -> Sequence[str]:
    """Treat a single string as a list of one, not as a sequence of letters."""
    return [texts] if isinstance(texts, str) else texts
