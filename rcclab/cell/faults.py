"""Find what is wrong with a run, from how it ended, what its logs say and what was proved. This is pure."""

import re
from collections.abc import Callable
from pathlib import PurePath
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from rcclab.cell.ending import Ending, exit_described
from rcclab.cell.supervisor import AgentReports
from rcclab.launch import ENGINES
from rcclab.proof.observations import Finding, RunObservations
from rcclab_analysis.diagnosis import Diagnosis
from rcclab_analysis.logs.reading import RunReading
from rcclab_analysis.logs.step_count import StepCount
from rcclab_analysis.results.causes import cause_named
from rcclab_analysis.results.records import Status
from rcclab_analysis.verdict.metrics import METRICS

_ONE_RANK_PRINTS = ("megatron", "torchtitan")
_TRAINING_WORDS = re.compile(r"(?i)step|iter|(?<!/)\bit\b|batch|update|epoch|loss")
"""A run that is stuck as it starts may also print a rising count and a time, of its retries or of shards."""


class Survived(NamedTuple):
    """A fatal line in a run that made its steps all the same."""

    found: Diagnosis
    when: Literal["after", "before a restart", "at some time"] | None
    """`after` is after the last step line, and None means that there is no such line."""


class Logs(NamedTuple):
    """What a run's logs say. Each function reads them again, so it is called only when needed."""

    reading: RunReading
    diagnose: Callable[[bool], Diagnosis]
    """It takes whether the run is known to have failed."""
    survived: Callable[[], Survived]
    last_lines: Callable[[int], tuple[str, ...]]


class Fault(Struct, frozen=True):
    """Why a run does not count. With the status `ok`, its steps count and the fault is held against its arm."""

    status: Status
    cause: str
    detail: str
    rank: int | None = None
    evidence: tuple[str, ...] = ()
    advice: str | None = None


def failure(observations: RunObservations, reports: AgentReports, logs: Logs, *, whole: bool) -> Fault | None:
    """Return why the run failed. A `whole` run must print all that its cell requires; a smoke run need not."""
    if reports.ended_well:
        return _missing_output(observations, reports, logs, whole=whole) or _hidden_crash(reports, logs)
    fault = _by_ending(reports, logs)
    if fault.status == "failed" and (fault.cause == "wrong-values" or logs.reading.wrong_values):
        return replace(fault, status="invalid", cause="wrong-values", advice=None)  # rccl-tests exits with 1 for them.
    # Docker and Podman exit with code 125 when they cannot start a container, whatever their message.
    if fault.cause == "unknown" and observations.launch.runtime in ENGINES and 125 in reports.exit_codes.values():
        return replace(fault, cause="container-error", advice=None)
    return fault


def silent_rank(reports: AgentReports, reading: RunReading, findings: list[Finding]) -> Fault | None:
    """Fail a rank that printed no step and ended badly, unless something shows that it joined the others."""
    joined = any(finding.name == "peers" and finding.outcome == "proved" for finding in findings)
    if joined or reports.stopped_by_us or any(name in (reading.format or "") for name in _ONE_RANK_PRINTS):
        return None
    for rank, read in enumerate(reading.ranks):
        if not read.steps and (code := reports.exit_codes.get(rank)) != 0:
            what = "hung" if code is None else exit_described(code)
            detail = f"{reports.named([rank])} printed no step, and {what}"
            return Fault("failed", "startup-stall" if code is None else "unknown", detail, rank)
    return None


def invalidity(observations: RunObservations, logs: Logs, findings: list[Finding]) -> Fault | None:
    """Return how a run that made its steps differs from what its arm claims."""
    # A data loader that imports JAX warns that it fell back to the CPU, while PyTorch trains on the GPUs.
    used_gpus = any(seen.facts.nranks for seen in observations.ranks)
    if observations.launch.site.gpus and not used_gpus and (found := logs.diagnose(False)).cause == "no-gpu":
        return Fault("invalid", "no-gpu", "it ran without its GPUs", found.rank, found.evidence, found.advice)
    if failed := next((finding for finding in findings if finding.outcome == "failed"), None):
        return Fault("invalid", failed.cause, failed.detail, failed.rank, advice=failed.advice)
    if logs.reading.wrong_values:
        return Fault("invalid", "wrong-values", "rccl-tests found wrong values")
    return None


