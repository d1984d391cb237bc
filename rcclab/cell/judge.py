"""Decide whether a run counts, from how it ended, what its logs say and what was proved. This is pure."""

from collections.abc import Callable
from pathlib import PurePath

from msgspec import Struct
from msgspec.structs import replace

from rcclab.cell.supervisor import AgentReports
from rcclab.cell.watchdog import Ending, exit_described
from rcclab.launch import ENGINES
from rcclab.proof import prove
from rcclab.proof.library import wrapper_note
from rcclab.proof.observations import Finding, RunObservations
from rcclab_analysis.diagnosis import Diagnosis
from rcclab_analysis.logs.facts import slowest_transport
from rcclab_analysis.logs.reading import RunReading
from rcclab_analysis.logs.step_count import StepCount
from rcclab_analysis.results.causes import cause_named
from rcclab_analysis.results.records import Rank, Run, Status
from rcclab_analysis.verdict.metrics import METRICS

_ONE_RANK_PRINTS = ("megatron", "torchtitan")


class Fault(Struct, frozen=True):
    """Why a run does not count."""

    status: Status
    cause: str
    detail: str
    rank: int | None = None
    evidence: tuple[str, ...] = ()
    advice: str | None = None


def judge(
    run: Run,
    observations: RunObservations,
    reports: AgentReports,
    reading: RunReading,
    diagnose: Callable[[bool], Diagnosis],
) -> Run:
    """Complete a run's record. `diagnose` takes whether the run is known to have failed."""
    fault = _failure(reports, diagnose) or _missing_output(observations, reading, smoke=run.purpose == "smoke")
    if fault and fault.cause == "unknown" and _engine_refused(observations, reports):
        fault = replace(fault, cause="container-error", advice=None)
    findings = [] if fault else prove(observations)
    fault = (
        fault
        or _silent_rank_fault(reports, reading, findings)
        or _invalidity(observations, reading, findings, diagnose)
    )
    run = replace(
        run,
        status="ok",
        notes=tuple(_notes(observations, reports, reading, counts=fault is None)),
        checks=tuple(finding.check for finding in findings),
        log_format=reading.format,
        resolution=reading.resolution,
        transport=slowest_transport(seen.facts.transport for seen in observations.ranks),
        ranks=tuple(
            Rank(
                rank=seen.rank,
                node=reports.hellos[seen.rank].node if seen.rank in reports.hellos else "",
                exit_code=reports.exit_codes.get(seen.rank),
                steps=read.steps,
                transfers=read.transfers,
                libraries=seen.probe.libraries,
            )
            for seen, read in zip(observations.ranks, reading.ranks, strict=True)
        ),
    )
    if fault is None:
        return run
    advice = fault.advice or cause_named(fault.cause).advice
    return replace(
        run,
        status=fault.status,
        cause=fault.cause,
        detail=fault.detail,
        rank=fault.rank,
        evidence=fault.evidence,
        advice=None if reports.ending.kind == "trouble" and fault.cause == "unknown" else advice,
    )


def _engine_refused(observations: RunObservations, reports: AgentReports) -> bool:
    """Docker and Podman exit with code 125 when they cannot start a container, whatever their message."""
    return observations.launch.runtime in ENGINES and 125 in reports.exit_codes.values()


def _failure(reports: AgentReports, diagnose: Callable[[bool], Diagnosis]) -> Fault | None:
    ending = reports.ending
    if ending.kind in ("exited", "shutdown-hang") or (ending.kind == "lost" and reports.finished):
        return None
    status: Status = "abandoned" if ending.kind == "interrupted" else "failed"
    evidence = ending.evidence or tuple(reports.messages[-5:] if ending.kind == "lost" else ())
    fault = Fault(status, ending.cause or "unknown", ending.detail, ending.rank, evidence)
    if ending.kind not in ("crash", "stall") or not reports.hellos:
        return fault
    found = diagnose(True)
    if not found.cause or not _is_more_specific(ending, found.cause):
        return _with_error(fault, found) if ending.kind == "stall" else fault
    rank = ending.rank if found.rank is None else found.rank
    detail = ending.detail if rank == ending.rank else f"{reports.named([rank or 0])} failed first; {ending.detail}"
    return Fault(status, found.cause, detail, rank, tuple(found.evidence), found.advice)


