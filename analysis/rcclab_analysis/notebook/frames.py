"""Reports as tidy DataFrames. Each has the same columns and types, whether it is empty or not."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, get_args, get_origin, get_type_hints

import pandas as pd
from msgspec.structs import asdict

from rcclab_analysis.report.build import Report, Reports, RunRow
from rcclab_analysis.report.race import Best, Ranked
from rcclab_analysis.report.rows import Row
from rcclab_analysis.report.variables import ValueEffect
from rcclab_analysis.results.differences import arm_differences
from rcclab_analysis.results.hang import Hang, StackGroup
from rcclab_analysis.results.plan import Cell
from rcclab_analysis.results.records import Health, Step, Transfer
from rcclab_analysis.results.steps import cell_warmup, step_numbers

_Line = dict[str, Any]

_TYPES: dict[object, str] = {bool: "bool", int: "int64", int | None: "Int64", float: "float64", float | None: "float64"}
_TEXTS = ("note", "detail", "advice", "variable", "reference", "value", "where", "summary")
"""These hold free text. Other strings are categories."""


def _columns(record: type, *names: str) -> dict[str, str]:
    """Return the column types of some fields of a record, by default of all but `cell`, which every frame has."""
    hints = get_type_hints(record)
    return {name: "string" if name in _TEXTS else _type(hints[name]) for name in names or hints if name != "cell"}


def _type(hint: object) -> str:
    holds_many = any(get_origin(one) in (tuple, dict) for one in (hint, *get_args(hint)))
    return "object" if holds_many else _TYPES.get(hint, "category")


_CELL = {"sweep": "category", "cell": "category", "model": "category", "nodes": "Int64"}
_RUN = {"arm": "category", "pair": "int64", "run": "int64", "status": "category"}
_RANK = {**_RUN, "rank": "int64", "node": "category"}
_STEPS = {
    **_RANK,
    **_columns(Step, "step", "seconds"),
    "warmup": "bool",
    **_columns(Step, "tokens_per_second", "tflops", "samples_per_second", "frames_per_second", "mfu_percent", "loss"),
}
_TRANSFERS = _RANK | _columns(Transfer)
_RUNS = {
    **_RUN,
    **_columns(RunRow, "cause", "rank", "median_seconds", "transport"),
    **dict.fromkeys(("started", "ended"), "datetime64[ns, UTC]"),
    **_columns(RunRow, "detail", "evidence", "advice", "purpose", "round", "late_cause"),
    **_columns(RunRow, "step_source", "startup_seconds", "peak_memory_bytes"),
}
_HEALTH = _RUN | _columns(Health)
_DELTAS = {
    **_columns(Row, "note", "baseline", "candidate", "pairs", "baseline_seconds", "candidate_seconds", "delta_seconds"),
    **_columns(Row, "delta_percent", "low_percent", "high_percent", "verdict", "mean_delta_percent", "pairs_needed"),
    **_columns(Row, "baseline_failed", "candidate_failed", "notes", "loss", "reason", "statistic"),
    **_columns(Row, "median_delta_percent", "baseline_median_seconds", "candidate_median_seconds", "gate"),
}
_BEST = _columns(Best, "arm", "settings", "delta_percent", "low_percent", "high_percent", "verdict")
_RANKING = _columns(Ranked)
_VARIABLES = _columns(ValueEffect, "variable", "reference", "value") | _columns(ValueEffect)
_HANGS = {
    **_RUN,
    **_columns(Hang, "kind", "collective", "sequence"),
    **_columns(StackGroup, "culprit", "ranks", "processes"),
    "state": "string",
    **_columns(StackGroup, "where", "stack"),
    **_columns(Hang, "summary"),
}
_TAKEN = {*_CELL, *_HANGS, *_STEPS, *_TRANSFERS, *_RUNS, *_HEALTH, *_DELTAS, *_BEST, *_RANKING, *_VARIABLES}


def steps(results: Reports) -> pd.DataFrame:
    """A row for each step of each rank of each run, with warm-up and runs that do not count."""
    return _frame(results, _STEPS, lambda report: _measurements(report, "steps"))


def transfers(results: Reports) -> pd.DataFrame:
    """A row for each message size of each rccl-tests run."""
    return _frame(results, _TRANSFERS, lambda report: _measurements(report, "transfers"))


def runs(results: Reports) -> pd.DataFrame:
    """A row for each run, in the order run."""
    return _frame(results, _RUNS, lambda report: map(_run_line, report.runs))


def hangs(results: Reports) -> pd.DataFrame:
    """For each run that hung, a row for each group of ranks that were at one place. The culprits come first."""

    def lines(report: Report) -> Iterator[_Line]:
        for run in report.runs:
            if run.hang:
                yield from (_run_line(run) | asdict(run.hang) | asdict(group) for group in run.hang.groups)

    return _frame(results, _HANGS, lines)


def health(results: Reports) -> pd.DataFrame:
    """A row for each counter of a node that moved during a run's steps."""

    def lines(report: Report) -> Iterator[_Line]:
        return (_run_line(run) | asdict(counter) for run in report.runs for counter in run.health or ())

    return _frame(results, _HEALTH, lines)


