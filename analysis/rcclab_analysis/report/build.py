"""All that a report says, as data. Each format renders this."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from msgspec import Struct
from msgspec.structs import replace

from rcclab_analysis.report.cost import Cost, sweep_cost
from rcclab_analysis.report.health import CounterLead, counter_leads
from rcclab_analysis.report.options import Options
from rcclab_analysis.report.race import Best, Race, cell_race, with_dropout_notes
from rcclab_analysis.report.rows import Row, judged_row
from rcclab_analysis.results.differences import Difference, arm_differences, build_differences, version_differences
from rcclab_analysis.results.hang import Hang
from rcclab_analysis.results.reading import CellResults, Recorded
from rcclab_analysis.results.records import Health, Purpose, Run
from rcclab_analysis.results.steps import cell_warmup, steady_values, step_numbers
from rcclab_analysis.traces.explanation import ExplainedRow
from rcclab_analysis.verdict.clock import pace
from rcclab_analysis.verdict.judgement import judge_cell
from rcclab_analysis.verdict.notes import Note
from rcclab_analysis.verdict.questions import question_of
from rcclab_analysis.wording import printable


class RunRow(Struct, frozen=True, kw_only=True):
    """One run, as a report lists it."""

    cell: str
    arm: str
    pair: int
    number: int
    purpose: Purpose
    round: int | None
    """The round of the race that it belongs to."""
    status: str
    """`ok` if it counts. Otherwise `running`, `failed`, `invalid`, `abandoned`, `unpaired`, or its purpose."""
    cause: str | None
    rank: int | None
    """The rank at fault."""
    detail: str
    evidence: tuple[str, ...]
    advice: str | None
    hang: Hang | None
    late_cause: str | None
    """A crash or hang after its last step."""
    transport: str | None
    """The slowest in use between nodes: `rdma-gpudirect`, `rdma`, `socket` or a plugin's name."""
    median_seconds: float | None
    step_source: str | None
    """`lines`, `probe`, or `clock` where its row is timed by the arrival of the lines."""
    startup_seconds: float | None
    """From the start of the workload to its first step line."""
    peak_memory_bytes: int | None
    health: tuple[Health, ...] | None
    """The counters that moved during its steps. None where they were not watched."""
    started: float | None
    """In seconds since the epoch, as is `ended`."""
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
    races: tuple[Race, ...]
    """One for each cell under `goal: best`, where only the arms that came to be confirmed have rows."""
    counter_leads: tuple[CounterLead, ...]
    differences: tuple[Difference, ...]
    cost: Cost
    warnings: tuple[str, ...]

    @property
    def best(self) -> tuple[Best, ...]:
        return tuple(race.best for race in self.races)

    @property
    def explanations(self) -> list[ExplainedRow]:
        return [row.traced for row in self.rows if row.traced]

    def rows_of(self, cell: str) -> dict[str, Row]:
        """Return one cell's rows, by candidate."""
        return {row.candidate: row for row in self.rows if row.cell == cell}


def build_report(original: Recorded, options: Options | None = None) -> Report:
    """Analyse a sweep, finished or not."""
    options = options or Options()
    recorded = options.apply(original)
    plan = recorded.plan
    rows: list[Row] = []
    runs: list[RunRow] = []
    races: list[Race] = []
    for results, as_run in zip(recorded.cells, original.cells, strict=True):
        of_cell = [judged_row(recorded, results, judged) for judged in judge_cell(plan, results, options.statistic)]
        runs += _run_rows(results, of_cell)
        if question_of(plan, results.cell).is_race:
            races.append(cell_race(original.plan, as_run, of_cell))
            of_cell = with_dropout_notes(of_cell, races[-1])
        rows += of_cell
    rows = list(_with_control_notes(rows))
    warnings = list(recorded.warnings)
    if options == Options():
        rows = list(_with_extend_notes(recorded, rows, races))
    elif recorded.path:
        warnings.append("This analysis is not the one that the sweep stopped by. Trying several raises false alarms.")
    return Report(
        recorded=recorded,
        original=original,
        options=options,
        rows=tuple(rows),
        runs=tuple(_by_start_time(runs)),
        races=tuple(races),
        counter_leads=tuple(lead for results in recorded.cells for lead in counter_leads(results)),
        cost=sweep_cost(recorded),
        differences=(
            *arm_differences(plan),
            *build_differences(plan, recorded.builds),
            *version_differences(plan, (run for results in recorded.cells for run in results.runs)),
        ),
        warnings=tuple(warnings),
    )


def _run_rows(results: CellResults, rows: Sequence[Row]) -> Iterator[RunRow]:
    counted = {number for row in rows for number in row.counted}
    if not rows:  # The logs of one arm alone have nothing to pair with.
        counted = {run.number for run in results.runs}
    by_clock = {number for row in rows if row.has("by-clock") for number in row.counted}
    warmup = cell_warmup(results.cell, results.runs)
    for run in results.runs:
        paced = pace(run, warmup) if run.number in by_clock else None
        times = paced.seconds if paced else steady_values(run, warmup)
        yield RunRow(
            cell=results.cell.name,
            arm=run.arm,
            pair=run.pair,
            number=run.number,
            purpose=run.purpose,
            round=run.round or None,
            status=_status(run, run.number in counted),
            cause=run.cause,
            rank=run.rank,
            detail=run.detail or run.late_detail,
            evidence=run.evidence,
            advice=run.advice,
            hang=run.hang,
            late_cause=run.late_cause,
            transport=run.transport,
            median_seconds=median(times.values()) if times else None,
            step_source="clock" if paced else "probe" if run.by_probe else "lines" if step_numbers(run) else None,
            startup_seconds=run.arrivals[0].seconds if run.arrivals else None,
            peak_memory_bytes=run.peak_memory_bytes,
            health=None if run.health_seconds is None else run.health,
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
            text = f"The one-node control {control.cell} is {row.verdict} too ({control.delta_text})"
            row = replace(row, notes=(*row.notes, Note("control", "info", f"{text}: this is not the network alone.")))
        yield row


def _with_extend_notes(recorded: Recorded, rows: Sequence[Row], races: Sequence[Race]) -> Iterator[Row]:
    """Give the command for more pairs to the undecided rows of finished cells. A night's results are not extended."""
    done = {results.cell.name for results in recorded.cells if results.record and results.record.state == "done"}
    leaders = {race.best.cell: race.leader for race in races}
    for row in rows:
        undecided = row.verdict == "undecided" and (row.pairs_needed is not None or row.has("loss-in-doubt"))
        leads = leaders.get(row.cell, row.candidate) == row.candidate
        if undecided and leads and row.cell in done and recorded.path and not row.gate:
            command = shlex.join(["rcclab", "extend", str(recorded.path), "--pairs", str(row.pairs_needed or 1)])
            row = replace(row, notes=(*row.notes, Note("extend", "info", printable(f"To add pairs: `{command}`"))))
        yield row


class Reports:
    """The reports of one or more sweeps, which is all that a plot needs."""

    def __init__(self, reports: Mapping[str, Report]) -> None:
        self.reports = dict(reports)
        """The keys are the names in the DataFrames' `sweep` column."""
        self.labels = list(dict.fromkeys(filter(None, (report.recorded.plan.label for report in reports.values()))))

    def qualified(self, sweep: str, name: str) -> str:
        """Name a cell or row of one sweep: as `SWEEP/NAME` where there are several."""
        return f"{sweep}/{name}" if len(self.reports) > 1 else name
