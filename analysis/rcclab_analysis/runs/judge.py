"""Say whether a run counts, from its logs, what was asked of it and how it ended. This is pure.

Sweeps and loose logs are judged alike. A sweep then also proves that the run was what its arm claims.
"""

from typing import NamedTuple

from msgspec.structs import replace

from rcclab_analysis.diagnosis.blame import Diagnosis, blame, blame_restarts, reached_its_end
from rcclab_analysis.logs import worlds
from rcclab_analysis.results.causes import cause_named
from rcclab_analysis.results.plan import Measure
from rcclab_analysis.runs.ending import Ending
from rcclab_analysis.runs.faults import Fault, diagnosed, evidence_file, explain_ending, no_step_lines
from rcclab_analysis.runs.reading import RunReading

_NEVER_CAUGHT = ("gpu-fault", "wrong-values", "unknown")


class Required(NamedTuple):
    """What a run must print."""

    measure: Measure = "steps"
    steps: int | None = None
    markers: tuple[str, ...] = ()
    """Any one of these."""
    whole: bool = True
    """A run that is meant to be short need not reach the end, and its ranks may end at different steps."""


def judge_run(reading: RunReading, required: Required, ending: Ending) -> Fault | None:
    """Return the run's fault, if it has one. With a fault whose status is `ok`, its steps count all the same."""
    if ending.kind == "exited" and (bad_exit := ending.bad_exit):
        ending = replace(ending, kind="crash", rank=bad_exit[0], detail=bad_exit[1])
    fault = _failure(reading, required, ending) or _late_fault(reading, ending)
    if reading.wrong_values:
        fault = fault or Fault("invalid", "wrong-values", "rccl-tests found wrong values")
    # rccl-tests also exits with 1 for wrong values, which is no crash.
    if fault and fault.status != "abandoned" and (reading.wrong_values or fault.cause == "wrong-values"):
        return replace(fault, status="invalid", cause="wrong-values", advice=None)
    return fault


def passed_errors(reading: RunReading, ending: Ending) -> list[str]:
    """Tell of an error that is not held against the run, since nothing shows that it ended a process."""
    found, late = _in_silent_logs(reading, ending), _late_fault(reading, ending)
    if not found.fatal or ending.bad_exit or (late and late.evidence):
        return []
    return [f"{evidence_file(found)} holds an error, which the run may have got past: {found.evidence[-1]}"]


def _failure(reading: RunReading, required: Required, ending: Ending) -> Fault | None:
    if ending.kind in ("interrupted", "trouble", "endless"):
        return explain_ending(reading, ending)
    lacking = _lacking(reading, required, ending)
    if ending.kind == "unseen":
        found = blame(reading.errors)
        harmless = found.cause in (None, "socket-fallback")  # Sockets may be all that the site has.
        may_be_late = found.fatal or cause_named(found.cause).about_another_rank
        if not harmless and not (may_be_late and _shows_every_step(reading, required)):
            return diagnosed(Fault("failed", "unknown", "it ends in an error"), found)
        return lacking if reading.steps or reading.transfers else Fault("failed", "too-few-steps", "it has no steps")
    if ending.kind not in ("exited", "stopped", "overshoot"):
        exited_well = any(read.steps and ending.exit_codes.get(read.rank) == 0 for read in reading.ranks)
        whole = _shows_every_step(reading, required) or (required.steps is not None and exited_well)
        if not whole or (lacking and lacking.cause == "too-few-steps"):
            return explain_ending(reading, ending)
    if lacking:
        found = blame(reading.errors, failed=True)  # A pipe or a wrapper may have hidden a crash's exit code.
        if lacking.cause == "nan-loss" or reading.pattern_error or not found.fatal or cause_named(found.cause).fallout:
            return lacking
        if lacking.cause == "no-step-lines":
            lacking = replace(lacking, detail="it failed before its first step, though its exit code was 0")
        return diagnosed(lacking, found)
    return None if _shows_every_step(reading, required) else _hidden_crash(reading, ending)


def _shows_every_step(reading: RunReading, required: Required) -> bool:
    """Return whether the logs alone show it. Steps that lie between two step lines need a marker after them."""
    if required.steps is None:
        return reached_its_end(reading.errors)
    if any(log.reach.stopped_short for log in reading.errors) and not required.whole:
        return False  # A loose log's own plan comes before what the other logs suggest.
    marked = any(read.marked_after_steps for read in reading.ranks)
    return any(read.count.shows_all(required.steps) or (marked and read.steps) for read in reading.ranks)


