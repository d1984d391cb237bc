"""Write a report in one of its formats. Each is a module with `render(report) -> str`, imported when asked for."""

import importlib
from typing import TYPE_CHECKING

from rcclab_analysis.errors import InputError

if TYPE_CHECKING:
    from rcclab_analysis.report.build import Report

FORMATS = ("table", "markdown", "csv", "json", "html", "junit", "mad-csv")


def render(report: "Report", format: str) -> str:
    """Return the whole text, which ends with a newline."""
    if format not in FORMATS:
        raise InputError(f"there is no format {format!r}. Choose from {', '.join(FORMATS)}.")
    text: str = importlib.import_module(f"{__name__}.{format.replace('-', '_')}").render(report)
    return text
