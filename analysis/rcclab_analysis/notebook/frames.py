"""Reports as tidy DataFrames. Each has the same columns and types, whether it is empty or not."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import pandas as pd
from msgspec.structs import asdict

from rcclab_analysis.report.build import Report, Reports, RunRow
from rcclab_analysis.results.differences import arm_differences
from rcclab_analysis.results.plan import Cell
from rcclab_analysis.results.steps import cell_warmup, step_numbers

_Line = dict[str, Any]

_CELL = {"sweep": "category", "cell": "category", "model": "category", "nodes": "Int64"}
_RUN = {"arm": "category", "pair": "int64", "run": "int64", "status": "category"}
_RANK = {"rank": "int64", "node": "category"}


def _floats(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, "float64")


_STEPS = {
    **_RUN,
    **_RANK,
    "step": "int64",
    "seconds": "float64",
    "warmup": "bool",
    **_floats("tokens_per_second", "tflops", "samples_per_second", "frames_per_second", "mfu_percent", "loss"),
}
_TRANSFERS = {
    **_RUN,
    **_RANK,
    "size": "int64",
    **_floats("seconds", "algorithm_bandwidth", "bus_bandwidth"),
    "wrong": "Int64",
}
_RUNS = {
    **_RUN,
    "cause": "category",
    "rank": "Int64",
    "median_seconds": "float64",
    "transport": "category",
    "started": "datetime64[ns, UTC]",
    "ended": "datetime64[ns, UTC]",
    "detail": "string",
    "evidence": "object",
    "advice": "string",
    "purpose": "category",
    "round": "Int64",
    "late_cause": "category",
    "step_source": "category",
    "startup_seconds": "float64",
    "peak_memory_bytes": "Int64",
}
_HEALTH = {**_RUN, **dict.fromkeys(("node", "device", "counter"), "category"), "change": "int64"}
_DELTAS = {
    "note": "string",
    "baseline": "category",
    "candidate": "category",
    "pairs": "int64",
    **_floats("baseline_seconds", "candidate_seconds", "delta_seconds", "delta_percent", "low_percent", "high_percent"),
    "verdict": "category",
    "mean_delta_percent": "float64",
    "pairs_needed": "Int64",
    "baseline_failed": "int64",
    "candidate_failed": "int64",
    "notes": "object",
    "loss": "category",
    "reason": "category",
    "statistic": "category",
    **_floats("median_delta_percent", "baseline_median_seconds", "candidate_median_seconds"),
    "gate": "category",
}
_BEST = {
    "arm": "category",
    "settings": "object",
    **_floats("delta_percent", "low_percent", "high_percent"),
    "verdict": "category",
}
_RANKING = {
    "place": "Int64",
    "arm": "category",
    "state": "category",
    "runs": "int64",
    **_floats("seconds", "behind_percent"),
    "cause": "category",
    "detail": "string",
}
_VARIABLES = {
    **dict.fromkeys(("variable", "reference", "value"), "string"),
    **_floats("delta_percent", "least_percent", "most_percent"),
    "comparisons": "int64",
}
_HANGS = {
    **_RUN,
    "kind": "category",
    "collective": "category",
    "sequence": "Int64",
    "culprit": "bool",
    "ranks": "object",
    "processes": "int64",
    "state": "string",
    "where": "string",
    "stack": "object",
    "summary": "string",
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
