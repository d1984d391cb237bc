"""All that a report says, as data. Each format renders this."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from msgspec import Struct
from msgspec.structs import replace

from rcclab_analysis import wording
from rcclab_analysis.report.options import Options
from rcclab_analysis.report.rows import Row, cell_rows
from rcclab_analysis.results.differences import Difference, arm_differences, build_differences
from rcclab_analysis.results.reading import CellResults, Recorded
from rcclab_analysis.results.records import Run
from rcclab_analysis.results.steps import cell_warmup, steady_values


class RunRow(Struct, frozen=True, kw_only=True):
    """One run, as a report lists it."""

    cell: str
    arm: str
    pair: int
    number: int
    status: str
    """As recorded, except that a successful run outside every pair is `unpaired` or `smoke`, not `ok`."""
    cause: str | None
    rank: int | None
    detail: str
    evidence: tuple[str, ...]
    advice: str | None
    transport: str | None
    median_seconds: float | None
    started: float | None
    ended: float | None


class Report(Struct, frozen=True, kw_only=True):
    """The analysis of one sweep."""

    recorded: Recorded
    """The records, with the options applied to their plan."""
    original: Recorded
    """The records as they are stored."""
    options: Options
    rows: tuple[Row, ...]
    runs: tuple[RunRow, ...]
    differences: tuple[Difference, ...]
    warnings: tuple[str, ...]


def build_report(original: Recorded, options: Options | None = None) -> Report:
    """Analyse a sweep, finished or not."""
    options = options or Options()
    recorded = options.apply(original)
    plan = recorded.plan
    rows: list[Row] = []
    runs: list[RunRow] = []
    for results in recorded.cells:
        of_cell = cell_rows(plan, results, options.statistic)
        rows += of_cell
        runs += _run_rows(results, of_cell)
    warnings = list(recorded.warnings)
    if options != Options() and recorded.path:
        warnings.append("This analysis is not the one that the sweep stopped by. Trying several raises false alarms.")
    return Report(
        recorded=recorded,
        original=original,
        options=options,
        rows=tuple(_with_control_notes(rows)),
        runs=tuple(_by_start_time(runs)),
        differences=(*arm_differences(plan), *build_differences(plan, recorded.builds)),
        warnings=tuple(warnings),
    )


def _run_rows(results: CellResults, rows: Sequence[Row]) -> Iterator[RunRow]:
    counted = {number for row in rows for number in row.counted}
    if not rows:  # The logs of one arm alone have nothing to pair with.
        counted = {run.number for run in results.runs}
    warmup = cell_warmup(results.cell, results.runs)
    for run in results.runs:
        times = steady_values(run, warmup)
        yield RunRow(
            cell=results.cell.name,
            arm=run.arm,
            pair=run.pair,
            number=run.number,
            status=_status(run, run.number in counted),
            cause=run.cause,
            rank=run.rank,
            detail=run.detail,
            evidence=run.evidence,
            advice=run.advice,
            transport=run.transport,
            median_seconds=median(times.values()) if times else None,
            started=run.started or None,
            ended=run.ended,
        )


def _status(run: Run, counted: bool) -> str:
    if run.status != "ok" or counted:
        return run.status
    return "unpaired" if run.purpose == "timed" else run.purpose


def _by_start_time(runs: Sequence[RunRow]) -> list[RunRow]:
    """Sort the runs by start time. A cell's runs keep their order, even if its nodes' clocks disagreed."""
    latest: dict[str, float] = {}
    times = []
    for run in runs:
        latest[run.cell] = max(latest.get(run.cell, 0), run.started or 0)
        times.append(latest[run.cell])
    return [runs[index] for index in sorted(range(len(runs)), key=times.__getitem__)]


def _with_control_notes(rows: Sequence[Row]) -> Iterator[Row]:
    """Add a note to each multi-node row whose one-node control shows the same effect."""
    controls = {(row.model, row.measure, row.candidate, row.verdict): row for row in rows if row.nodes == 1}
    for row in rows:
        control = controls.get((row.model, row.measure, row.candidate, row.verdict))
        if control and row.nodes != 1 and row.verdict in ("slower", "faster"):
            delta = wording.percent(control.delta_percent)
            note = f"The one-node control {control.cell} is {row.verdict} too ({delta}): this is not the network alone."
            row = replace(row, notes=(*row.notes, note))
        yield row


class Reports:
    """The reports of one or more sweeps, which is all that a plot needs."""

    def __init__(self, reports: Mapping[str, Report]) -> None:
        self.reports = dict(reports)
        """The keys are the names in the DataFrames' `sweep` column."""
