"""Keep the library's logging out of the timed steps.

Its INIT lines prove that the ranks formed one world, and most releases print them only as they start. Where an arm's
first run shows more, that run is not timed, and every arm goes on without INIT.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from rcclab.protocol import Assignment
from rcclab_analysis.results.layout import RunFolder
from rcclab_analysis.results.records import Run
from rcclab_analysis.runs.chatter import logs_during_steps
from rcclab_analysis.runs.reading import RunReading

_SUBSYSTEMS = "NCCL_DEBUG_SUBSYS"
_DEFAULT = "INIT,BOOTSTRAP,ENV"
_AT_START = {"INIT", "NET", "ENV", "BOOTSTRAP", "GRAPH"}


def with_log_level(assignment: Assignment, earlier: Sequence[Run]) -> Assignment:
    """Return the assignment without INIT, if an earlier run of the cell has shown the need."""
    if not (any(run.logged_in_steps for run in earlier) and (subsystems := _droppable(assignment))):
        return assignment
    kept = ",".join(dict.fromkeys(name for name in (*subsystems, "NET", "ENV") if name != "INIT"))
    return replace(assignment, program=replace(assignment.program, env=assignment.program.env | {_SUBSYSTEMS: kept}))


def logged_in_steps(
    run: Run, assignment: Assignment, files: RunFolder, reading: RunReading, earlier: Sequence[Run]
) -> bool:
    """Return whether this run is the one that shows it."""
    if not _droppable(assignment) or any(other.arm == run.arm and other.status == "ok" for other in earlier):
        return False
    rank = max(reading.ranks, key=lambda rank: len(rank.steps))
    return logs_during_steps(files.log(rank.rank), assignment.step_pattern, len(rank.steps or rank.transfers))


def _droppable(assignment: Assignment) -> list[str]:
    """Return the subsystems, if INIT is among them. A sweep that varies them, or logs collectives, means to."""
    env = assignment.program.env
    subsystems = env.get(_SUBSYSTEMS, _DEFAULT).upper().split(",")
    is_varied = {"NCCL_DEBUG", _SUBSYSTEMS} & set(assignment.watched)
    at_start = env.get("NCCL_DEBUG", "").upper() == "INFO" and {"INIT"} <= set(subsystems) <= _AT_START
    return subsystems if at_start and not is_varied else []
