"""Decide whether a run counts, from how it ended, what its logs say and what was proved. This is pure."""

from collections.abc import Callable
from pathlib import PurePath

from msgspec import Struct
from msgspec.structs import replace

from rcclab.cell.supervisor import Observed
from rcclab.cell.watchdog import Ending, exit_described
from rcclab.launch import ENGINES
from rcclab.proof import prove
from rcclab.proof.library import wrapper_note
from rcclab.proof.observations import Finding, RunObservations
from rcclab_analysis.diagnosis import Diagnosis
from rcclab_analysis.logs.facts import slowest_transport
from rcclab_analysis.logs.reading import RunReading
from rcclab_analysis.logs.step_count import StepCount
from rcclab_analysis.results.causes import ADVICE
from rcclab_analysis.results.records import Rank, Run, Status

_BEHIND_A_STALL = (
    "device-oom",
    "host-oom",
    "hsa-out-of-resources",
    "gpu-fault",
    "memlock",
    "too-many-open-files",
    "ib-error",
)
"""Faults that one rank prints, and that leave the rest waiting. They say more than the stall does."""
_FALLOUT = ("peer-lost", "heartbeat-lost", "socket-fallback", "too-few-steps", "unknown", None)
"""What the logs show of a crash whose first rank said nothing. The order of the exits is the better guide then."""
_HANGS_ON_EXIT = ("python-exception", "peer-lost", "missing-library", "coordinator-timeout", "collective-timeout")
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
    run: Run, case: RunObservations, observed: Observed, reading: RunReading, diagnose: Callable[[bool], Diagnosis]
) -> Run:
    """Complete a run's record. `diagnose` takes whether the run is known to have failed."""
    fault = _failure(observed, diagnose) or _shortfall(case, reading, smoke=run.pair == 0)
    if fault and fault.cause == "unknown" and _engine_refused(case, observed):
        fault = replace(fault, cause="container-error", advice=None)
    findings = [] if fault else prove(case)
    fault = fault or _silent_rank_fault(observed, reading, findings) or _disproof(case, reading, findings, diagnose)
    run = replace(
        run,
        status="ok",
        notes=tuple(_notes(case, observed, reading, counts=fault is None)),
        checks=tuple(finding.check for finding in findings),
        log_format=reading.format,
        resolution=reading.resolution,
        transport=slowest_transport(witness.facts.transport for witness in case.witnesses),
        ranks=tuple(
            Rank(
                rank=witness.rank,
                node=observed.hellos[witness.rank].node if witness.rank in observed.hellos else "",
                exit_code=observed.exit_codes.get(witness.rank),
                steps=read.steps,
                transfers=read.transfers,
                libraries=witness.probe.libraries,
            )
            for witness, read in zip(case.witnesses, reading.ranks, strict=True)
        ),
    )
    if fault is None:
        return run
    advice = fault.advice or ADVICE.get(fault.cause)
    return replace(
        run,
        status=fault.status,
        cause=fault.cause,
        detail=fault.detail,
        rank=fault.rank,
        evidence=fault.evidence,
        advice=None if observed.ending.kind == "trouble" and fault.cause == "unknown" else advice,
    )


def _engine_refused(case: RunObservations, observed: Observed) -> bool:
    """Docker and Podman keep exit code 125 for a container that they could not start, however they word it."""
    return case.launch.runtime in ENGINES and 125 in observed.exit_codes.values()


def _failure(observed: Observed, diagnose: Callable[[bool], Diagnosis]) -> Fault | None:
    ending = observed.ending
    if ending.kind in ("exited", "shutdown-hang") or (ending.kind == "lost" and observed.finished):
        return None
    status: Status = "abandoned" if ending.kind == "interrupted" else "failed"
    evidence = ending.evidence or tuple(observed.messages[-5:] if ending.kind == "lost" else ())
    fault = Fault(status, ending.cause or "unknown", ending.detail, ending.rank, evidence)
    if ending.kind not in ("crash", "stall") or not observed.hellos:
        return fault
    found = diagnose(True)
    if not found.cause or not _says_more(ending, found.cause):
        return _with_error(fault, found) if ending.kind == "stall" else fault
    rank = ending.rank if found.rank is None else found.rank
    detail = ending.detail if rank == ending.rank else f"{observed.named([rank or 0])} failed first; {ending.detail}"
    return Fault(status, found.cause, detail, rank, tuple(found.evidence), found.advice)


