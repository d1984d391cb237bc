"""Pick the cell that a plot shows, and the arms and runs of it that can be shown."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rcclab_analysis import wording
from rcclab_analysis.errors import InputError
from rcclab_analysis.plots import style
from rcclab_analysis.plots.thinning import Values
from rcclab_analysis.report.build import Reports
from rcclab_analysis.report.rows import Row
from rcclab_analysis.results.plan import Measure
from rcclab_analysis.results.reading import CellResults
from rcclab_analysis.results.records import Run
from rcclab_analysis.results.steps import cell_warmup, steady_values
from rcclab_analysis.verdict.metrics import METRICS

_MOST_ARMS = 6
"""How many arms a plot of one cell shows, unless the caller names them."""


@dataclass(frozen=True)
class CellView:
    """One cell with something to draw."""

    name: str
    measure: Measure
    label: str
    warmup: int
    rows: list[Row]
    runs: dict[str, list[Run]]
    """Each shown arm's runs that are in a pair. Until it has a pair, its successful runs."""
    colours: dict[str, str]
    arm_count: int
    """How many arms could have been shown."""

    @property
    def size(self) -> tuple[float, float]:
        """The figure's size in inches, with room for a line of legend for each arm."""
        return style.SIZE[0], style.SIZE[1] + 0.2 * max(0, len(self.runs) - 2)

    def heading(self, what: str) -> str:
        invalid = [row.verdict == "invalid" for row in self.rows if row.candidate in self.runs]
        mark = "" if not any(invalid) else " (invalid)" if all(invalid) else f" ({sum(invalid)} invalid)"
        part = f", {len(self.runs)} of {self.arm_count} arms" if len(self.runs) < self.arm_count else ""
        return f"{style.text(self.name, 36)}{mark}: {what}{part}"

    def arm_name(self, arm: str, most: int = 40) -> str:
        return style.short_names(self.runs, most)[arm]

    def arm_label(self, arm: str) -> str:
        return f"{self.arm_name(arm)} ({wording.counted(len(self.runs[arm]), 'run')})"

    def steady(self, arm: str) -> Values:
        return np.concatenate([np.fromiter(steady_values(run, self.warmup).values(), float) for run in self.runs[arm]])


def views(results: Reports, measure: Measure, wanted: str = "", arms: Sequence[str] | None = None) -> list[CellView]:
    """Return the cells that have such data, the largest delta first. `wanted` keeps only cells of that name."""
    found, colours = [], style.colours(results)
    for sweep, report in results.reports.items():
        plan = report.recorded.plan
        for each in report.recorded.cells:
            name = each.cell.name
            if each.cell.measure != measure or (wanted and wanted not in (name, f"{sweep}/{name}")):
                continue
            rows, warmup = list(report.rows_of(name).values()), cell_warmup(each.cell, each.runs)
            runs = dict(_runs_by_arm([arm.name for arm in plan.arms], each, rows, warmup))
            chosen = _largest(list(runs), rows) if arms is None else arms
            if shown := {arm: runs[arm] for arm in chosen if arm in runs}:
                view = CellView(
                    name=results.qualified(sweep, name),
                    measure=measure,
                    label=plan.label,
                    warmup=warmup,
                    rows=rows,
                    runs=shown,
                    colours=colours if len(colours) <= style.COLOUR_COUNT else style.in_turn(shown),
                    arm_count=len(runs),
                )
                found.append(view)
    return sorted(found, key=lambda view: -max((abs(row.delta_percent or 0) for row in view.rows), default=0))


def select(
    results: Reports, cell: str | None, measure: Measure = "steps", arms: Sequence[str] | None = None
) -> CellView:
    arms = [arms] if isinstance(arms, str) else arms
    named = views(results, measure, cell or "", arms)
    what = "step times after warm-up" if METRICS[measure].has_steps else "an rccl-tests table"
    if len(named) == 1 or (named and not cell):
        if missing := [arm for arm in arms or () if arm not in named[0].runs]:
            raise InputError(f"no timed run of {missing[0]!r} in {named[0].name} has {what}. See the results' `runs`.")
        return named[0]
    if not named and arms is not None and views(results, measure, cell or ""):
        raise InputError(f"no timed run of the arms {list(arms)} has {what}. See the results' `runs`.")
    choices = named or views(results, measure)
    if not choices:
        raise InputError(f"no cell has {what} from a run that ended well. See the results' `runs`.")
    fault = f"several sweeps have a cell {cell!r}" if named else f"no cell {cell!r} has {what}"
    raise InputError(f"{fault}. Choose from {wording.some([view.name for view in choices], 12)}.")


def _runs_by_arm(
    arms: Sequence[str], results: CellResults, rows: Sequence[Row], warmup: int
) -> Iterator[tuple[str, list[Run]]]:
    counted = {number for row in rows for number in row.counted}
    successful = defaultdict(list)
    for run in results.runs:
        if run.status == "ok" and run.purpose == "timed" and _has_data(run, warmup):
            successful[run.arm].append(run)
    for arm in arms:
        if runs := successful[arm]:
            yield arm, [run for run in runs if run.number in counted] or runs


def _largest(arms: list[str], rows: Sequence[Row]) -> list[str]:
    """Of too many arms, keep the baseline, any whose loss diverged, the fastest few and the slowest."""
    if len(arms) <= _MOST_ARMS:
        return arms
    measured = sorted((row for row in rows if row.delta_percent is not None), key=lambda row: row.delta_percent or 0)
    wanted = [*[row for row in rows if row.loss == "diverged"][:2], *measured[-1:], *measured]
    kept = list(dict.fromkeys([arms[0], *(row.candidate for row in wanted if row.candidate in arms), *arms]))
    return [arm for arm in arms if arm in kept[:_MOST_ARMS]]


def _has_data(run: Run, warmup: int) -> bool:
    return any(rank.transfers for rank in run.ranks) or any(steady_values(run, warmup).values())
