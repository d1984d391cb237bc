"""Reports as tidy DataFrames. Each has the same columns and types, whether it is empty or not."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import pandas as pd
from msgspec import Struct
from msgspec.structs import asdict

from rcclab_analysis.report.build import Report
from rcclab_analysis.report.race import Race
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


def steps(reports: Mapping[str, Report]) -> pd.DataFrame:
    return _frame(reports, _STEPS, _measurements(reports, "steps"))


def transfers(reports: Mapping[str, Report]) -> pd.DataFrame:
    return _frame(reports, _TRANSFERS, _measurements(reports, "transfers"))


def runs(reports: Mapping[str, Report]) -> pd.DataFrame:
    cells = _cell_lines(reports)
    lines = (
        cells[name, run.cell] | asdict(run) | {"run": run.number}
        for name, report in reports.items()
        for run in report.runs
    )
    return _frame(reports, _RUNS, lines)


def hangs(reports: Mapping[str, Report]) -> pd.DataFrame:
    cells = _cell_lines(reports)
    lines = (
        cells[name, run.cell] | asdict(run) | {"run": run.number} | asdict(run.hang) | asdict(group)
        for name, report in reports.items()
        for run in report.runs
        if run.hang
        for group in run.hang.groups
    )
    return _frame(reports, _HANGS, lines)


def health(reports: Mapping[str, Report]) -> pd.DataFrame:
    cells = _cell_lines(reports)
    lines = (
        cells[name, run.cell] | asdict(run) | {"run": run.number} | asdict(counter)
        for name, report in reports.items()
        for run in report.runs
        for counter in run.health or ()
    )
    return _frame(reports, _HEALTH, lines)


def deltas(reports: Mapping[str, Report]) -> pd.DataFrame:
    cells = _cell_lines(reports)
    lines = (row.public_fields() | cells[name, row.cell] for name, report in reports.items() for row in report.rows)
    return _frame(reports, _DELTAS, lines)


def best(reports: Mapping[str, Report]) -> pd.DataFrame:
    return _frame(reports, _BEST, _of_races(reports, lambda race: [race.best]))


def ranking(reports: Mapping[str, Report]) -> pd.DataFrame:
    """Each setting that differs between arms is a column, so that the arms can be grouped and pivoted."""
    arms = {(name, arm.name): arm for name, report in reports.items() for arm in report.recorded.plan.arms}
    plans = (report.recorded.plan for report in reports.values() if report.races)
    settings = {difference.key: "category" for plan in plans for difference in arm_differences(plan)}
    lines = (arms[line["sweep"], line["arm"]].settings | line for line in _of_races(reports, lambda race: race.ranking))
    return _frame(reports, _RANKING | settings, lines)


def variables(reports: Mapping[str, Report]) -> pd.DataFrame:
    return _frame(reports, _VARIABLES, _of_races(reports, lambda race: race.effects))


def _of_races(reports: Mapping[str, Report], parts: Callable[[Race], Iterable[Struct]]) -> Iterator[_Line]:
    cells = _cell_lines(reports)
    for name, report in reports.items():
        for race in report.races:
            yield from (asdict(part) | cells[name, race.best.cell] for part in parts(race))


def _measurements(reports: Mapping[str, Report], kind: str) -> Iterator[_Line]:
    for name, report in reports.items():
        statuses = {(run.cell, run.number): run.status for run in report.runs}
        for results in report.recorded.cells:
            cell, warmup = _cell_line(name, results.cell), cell_warmup(results.cell, results.runs)
            for run in results.runs:
                early = set(step_numbers(run)[:warmup])
                status = statuses[results.cell.name, run.number]
                shared = cell | {"arm": run.arm, "pair": run.pair, "run": run.number, "status": status}
                for rank in run.ranks:
                    place = shared | {"rank": rank.rank, "node": rank.node or None}
                    for own in map(asdict, getattr(rank, kind)):
                        yield {**place, **own, "warmup": own.get("step") in early}


def _cell_lines(reports: Mapping[str, Report]) -> dict[tuple[str, str], _Line]:
    return {
        (name, cell.name): _cell_line(name, cell)
        for name, report in reports.items()
        for cell in report.recorded.plan.cells
    }


def _cell_line(sweep: str, cell: Cell) -> _Line:
    settings = {_column(key): value for key, value in cell.settings.items()}
    return {"sweep": sweep, "cell": cell.name, "model": cell.model or None, "nodes": cell.nodes or None, **settings}


def _column(setting: str) -> str:
    return f"setting_{setting}" if setting in _TAKEN else setting


def _frame(reports: Mapping[str, Report], own: Mapping[str, str], lines: Iterable[_Line]) -> pd.DataFrame:
    cells = (cell for report in reports.values() for cell in report.recorded.plan.cells)
    types = {**_CELL, **{_column(key): "category" for cell in cells for key in cell.settings}, **own}
    columns: dict[str, list[Any]] = {name: [] for name in types}
    for line in lines:
        for name, values in columns.items():
            values.append(line.get(name))
    return pd.DataFrame({name: _series(columns[name], kind) for name, kind in types.items()})


def _series(values: list[Any], kind: str) -> "pd.Series[Any]":
    if kind == "category":  # In the sweep's own order, so that a group-by lists the baseline first.
        return pd.Series(pd.Categorical(values, [value for value in dict.fromkeys(values) if value is not None]))
    if kind.startswith("datetime"):
        return pd.to_datetime(pd.Series(values, dtype="float64"), unit="s", utc=True).dt.as_unit("ns")
    return pd.Series(values, dtype=kind)