def _with_error(stall: Fault, found: Diagnosis) -> Fault:
    """A JAX rank that raises does not exit: it waits for its peers, which wait for it. So its error is the lead."""
    if found.cause not in _HANGS_ON_EXIT or not (found.evidence and found.log):
        return stall
    detail = f"{stall.detail}; {PurePath(found.log).name} holds an error"
    return replace(stall, detail=detail, evidence=(*found.evidence, *stall.evidence))


def _says_more(ending: Ending, logged: str) -> bool:
    if ending.kind == "stall":
        return logged in _BEHIND_A_STALL and logged != ending.cause
    return ending.cause != "host-oom" and logged not in _FALLOUT


def _shortfall(case: RunObservations, reading: RunReading, *, smoke: bool) -> Fault | None:
    """Hold the logs, which the numbers come from, to what the cell must give."""
    cell = case.cell
    lacking: str | None
    if nan := [index for index, read in enumerate(reading.ranks) if read.nan_loss]:
        return Fault("failed", "nan-loss", "the loss is not a number", nan[0])
    if case.spec.success_markers and not smoke and not any(read.markers for read in reading.ranks):
        lacking = f"no rank printed {' or '.join(map(repr, case.spec.success_markers))}"
    elif cell.measure == "markers":
        lacking = None
    elif cell.measure == "bandwidth":
        lacking = None if reading.transfers else "no rank printed a row of an rccl-tests table"
    elif not any(step.seconds is not None for step in reading.steps):
        lacking = "no rank printed a step time in a known format. For another format, set the workload's `step_pattern`"
    else:
        counts = [StepCount(step.step for step in read.steps) for read in reading.ranks if read.steps]
        # With no count to go by, a rank that left before its peers still left them to train alone.
        wanted = cell.steps or max((count.done for count in counts), default=0)
        short = [count.done for count in counts if count.done + count.unprinted < wanted]
        who = "it" if cell.steps else "a rank"
        lacking = f"{who} made {min(short)} of {wanted} steps" if short and not smoke else None
    return Fault("failed", "too-few-steps", lacking) if lacking else None


def _silent_rank_fault(observed: Observed, reading: RunReading, findings: list[Finding]) -> Fault | None:
    """A rank that printed no step and ended badly took part only if something shows it: else the rest trained alone."""
    joined = any(finding.name == "peers" and finding.outcome == "proved" for finding in findings)
    if joined or any(name in (reading.format or "") for name in _ONE_RANK_PRINTS):
        return None
    for rank, read in enumerate(reading.ranks):
        if not read.steps and (code := observed.exit_codes.get(rank)) != 0:
            hung = observed.ending.kind != "exited" or code is None
            detail = f"{observed.named([rank])} printed no step, and {'hung' if hung else exit_described(code or 0)}"
            return Fault("failed", "startup-stall" if hung else "unknown", detail, rank)
    return None


def _disproof(
    case: RunObservations, reading: RunReading, findings: list[Finding], diagnose: Callable[[bool], Diagnosis]
) -> Fault | None:
    if case.launch.site.gpus and (found := diagnose(False)).cause == "no-gpu":
        return Fault("invalid", "no-gpu", "it ran without its GPUs", found.rank, tuple(found.evidence), found.advice)
    if failed := next((finding for finding in findings if finding.outcome == "failed"), None):
        return Fault("invalid", failed.cause, failed.detail, failed.rank, advice=failed.advice)
    if reading.wrong_values:
        advice = "A collective gave wrong results. Treat it as a fault of this build or of these nodes."
        return Fault("invalid", "unknown", "rccl-tests found wrong values", advice=advice)
    return None


def _notes(case: RunObservations, observed: Observed, reading: RunReading, *, counts: bool) -> list[str]:
    notes = [f"{observed.named(ranks)}: {text}" for text, ranks in observed.notes.items()]
    if not counts:
        return notes
    if observed.ending.kind != "exited":
        notes.append(f"it made all its steps, then hung at shutdown: {observed.ending.detail}")
    elif crashed := [(rank, code) for rank, code in sorted(observed.exit_codes.items()) if code]:
        rank, code = crashed[0]
        notes.append(f"it made all its steps, then {observed.named([rank])} {exit_described(code)} at shutdown")
    warnings = () if case.cell.measure == "markers" else reading.warnings  # They are all about steps.
    return [*notes, *warnings, *filter(None, [wrapper_note(case)])]