def late_fault(reports: AgentReports, logs: Logs) -> Fault | None:
    """Return a crash or hang that did not keep the run from making its steps."""
    ending, fault = reports.ending, None
    if crashed := next(((rank, code) for rank, code in reports.exit_codes.items() if code), None):
        rank, code = crashed
        detail = f"it made all its steps, then {reports.named([rank])} {exit_described(code)} at shutdown"
        fault = Fault("ok", "unknown", detail, rank, logs.last_lines(rank))
    elif ending.kind in ("shutdown-hang", "lost"):
        detail = f"it made all its steps, then hung at shutdown: {ending.detail}"
        fault = Fault("ok", ending.cause or "step-stall", detail, ending.rank, advice=ending.advice)
    found, when = logs.survived()
    if not found.cause or (fault and cause_named(found.cause).fallout) or (when == "at some time" and not crashed):
        return fault
    where = "before a restart" if when == "before a restart" else "at its end"
    detail = fault.detail if fault else f"it made its steps, but {log_name(found)} has a fatal error {where}"
    status: Status = "invalid" if found.cause == "wrong-values" else "ok"
    return _diagnosed(Fault(status, found.cause, detail, fault.rank if fault else None), found)


def _by_ending(reports: AgentReports, logs: Logs) -> Fault:
    ending = reports.ending
    status: Status = "abandoned" if ending.kind == "interrupted" else "failed"
    evidence = ending.evidence or tuple(reports.messages[-5:] if ending.kind == "lost" else ())
    fault = Fault(status, ending.cause or "unknown", ending.detail, ending.rank, evidence, ending.advice)
    if ending.kind not in ("crash", "stall", "endless") or not reports.started:
        return fault
    found = logs.diagnose(True)
    if (found.fatal or ending.kind != "stall") and _is_more_specific(ending, found.cause):
        if found.rank not in (None, ending.rank):
            fault = replace(fault, detail=f"{reports.named([found.rank or 0])} failed first; {ending.detail}")
        return _diagnosed(fault, found)
    if ending.kind != "stall":
        if found.cause == "unknown" and found.evidence:
            said = f": {found.evidence[0]}" if found.fatal else ""
            return replace(fault, detail=fault.detail + said, evidence=found.evidence)
        return replace(fault, evidence=logs.last_lines(ending.rank or 0))
    if cause_named(found.cause).hangs_on_exit and found.evidence:
        # A JAX rank that raises does not exit: it waits for its peers, which wait for it.
        detail = f"{fault.detail}; {log_name(found)} holds an error"
        return replace(fault, detail=detail, evidence=(*found.evidence, *fault.evidence))
    if logs.reading.steps or logs.reading.transfers or fault.evidence:
        return fault
    suggestion = logs.reading.suggestion
    if ending.still_printing and suggestion and _TRAINING_WORDS.search(suggestion.lines[-1]):
        return _no_step_lines(logs, "it kept printing lines that look like steps, and none matched")
    return replace(fault, evidence=logs.last_lines(ending.rank or 0))


def _is_more_specific(ending: Ending, logged: str | None) -> bool:
    if ending.kind == "stall":
        return cause_named(logged).behind_stall and logged != ending.cause
    return ending.cause != "host-oom" and not cause_named(logged).fallout


def _diagnosed(fault: Fault, found: Diagnosis) -> Fault:
    """Take the logs' cause. That of an exception says little, so its own last line goes into the detail."""
    said = f": {found.evidence[-1]}" if found.cause == "python-exception" and found.evidence else ""
    rank = fault.rank if found.rank is None else found.rank
    return Fault(fault.status, found.cause or fault.cause, fault.detail + said, rank, found.evidence, found.advice)


