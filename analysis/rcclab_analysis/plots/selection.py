"""Pick the cell that a plot shows, and the runs of it that can be shown."""

from collections import defaultdict
from dataclasses import dataclass

from rcclab_analysis import wording
from rcclab_analysis.errors import InputError
from rcclab_analysis.plots import style
from rcclab_analysis.report.build import Reports
from rcclab_analysis.report.rows import Row
from rcclab_analysis.results.plan import Measure
from rcclab_analysis.results.records import Run
from rcclab_analysis.results.steps import cell_warmup, steady_values
from rcclab_analysis.verdict.metrics import METRICS


@dataclass(frozen=True)
class CellView:
    """One cell with something to draw."""

    name: str
    measure: Measure
    label: str
    warmup: int
    rows: list[Row]
    runs: dict[str, list[Run]]
    """Each arm's runs that are in a pair. Until there is a pair, its successful runs."""

    def heading(self, what: str) -> str:
        invalid = " (invalid)" if any(row.verdict == "invalid" for row in self.rows) else ""
        return f"{style.text(self.name, 36)}{invalid}: {what}"

    def steady(self, arm: str) -> list[float]:
        return [seconds for run in self.runs[arm] for seconds in steady_values(run, self.warmup).values()]


def views(results: Reports, measure: Measure, wanted: str = "") -> list[CellView]:
    """Return the cells that have such data, the largest delta first. `wanted` keeps only cells of that name."""
    found = []
    for sweep, report in results.reports.items():
        plan = report.recorded.plan
        rows = defaultdict(list)
        for row in report.rows:
            rows[row.cell].append(row)
        for each in report.recorded.cells:
            if each.cell.measure != measure or (wanted and wanted not in (each.cell.name, f"{sweep}/{each.cell.name}")):
                continue
            name, warmup = each.cell.name, cell_warmup(each.cell, each.runs)
            counted = {number for row in rows[name] for number in row.counted}
            successful = [
                run for run in each.runs if run.status == "ok" and run.purpose == "timed" and _has_data(run, warmup)
            ]
            shown = [run for run in successful if run.number in counted] or successful
            runs = {arm.name: own for arm in plan.arms if (own := [run for run in shown if run.arm == arm.name])}
            if runs:
                shown_as = f"{sweep}/{name}" if len(results.reports) > 1 else name
                found.append(CellView(shown_as, measure, plan.label, warmup, rows[name], runs))
    return sorted(found, key=lambda view: -max((abs(row.delta_percent or 0) for row in view.rows), default=0))


def select(results: Reports, cell: str | None, measure: Measure = "steps") -> CellView:
    named = views(results, measure, cell or "")
    if len(named) == 1 or (named and not cell):
        return named[0]
    what = "step times after warm-up" if METRICS[measure].has_steps else "an rccl-tests table"
    choices = named or views(results, measure)
    if not choices:
        raise InputError(f"no cell has {what} from a run that ended well. See the results' `runs`.")
    fault = f"several sweeps have a cell {cell!r}" if named else f"no cell {cell!r} has {what}"
    raise InputError(f"{fault}. Choose from {wording.some([view.name for view in choices], 12)}.")


def _has_data(run: Run, warmup: int) -> bool:
    return any(rank.transfers for rank in run.ranks) or any(steady_values(run, warmup).values())
