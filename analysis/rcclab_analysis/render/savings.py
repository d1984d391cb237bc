"""What a verdict means for the bill: the GPU-hours of a million steps."""

from collections.abc import Sequence

from rcclab_analysis.grid import Column
from rcclab_analysis.render.sections import Section, folded_section, row_name
from rcclab_analysis.report.build import Report
from rcclab_analysis.report.rows import Row

_HOURS_A_MILLION_SECONDS = 1e6 / 3600


def unit(report: Report) -> str:
    return "GPU-hours" if all(cell.gpus for cell in report.recorded.plan.cells) else "node-hours"


def hours_text(report: Report, row: Row) -> str:
    """Return the change in the cost of a million steps, or for `same` the most that its interval allows."""
    decided = row.verdict in ("slower", "faster", "same")
    results = next(results for results in report.recorded.cells if results.cell.name == row.cell)
    times_are_steps = row.measure == "steps" and not any(run.rate_only for run in results.runs)
    if not (decided and times_are_steps and row.nodes and row.baseline_seconds and row.delta_seconds is not None):
        return ""
    scale = _HOURS_A_MILLION_SECONDS * row.nodes * ((results.cell.gpus or 0) if unit(report) == "GPU-hours" else 1)
    if row.verdict != "same":
        return _rounded(scale * row.delta_seconds, "+")
    widest = max(abs(row.low_percent or 0), abs(row.high_percent or 0))
    return f"±{_rounded(scale * row.baseline_seconds * widest / 100)}"


def sentence(report: Report, row: Row) -> str:
    if not (hours := hours_text(report, row)):
        return ""
    where = f" in {row.cell}" if len(report.recorded.plan.cells) > 1 else ""
    effect = {"slower": "costs {} more", "faster": "saves {}", "same": "changes the cost by at most {}"}[row.verdict]
    return f"Over a million steps{where}, {row.candidate} {effect.format(f'{hours[1:]} {unit(report)}')}."


def section(report: Report, rows: Sequence[Row]) -> Section | None:
    costed = [(row, hours) for row in rows if (hours := hours_text(report, row))]
    if len(costed) < 2:
        return None
    columns = [
        Column("Row", [row_name(report, row) for row, _ in costed]),
        Column(f"Change in {unit(report)}", [hours for _, hours in costed], numeric=True),
    ]
    return folded_section("Over a million steps", columns, "row", "")


def _rounded(hours: float, sign: str = "") -> str:
    """Two digits are all that a few pairs can back."""
    rounded = float(f"{hours:.2g}")
    return f"{rounded:{sign},.0f}" if abs(rounded) >= 10 else f"{rounded:{sign}.2g}"
