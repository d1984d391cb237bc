"""The report as people read it: tables of text and their footnotes, for the terminal, Markdown and HTML alike."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rcclab_analysis import wording
from rcclab_analysis.grid import Column
from rcclab_analysis.report.build import Report
from rcclab_analysis.report.rows import Row
from rcclab_analysis.verdict.metrics import METRICS

_DIGEST = re.compile(r"(?<![\w/.-])([0-9a-f]{16})[0-9a-f]{48}(?![\w/.-])")
"""A SHA-256 outside a path. Reports show only its first 16 digits."""

_CLAIMS = {
    "library": "the mapped library",
    "distinct": "a different library in each arm",
    "banner": "the banner's commit",
    "peers": "one world of all ranks",
    "transport": "the transport",
    "image": "the image",
}


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[Column]

    @property
    def lines(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))


@dataclass(frozen=True)
class Document:
    title: str
    label: str
    deltas: Table
    """Its last column is the verdict."""
    marks: list[list[int]]
    """The footnotes of each row, numbered from 1."""
    footnotes: list[str]
    method: str
    warnings: list[str]
    sizes: list[Table]
    differences: Table | None
    proof: list[tuple[str, tuple[str, ...]]]
    """Groups of rows: their names, and the sentences on what was proved for them."""


def document(report: Report) -> Document:
    plan = report.recorded.plan
    numbers: dict[str, int] = {}
    marks = [sorted(numbers.setdefault(note, len(numbers) + 1) for note in row.notes) for row in report.rows]
    return Document(
        title=plan.name,
        label=plan.label,
        deltas=_deltas(report),
        marks=marks,
        footnotes=list(numbers),
        method=_method(report),
        warnings=list(report.warnings),
        sizes=[_sizes(row) for row in report.rows if row.sizes],
        differences=_differences(report),
        proof=list(_proof(report.rows)),
    )


def _deltas(report: Report) -> Table:
    rows, arms = report.rows, report.recorded.plan.arms

    def column(heading: str, text: Callable[[Row], str], numeric: bool = True) -> Column:
        return Column(heading, [text(row) for row in rows], numeric)

    def optional(heading: str, text: Callable[[Row], str], numeric: bool = False) -> list[Column]:
        return [column(heading, text, numeric)] if any(map(text, rows)) else []

    two = len(arms) == 2
    columns = [
        column("Cell", lambda row: row.cell, False),
        *optional("Model", lambda row: row.model),
        *optional("Nodes", lambda row: str(row.nodes or ""), True),
        *optional("Note", _note),
        *optional("Arm", lambda row: "" if two else row.candidate),
        column(arms[0].name, lambda row: _time(row, row.baseline_seconds, row.baseline_failed)),
        column(
            arms[1].name if two else "Arm's time", lambda row: _time(row, row.candidate_seconds, row.candidate_failed)
        ),
        column("Delta", lambda row: wording.percent(row.delta_percent)),
        column("Seconds", lambda row: wording.seconds(row.delta_seconds, row.baseline_seconds, "+")),
        column("Interval", lambda row: wording.interval(row.low_percent, row.high_percent)),
        column("Pairs", lambda row: str(row.pairs)),
        *optional("Failed", _failed, True),
        column("Verdict", lambda row: row.verdict, False),
    ]
    return Table("Verdicts", columns)


def _note(row: Row) -> str:
    """Return the cell's note, or else those of its varied settings that its name does not show."""
    settings = [f"{key}={value}" for key, value in row.settings.items() if value != row.model]
    return row.note or ", ".join(setting for setting in settings if setting not in row.cell)


def _time(row: Row, seconds: float | None, failed: int) -> str:
    if not METRICS[row.measure].has_times and row.verdict != "invalid" and row.pairs:
        return "flaky" if failed and row.verdict != "same" else "passed"
    return wording.seconds(seconds, row.baseline_seconds) or ("failed" if failed else "")


