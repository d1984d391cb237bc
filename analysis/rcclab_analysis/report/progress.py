"""Notes on how far a cell has come."""

from rcclab_analysis import wording
from rcclab_analysis.results.reading import CellResults
from rcclab_analysis.verdict.notes import Note


def progress_notes(results: CellResults, pairs: int, *, explained: bool = False) -> list[Note]:
    """Say why a cell is not done, unless the row has `explained` its own early end."""
    record = results.record
    if record is None:
        return [] if results.runs else [Note("progress", "info", "This cell has not started.")]
    if record.state == "running":
        return [Note("progress", "info", "This cell is still running, so its row may change.")]
    if record.state == "done" or explained:
        return []
    ended = "failed" if record.state == "failed" else "was interrupted"
    when = f"after {wording.counted(pairs, 'pair')}" if pairs else "with no valid pair"
    cause = f" ({record.cause})" if record.cause else ""
    detail = f": {record.detail.rstrip('.')}" if record.detail else ""
    return [Note("progress", "info", f"This cell {ended} {when}{cause}{detail}.")]


def cell_notes(results: CellResults) -> list[Note]:
    notes = [Note("cell", "info", text) for text in (results.record.notes if results.record else ())]
    return notes + [Note("records", "doubt", text) for text in results.warnings]