def _lacking(reading: RunReading, required: Required, ending: Ending) -> Fault | None:
    """Check that the logs hold all the steps, table rows or markers that are required."""
    if nan := [read.rank for read in reading.ranks if read.nan_loss]:
        return Fault("failed", "nan-loss", "the loss is not a number", nan[0])
    if reading.ranks_alone:
        return Fault("failed", "ranks-alone", worlds.DETAIL, advice=worlds.ADVICE)
    if reading.pattern_error:
        return replace(no_step_lines(reading), cause="no-step-lines", detail=reading.pattern_error)
    if required.measure == "bandwidth" and not reading.transfers:
        return Fault("failed", "too-few-steps", "no rank printed a row of an rccl-tests table")
    if required.measure == "steps" and all(step.seconds is None for step in reading.steps):
        return no_step_lines(reading)
    if not required.whole or ending.kind == "stopped":
        return None
    if required.measure == "steps" and (short := _too_few_steps(reading, required.steps)):
        return short
    if not required.markers or any(read.markers for read in reading.ranks):
        return None
    text = f"no rank printed {' or '.join(map(repr, required.markers))}"
    if ending.kind == "exited":
        advice = "Check that the program prints the text that workload.success names, and read the end of its log."
        return Fault("failed", "too-few-steps", text, advice=advice)
    detail = f"it made all its steps, but {text}: {ending.detail}"
    cause = "unknown" if ending.kind == "crash" else "step-stall"
    return Fault("failed", cause, detail, ending.rank, advice=ending.advice, hang=ending.hang)


def _too_few_steps(reading: RunReading, planned: int | None) -> Fault | None:
    """With no planned count, the rank that got furthest sets the count that the others must reach."""
    counts = [read.count for read in reading.ranks if read.steps]
    wanted = planned or max(count.made for count in counts)
    if not (short := [count.made for count in counts if not count.may_be_all(wanted)]):
        return None
    who = "its last attempt" if reading.restarts else "a rank"
    return Fault("failed", "too-few-steps", f"{who} made {min(short)} of {wanted} steps")


def _hidden_crash(reading: RunReading, ending: Ending) -> Fault | None:
    """A clean exit vouches for steps that were never printed, unless a fatal line shows that it was not clean."""
    found = _after_last_step(reading, ending)
    if not found.fatal:
        return None
    # A program may catch an exception, print it and go on. Then it is no more than a late fault.
    if found.cause == "python-exception" and all(found.evidence[-1] not in read.last_lines for read in reading.ranks):
        return None
    detail = f"its exit code was 0, but {evidence_file(found)} ends in a fatal error, and its last step was not seen"
    return diagnosed(Fault("failed", "unknown", detail), found)


def _late_fault(reading: RunReading, ending: Ending) -> Fault | None:
    """Return a crash or hang that did not keep the run from making its steps."""
    fault = None
    if crashed := ending.bad_exit:
        rank, what = crashed
        detail = f"it made all its steps, then {what} at shutdown"
        fault = Fault("ok", "unknown", detail, rank, reading.ranks[rank].last_lines)
    elif ending.kind in ("shutdown-hang", "stall", "lost"):
        detail = f"it made all its steps, then hung at shutdown: {ending.detail}"
        fault = Fault("ok", ending.cause or "step-stall", detail, ending.rank, advice=ending.advice, hang=ending.hang)
    found, where = _after_last_step(reading, ending), "at its end"
    if cause_named(found.cause).about_another_rank:  # A rank may also say so of a peer that exited well before it.
        found = Diagnosis()
    if not found.fatal and (reading.restarts or ending.relaunched):
        found, where = blame_restarts(reading.errors), "before a restart"
    if not found.fatal and crashed:
        found = _in_silent_logs(reading, ending)
    if not found.fatal or (fault and cause_named(found.cause).fallout):
        return fault
    said = Fault("ok", "unknown", f"it made its steps, but {evidence_file(found)} has a fatal error {where}")
    return diagnosed(fault or said, found)


def _after_last_step(reading: RunReading, ending: Ending) -> Diagnosis:
    """Only steps show what a run got past, so in a log without any, an error that can be caught proves nothing."""
    if ending.stopped_by_us:
        return Diagnosis()
    found = blame([log for log in reading.errors if log.has_progress], failed=True)
    if not found.fatal and (silent := _in_silent_logs(reading, ending)).cause in _NEVER_CAUGHT:
        return silent
    return found


def _in_silent_logs(reading: RunReading, ending: Ending) -> Diagnosis:
    silent = [log for log in reading.errors if not log.has_progress]
    return Diagnosis() if ending.stopped_by_us else blame(silent, failed=True)