def _failed(row: Row) -> str:
    return f"{row.baseline_failed} / {row.candidate_failed}" if row.baseline_failed or row.candidate_failed else ""


def _method(report: Report) -> str:
    plan, measured = report.recorded.plan, [row for row in report.rows if row.delta_percent is not None]
    if not measured:
        return ""
    parts, statistic = [], report.options.statistic
    if warmups := sorted({row.warmup for row in measured if row.warmup is not None}):
        span = f"{warmups[0]} to " if len(warmups) > 1 else ""
        parts.append(
            f"Times are {statistic} step times after a warm-up of {span}{wording.counted(warmups[-1], 'step')}."
        )
    if any(row.sizes for row in measured):
        parts.append("An rccl-tests row gives the time of its largest message, unless a note names other sizes.")
    parts.append(f"Delta is against {plan.arms[0].name}.")
    if levels := {row.confidence_percent or 0 for row in measured if row.low_percent is not None}:
        looks = ", widened to allow for stopping early" if max(levels) > 95.01 else ""
        looks += f", corrected for {plan.gate_rows} rows" if (plan.gate_rows or 1) > 1 else ""
        parts.append(f"Intervals are 95 %{looks}; 'same' is within ±{plan.margin_percent:g} %.")
    return " ".join(parts)


def _sizes(row: Row) -> Table:
    sizes = row.sizes
    return Table(
        f"{row.cell}: time and bus bandwidth by message size",
        [
            Column("Size", [wording.size(size.size) for size in sizes], True),
            Column(row.baseline, [f"{size.baseline_seconds * 1e6:.2f} us" for size in sizes], True),
            Column(row.candidate, [f"{size.candidate_seconds * 1e6:.2f} us" for size in sizes], True),
            Column(f"{row.baseline} GB/s", [f"{size.baseline_bus_bandwidth:.2f}" for size in sizes], True),
            Column(f"{row.candidate} GB/s", [f"{size.candidate_bus_bandwidth:.2f}" for size in sizes], True),
            Column("Delta of time", [wording.percent(size.delta_percent) for size in sizes], True),
            Column("Interval", [wording.interval(size.low_percent, size.high_percent) for size in sizes], True),
        ],
    )


def _differences(report: Report) -> Table | None:
    if not report.differences:
        return None
    columns = [Column("Setting", [difference.key for difference in report.differences])]
    for arm in report.recorded.plan.arms:
        values = (difference.values[arm.name] for difference in report.differences)
        columns.append(
            Column(arm.name, ["(not set)" if value is None else _DIGEST.sub(r"\1", value) or '""' for value in values])
        )
    return Table("How the arms differ", columns)


def _proof(rows: Sequence[Row]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Say what was proved for each row. Rows with the same sentences are grouped."""
    groups: defaultdict[tuple[str, ...], dict[str, None]] = defaultdict(dict)
    several = len({row.candidate for row in rows}) > 1
    for row in rows:
        if row.checks or row.pairs:
            groups[_claims(row)][f"{row.cell} ({row.candidate})" if several else row.cell] = None
    for claims, names in groups.items():
        yield "Every row" if len(names) == len(rows) > 1 else ", ".join(names), claims


def _claims(row: Row) -> tuple[str, ...]:
    doubts: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for check in row.checks:
        if check.outcome != "proved":
            doubts[check.outcome, check.name, check.detail].append(check.arm)
    doubted = {name for _, name, _ in doubts}
    proved = dict.fromkeys(check.name for check in row.checks if check.name not in doubted)
    parts = [f"Proved {', '.join(_CLAIMS.get(name, name) for name in proved)}." if proved else "Nothing was proved."]
    for (outcome, name, detail), arms in doubts.items():
        whose = f" ({arms[0]})" if len(arms) == 1 else ""
        lead = "Failed the check of" if outcome == "failed" else "Could not check"
        parts.append(f"{lead} {_CLAIMS.get(name, name)}{whose}: {detail.rstrip('.')}.")
    return tuple(parts)
