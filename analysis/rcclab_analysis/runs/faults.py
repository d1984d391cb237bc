"""What is wrong with a run, and what its logs add to the way that it ended. This is pure."""

import re
from pathlib import PurePath

from msgspec import Struct
from msgspec.structs import replace

from rcclab_analysis.diagnosis.blame import Diagnosis, blame
from rcclab_analysis.results.causes import cause_named
from rcclab_analysis.results.hang import Hang
from rcclab_analysis.results.records import Run, Status
from rcclab_analysis.runs.ending import Ending
from rcclab_analysis.runs.reading import RunReading
from rcclab_analysis.wording import printable

_TRAINING_WORDS = re.compile(r"(?i)step|iter|(?<!/)\bit\b|batch|update|epoch|loss")
"""A run that is stuck as it starts may also print a rising count and a time, of its retries or of shards."""


class Fault(Struct, frozen=True):
    """Why a run does not count. With the status `ok`, its steps count and the fault is held against its arm."""

    status: Status
    cause: str
    detail: str
    rank: int | None = None
    evidence: tuple[str, ...] = ()
    advice: str | None = None
    hang: Hang | None = None


def with_fault(run: Run, fault: Fault | None) -> Run:
    """Return the run's record with its status, and with all that the fault says."""
    if fault is None:
        return replace(run, status="ok")
    detail, advice = printable(fault.detail), fault.advice or cause_named(fault.cause).advice
    run = replace(run, status=fault.status, rank=fault.rank, evidence=fault.evidence, advice=advice, hang=fault.hang)
    if fault.status == "ok":
        return replace(run, late_cause=fault.cause, late_detail=detail)
    return replace(run, cause=fault.cause, detail=detail)


def explain_ending(reading: RunReading, ending: Ending) -> Fault:
    """Return the fault of a run that ended before it had made its steps."""
    status: Status = "abandoned" if ending.kind == "interrupted" else "failed"
    hung = ending.kind in ("stall", "shutdown-hang")
    cause = ending.cause or ("step-stall" if hung else "unknown")
    fault = Fault(status, cause, ending.detail, ending.rank, ending.evidence, ending.advice, ending.hang)
    if not hung and ending.kind not in ("crash", "endless"):
        return fault
    found, last_lines = blame(reading.errors, failed=True), reading.ranks[ending.rank or 0].last_lines
    logged = cause_named(found.cause)
    if hung:
        explains = found.fatal and logged.behind_stall and found.cause != ending.cause
    else:
        explains = ending.cause != "host-oom" and not logged.fallout
    if ending.hang and ending.hang.culprits and found.rank not in ending.hang.culprits:
        explains = False  # What a rank prints while it waits for the culprit is no cause.
    if explains:
        if found.rank not in (None, ending.rank):
            fault = replace(fault, detail=f"{ending.named([found.rank or 0])} failed first; {ending.detail}")
        return diagnosed(fault, found)
    if hung:
        return _explain_hang(reading, ending, fault, found)
    if found.cause == "unknown" and found.evidence and not ending.hang:
        said = f": {found.evidence[0]}" if found.fatal else ""
        return replace(fault, detail=fault.detail + said, evidence=found.evidence)
    return replace(fault, evidence=last_lines)


def _explain_hang(reading: RunReading, ending: Ending, fault: Fault, found: Diagnosis) -> Fault:
    if cause_named(found.cause).hangs_on_exit and found.evidence:
        # A JAX rank that raises does not exit: it waits for its peers, which wait for it.
        detail = f"{fault.detail}; {evidence_file(found)} holds an error"
        return replace(fault, detail=detail, evidence=(*found.evidence, *fault.evidence))
    if reading.steps or reading.transfers or fault.evidence:
        return fault
    if ending.still_printing and reading.suggestion and _TRAINING_WORDS.search(reading.suggestion.lines[-1]):
        return replace(no_step_lines(reading), detail="it kept printing lines that look like steps, and none matched")
    return replace(fault, evidence=reading.ranks[ending.rank or 0].last_lines)


def no_step_lines(reading: RunReading) -> Fault:
    """Return the fault of a run whose logs give no step time."""
    detail = "no rank printed a step time in a known format. For another format, set the workload's `step_pattern`"
    if reading.own_pattern and not reading.steps:
        detail = "no line that it printed matches the workload's `step_pattern`"
    if suggestion := reading.suggestion:
        return Fault("failed", "no-step-lines", detail, None, suggestion.lines, suggestion.advice)
    printed = reading.ranks[0].last_lines
    return Fault("failed", "no-step-lines" if printed else "too-few-steps", detail, None, printed)


def diagnosed(fault: Fault, found: Diagnosis) -> Fault:
    """Take the logs' cause. That of an exception says little, so its own last line goes into the detail."""
    said = f": {found.evidence[-1]}" if found.cause == "python-exception" and found.evidence else ""
    rank = fault.rank if found.rank is None or (fault.hang and fault.hang.culprits) else found.rank
    cause, detail = found.cause or fault.cause, fault.detail + said
    return Fault(fault.status, cause, detail, rank, found.evidence, found.advice, fault.hang)


def evidence_file(found: Diagnosis) -> str:
    return PurePath(found.log or "its log").name