def _missing_output(observations: RunObservations, reports: AgentReports, logs: Logs, *, whole: bool) -> Fault | None:
    """Check that the logs hold all the steps, table rows or markers that the cell requires."""
    cell, reading, markers = observations.cell, logs.reading, observations.spec.success_markers
    metric = METRICS[cell.measure]
    if nan := [index for index, read in enumerate(reading.ranks) if read.nan_loss]:
        return Fault("failed", "nan-loss", "the loss is not a number", nan[0])
    if reading.pattern_error:
        return Fault("failed", "no-step-lines", reading.pattern_error)
    if lacking := metric.missing(reading.steps, reading.transfers):
        printed = metric.has_steps and logs.last_lines(0)
        if metric.has_steps and observations.spec.step_pattern and not reading.steps:
            lacking = "no line that it printed matches the workload's `step_pattern`"
        fault = _no_step_lines(logs, lacking) if printed else Fault("failed", "too-few-steps", lacking)
    elif whole and markers and not any(read.markers for read in reading.ranks):
        fault = _no_marker(reports.ending, f"no rank printed {' or '.join(map(repr, markers))}")
    elif whole and metric.has_steps and (lacking := _too_few_steps(cell.steps, reading)):
        fault = Fault("failed", "too-few-steps", lacking)
    else:
        return None
    found = logs.diagnose(True)  # A pipe or a wrapper may have hidden a crash's exit code.
    if not found.fatal or cause_named(found.cause).fallout:
        return fault
    if fault.cause == "no-step-lines":
        fault = replace(fault, detail="it failed before its first step, though its exit code was 0")
    return _diagnosed(fault, found)


def _too_few_steps(steps: int | None, reading: RunReading) -> str | None:
    """The watchdog has counted the steps, but only the whole log shows that a restart threw some of them away."""
    counts = [StepCount(step.step for step in read.steps) for read in reading.ranks if read.steps]
    if not counts or (steps and not reading.restarts):
        return None
    # Without `steps`, the rank that got furthest sets the count that the others must reach.
    wanted = steps or max(count.done for count in counts)
    short = [count.done for count in counts if count.done + count.unprinted * reading.epochs < wanted]
    return f"{'its last attempt' if steps else 'a rank'} made {min(short)} of {wanted} steps" if short else None


def _no_marker(ending: Ending, lacking: str) -> Fault:
    if ending.kind == "exited":
        advice = "Check that the program prints the text that workload.success names, and read the end of its log."
        return Fault("failed", "too-few-steps", lacking, advice=advice)
    detail = f"it made all its steps, but {lacking}: {ending.detail}"
    return Fault("failed", "step-stall", detail, ending.rank, advice=ending.advice)


def _no_step_lines(logs: Logs, detail: str) -> Fault:
    if suggestion := logs.reading.suggestion:
        return Fault("failed", "no-step-lines", detail, None, suggestion.lines, suggestion.advice)
    return Fault("failed", "no-step-lines", detail, None, logs.last_lines(0))


def _hidden_crash(reports: AgentReports, logs: Logs) -> Fault | None:
    """A clean exit vouches for steps that were never printed, unless a fatal line shows that it was not clean."""
    counted = reports.steps is not None and any(rank.done >= reports.steps or rank.marked for rank in reports.ranks)
    if counted or reports.ending.kind != "exited":
        return None
    found, when = logs.survived()
    # A program may catch an exception, print it and go on. Then it is no more than a late fault.
    caught = found.cause == "python-exception" and found.evidence[-1] not in logs.last_lines(found.rank or 0)
    if when != "after" or caught:
        return None
    detail = f"its exit code was 0, but {log_name(found)} ends in a fatal error, and its last step was not seen"
    return _diagnosed(Fault("failed", "unknown", detail), found)


def log_name(found: Diagnosis) -> str:
    return PurePath(found.log or "its log").name
