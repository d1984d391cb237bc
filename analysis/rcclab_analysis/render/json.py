"""The report for programs."""

import msgspec
from msgspec.structs import asdict

from rcclab_analysis.report.build import Report
from rcclab_analysis.report.rows import Row


def render(report: Report) -> str:
    plan = report.recorded.plan
    content = {
        "name": plan.name,
        "label": plan.label or None,
        "statistic": report.options.statistic,
        "margin_percent": plan.margin_percent,
        "cost": report.cost,
        "best": report.best if report.races else None,
        "rows": [row_fields(row) for row in report.rows],
        "ranking": [ranked for race in report.races for ranked in race.ranking] if report.races else None,
        "variables": [effect for race in report.races for effect in race.effects] if report.races else None,
        "runs": report.runs,
        "differences": report.differences,
        "warnings": report.warnings,
    }
    return msgspec.json.format(msgspec.json.encode(content), indent=2).decode() + "\n"


def row_fields(row: Row) -> dict[str, object]:
    """Return the fields of a row that are public."""
    return {key: value for key, value in asdict(row).items() if key not in ("counted", "comparison")}