def deltas(results: Reports) -> pd.DataFrame:
    """The delta table: a row for each cell and candidate."""
    return _frame(results, _DELTAS, lambda report: (row.public_fields() for row in report.rows))


def best(results: Reports) -> pd.DataFrame:
    """Under `goal: best`: a row for each cell, with its winner and the confirmed delta."""
    return _frame(results, _BEST, lambda report: map(asdict, report.best))


def ranking(results: Reports) -> pd.DataFrame:
    """A row for each arm of each race, with a column for each setting that differs. Its times are unconfirmed."""

    def lines(report: Report) -> Iterator[_Line]:
        settings = {arm.name: arm.settings for arm in report.recorded.plan.arms}
        return (settings[ranked.arm] | asdict(ranked) for race in report.races for ranked in race.ranking)

    plans = (report.recorded.plan for report in results.reports.values() if report.races)
    differing = {difference.key: "category" for plan in plans for difference in arm_differences(plan)}
    return _frame(results, _RANKING | differing, lines)


def variables(results: Reports) -> pd.DataFrame:
    """How much each value of each variable seems to matter in a race. It is unconfirmed."""
    return _frame(results, _VARIABLES, lambda report: (asdict(one) for race in report.races for one in race.effects))


def _run_line(run: RunRow) -> _Line:
    return asdict(run) | {"run": run.number}


def _measurements(report: Report, kind: str) -> Iterator[_Line]:
    statuses = {(run.cell, run.number): run.status for run in report.runs}
    for results in report.recorded.cells:
        cell, warmup = results.cell.name, cell_warmup(results.cell, results.runs)
        for run in results.runs:
            early, status = set(step_numbers(run)[:warmup]), statuses[cell, run.number]
            shared = {"cell": cell, "arm": run.arm, "pair": run.pair, "run": run.number, "status": status}
            for rank in run.ranks:
                place = shared | {"rank": rank.rank, "node": rank.node or None}
                for own in map(asdict, getattr(rank, kind)):
                    yield {**place, **own, "warmup": own.get("step") in early}


def _cell_line(sweep: str, cell: Cell) -> _Line:
    settings = {_column(key): value for key, value in cell.settings.items()}
    return {"sweep": sweep, "cell": cell.name, "model": cell.model or None, "nodes": cell.nodes or None, **settings}


def _column(setting: str) -> str:
    return f"setting_{setting}" if setting in _TAKEN else setting


def _frame(results: Reports, own: Mapping[str, str], lines: Callable[[Report], Iterable[_Line]]) -> pd.DataFrame:
    """Return the lines of all sweeps. Each names its cell, whose columns come before the frame's `own`."""
    cells = (cell for report in results.reports.values() for cell in report.recorded.plan.cells)
    types = {**_CELL, **{_column(key): "category" for cell in cells for key in cell.settings}, **own}
    columns: dict[str, list[Any]] = {name: [] for name in types}
    for sweep, report in results.reports.items():
        of_cell = {cell.name: _cell_line(sweep, cell) for cell in report.recorded.plan.cells}
        for line in lines(report):
            line.update(of_cell[line["cell"]])
            for name, values in columns.items():
                values.append(line.get(name))
    return pd.DataFrame({name: _series(columns[name], kind) for name, kind in types.items()})


def _series(values: list[Any], kind: str) -> "pd.Series[Any]":
    if kind == "category":  # In the sweep's own order, so that a group-by lists the baseline first.
        return pd.Series(pd.Categorical(values, [value for value in dict.fromkeys(values) if value is not None]))
    if kind.startswith("datetime"):
        return pd.to_datetime(pd.Series(values, dtype="float64"), unit="s", utc=True).dt.as_unit("ns")
    return pd.Series(values, dtype=kind)