def _with_error(stall: Fault, found: Diagnosis) -> Fault:
    """A JAX rank that raises does not exit: it waits for its peers, which wait for it. So show its error."""
    if not cause_named(found.cause).hangs_on_exit or not (found.evidence and found.log):
        return stall
    detail = f"{stall.detail}; {PurePath(found.log).name} holds an error"
    return replace(stall, detail=detail, evidence=(*found.evidence, *stall.evidence))


def _is_more_specific(ending: Ending, logged: str) -> bool:
    if ending.kind == "stall":
        return cause_named(logged).behind_stall and logged != ending.cause
    return ending.cause != "host-oom" and not cause_named(logged).fallout


def _missing_output(observations: RunObservations, reading: RunReading, *, smoke: bool) -> Fault | None:
    """Check that the logs hold all the steps, table rows or markers that the cell requires."""
    cell, metric = observations.cell, METRICS[observations.cell.measure]
    lacking = metric.missing(reading.steps, reading.transfers)
    if nan := [index for index, read in enumerate(reading.ranks) if read.nan_loss]:
        return Fault("failed", "nan-loss", "the loss is not a number", nan[0])
    if observations.spec.success_markers and not smoke and not any(read.markers for read in reading.ranks):
        lacking = f"no rank printed {' or '.join(map(repr, observations.spec.success_markers))}"
    elif metric.has_steps and not lacking:
        counts = [StepCount(step.step for step in read.steps) for read in reading.ranks if read.steps]
        # Without `steps`, the rank that got furthest sets the count that the others must reach.
        wanted = cell.steps or max((count.done for count in counts), default=0)
        short = [count.done for count in counts if count.done + count.unprinted < wanted]
        who = "it" if cell.steps else "a rank"
        lacking = f"{who} made {min(short)} of {wanted} steps" if short and not smoke else None
    return Fault("failed", "too-few-steps", lacking) if lacking else None


def _silent_rank_fault(reports: AgentReports, reading: RunReading, findings: list[Finding]) -> Fault | None:
    """Fail a rank that printed no step and ended badly, unless something shows that it joined the others."""
    joined = any(finding.name == "peers" and finding.outcome == "proved" for finding in findings)
    if joined or any(name in (reading.format or "") for name in _ONE_RANK_PRINTS):
        return None
    for rank, read in enumerate(reading.ranks):
        if not read.steps and (code := reports.exit_codes.get(rank)) != 0:
            hung = reports.ending.kind != "exited" or code is None
            detail = f"{reports.named([rank])} printed no step, and {'hung' if hung else exit_described(code or 0)}"
            return Fault("failed", "startup-stall" if hung else "unknown", detail, rank)
    return None


def _invalidity(
    observations: RunObservations, reading: RunReading, findings: list[Finding], diagnose: Callable[[bool], Diagnosis]
) -> Fault | None:
    if observations.launch.site.gpus and (found := diagnose(False)).cause == "no-gpu":
        return Fault("invalid", "no-gpu", "it ran without its GPUs", found.rank, tuple(found.evidence), found.advice)
    if failed := next((finding for finding in findings if finding.outcome == "failed"), None):
        return Fault("invalid", failed.cause, failed.detail, failed.rank, advice=failed.advice)
    if reading.wrong_values:
        advice = "A collective gave wrong results. Treat it as a fault of this build or of these nodes."
        return Fault("invalid", "unknown", "rccl-tests found wrong values", advice=advice)
    return None


def _notes(observations: RunObservations, reports: AgentReports, reading: RunReading, *, counts: bool) -> list[str]:
    notes = [f"{reports.named(ranks)}: {text}" for text, ranks in reports.notes.items()]
    if not counts:
        return notes
    if reports.ending.kind != "exited":
        notes.append(f"it made all its steps, then hung at shutdown: {reports.ending.detail}")
    elif crashed := [(rank, code) for rank, code in sorted(reports.exit_codes.items()) if code]:
        rank, code = crashed[0]
        notes.append(f"it made all its steps, then {reports.named([rank])} {exit_described(code)} at shutdown")
    warnings = reading.warnings if METRICS[observations.cell.measure].has_times else ()  # They are all about steps.
    return [*notes, *warnings, *filter(None, [wrapper_note(observations)])]
