"""The history as flat rows for programs, and as tables for people."""

from collections.abc import Sequence

from rcclab_analysis import wording
from rcclab_analysis.grid import Column, Table, columns_of, join_blocks, titled, wrap
from rcclab_analysis.history.series import Entry, Series, labels
from rcclab_analysis.render.history_answer import history_answer

_ROW = ("night", "started", "cell", "candidate", "series")
NIGHT_COLUMNS = (
    *_ROW,
    *("commit", "image", "image_id", "baseline", "baseline_commit", "baseline_image_id", "nodes", "pairs"),
    *("baseline_seconds", "candidate_seconds", "ratio", "delta_percent", "low_percent", "high_percent"),
    *("threshold_percent", "outcome", "reason", "label", "statistic"),
)
CHANGE_COLUMNS = (*_ROW, "before_percent", "after_percent", "before_commit", "after_commit")

_RECENT_NIGHTS = 14


def night_rows(every: Sequence[Series]) -> list[dict[str, object]]:
    rows = [_night_row(series, entry) for series in every for entry in series.entries]
    return sorted(rows, key=lambda row: str(row["night"]))


def change_rows(every: Sequence[Series]) -> list[dict[str, object]]:
    return [
        _row(series, change.after)
        | {
            "before_percent": change.before_percent,
            "after_percent": change.after_percent,
            "before_commit": change.before.point.candidate.commit,
            "after_commit": change.after.point.candidate.commit,
        }
        for series in every
        for change in series.changes
    ]


def nights_table(series: Series, entries: Sequence[Entry]) -> Table:
    points = [entry.point for entry in entries]
    columns = [
        Column("Night", [f"{entry.night.started:%Y-%m-%d %H:%M}" for entry in entries]),
        Column("Commit", [_commit(entry) for entry in entries]),
        Column("Nodes", [wording.some(point.nodes) for point in points]),
        Column("Delta", [point.estimate.delta_text for point in points], True),
        Column("Interval", [point.estimate.interval_text for point in points], True),
        Column("Pairs", [str(point.pairs) for point in points], True),
        Column("Gate", [point.outcome for point in points]),
    ]
    level = f", lately on average {wording.percent(series.stretches[-1].percent)}" if series.stretches else ""
    shown = f"the last {len(entries)} of " if len(entries) < len(series.entries) else ""
    nights = wording.counted(len(series.entries), "night")
    title = f"{series.name} against {series.entries[-1].point.baseline.arm}: {shown}{nights}{level}"
    return Table(title, [column for column in columns if any(column.cells)])


def changes_table(every: Sequence[Series]) -> Table | None:
    lines = [
        (series.name, f"{after.night.started:%Y-%m-%d}", *map(wording.percent, levels), _commit(before), _commit(after))
        for series in every
        for before, after, *levels in series.changes
    ]
    headings = ("Row", "Night", "From", "To", "Commit before", "Commit after")
    return Table("Change points", columns_of(headings, lines, numeric=("From", "To"))) if lines else None


def text(every: Sequence[Series], *, whole: bool = False) -> str:
    """Write each series' recent nights, or all of them, and then the change points."""
    tables = [nights_table(series, series.entries[0 if whole else -_RECENT_NIGHTS :]) for series in every]
    changes = changes_table(every)
    opening = [*(wrap([label]) for label in labels(every)), wrap(history_answer(every))]
    return join_blocks([*opening, *map(titled, tables), titled(changes) if changes else ["No change point."]])


def _commit(entry: Entry) -> str:
    return (entry.point.candidate.commit or "")[:12]


def _row(series: Series, entry: Entry) -> dict[str, object]:
    values = entry.night.id, entry.night.started.isoformat(), series.cell, series.candidate, series.number
    return dict(zip(_ROW, values, strict=True))


def _night_row(series: Series, entry: Entry) -> dict[str, object]:
    night, point = entry
    return _row(series, entry) | {
        "commit": point.candidate.commit,
        "image": point.candidate.image,
        "image_id": point.candidate.image_id,
        "baseline": point.baseline.arm,
        "baseline_commit": point.baseline.commit,
        "baseline_image_id": point.baseline.image_id,
        "nodes": ",".join(point.nodes),
        "pairs": point.pairs,
        "baseline_seconds": point.baseline_seconds,
        "candidate_seconds": point.candidate_seconds,
        "ratio": point.ratio,
        **point.estimate.numbers,
        "threshold_percent": point.threshold_percent,
        "outcome": point.outcome,
        "reason": point.reason,
        "label": night.label or None,
        "statistic": point.statistic,
    }
