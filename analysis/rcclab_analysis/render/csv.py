"""The delta table for a spreadsheet: one line for each row, and under an rccl-tests row one for each message size."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import asdict

from rcclab_analysis.report.build import Report
from rcclab_analysis.wording import printable

_NAMES = ("cell", "model", "nodes", "note", "baseline", "candidate")
_NUMBERS = ("baseline_seconds", "candidate_seconds", "delta_seconds", "delta_percent", "low_percent", "high_percent")
_COLUMNS = (*_NAMES, "pairs", *_NUMBERS, "verdict", "baseline_failed", "candidate_failed", "notes", "label")
_MEDIANS = ("baseline_median_seconds", "candidate_median_seconds", "median_delta_percent")
_SIZE_COLUMNS = ("size", "baseline_bus_bandwidth", "candidate_bus_bandwidth")


def render(report: Report) -> str:
    return write((*_COLUMNS, *_SIZE_COLUMNS, "loss", "reason", "statistic", *_MEDIANS, "gate"), _lines(report))


def write(columns: Sequence[str], lines: Iterable[Mapping[str, object]]) -> str:
    """Return CSV whose text a spreadsheet will not run as a formula. A missing value is empty."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(line.get(column)) for column in columns] for line in lines)
    return out.getvalue()


def _lines(report: Report) -> Iterator[dict[str, object]]:
    label = {"label": report.recorded.plan.label}
    for row in report.rows:
        yield row.public_fields() | label | {"notes": " ".join((*(note.text for note in row.notes), *report.warnings))}
        for size in row.sizes:
            yield {name: getattr(row, name) for name in _NAMES} | label | asdict(size)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:z.10g}"
    if isinstance(value, str):
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return value
