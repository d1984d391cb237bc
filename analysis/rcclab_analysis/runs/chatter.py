"""Whether the collectives library logs while the steps are timed. Some releases of RCCL do, for every collective."""

from pathlib import Path

from rcclab_analysis.logs.lines import Line
from rcclab_analysis.logs.scan import Topic
from rcclab_analysis.runs.rank_log import RankLog

_EACH_COLLECTIVE = (b"INFO post-adjustment based on threadThreshold", b"INFO RCCL DIRECT ALLGATHER")
"""RCCL's own such lines. They need no step lines around them, which a trainer may print seldom, late or never."""
_OUTSIDE_STEPS = 3
"""A quiet library logs before the first step line, as it connects during the first steps, and as it ends."""
_MANY = 10
_CHUNK = 1 << 20


def logs_during_steps(path: Path, step_pattern: str | None, step_lines: int) -> bool:
    """Return whether the library logged for each collective, or after most of the log's step lines or table rows."""
    places: set[tuple[int, int]] = set()

    def library_line(_line: Line) -> None:
        places.add((log.steps.last_at, log.table.rows_seen + log.table.damaged))

    log = RankLog(step_pattern, facts=False, errors=False, joins=False, more=[Topic(("CCL INFO",), library_line)])
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            log.feed(chunk)
            known = sum(map(chunk.count, _EACH_COLLECTIVE))
            if known >= _MANY or len(places) >= _OUTSIDE_STEPS + max(2, step_lines // 2):
                return True
    return False
