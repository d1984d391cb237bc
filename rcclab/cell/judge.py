"""Complete a run's record: whether it counts, why not, and what a reader must know of it. This is pure."""

from msgspec.structs import replace

from rcclab.cell import faults
from rcclab.cell.faults import Logs
from rcclab.cell.supervisor import AgentReports
from rcclab.proof import prove
from rcclab.proof.library import wrapper_note
from rcclab.proof.observations import RunObservations
from rcclab_analysis.logs.facts import slowest_transport
from rcclab_analysis.logs.reading import RunReading
from rcclab_analysis.results.causes import cause_named
from rcclab_analysis.results.records import Rank, Run
from rcclab_analysis.verdict.metrics import METRICS


def judge(run: Run, observations: RunObservations, reports: AgentReports, logs: Logs) -> Run:
    reading, ending = logs.reading, reports.ending
    whole = run.purpose in ("timed", "race") and ending.kind != "stopped"
    fault = faults.failure(observations, reports, logs, whole=whole)
    findings = [] if fault else prove(observations)
    fault = (
        fault
        or faults.silent_rank(reports, reading, findings)
        or faults.invalidity(observations, logs, findings)
        or faults.late_fault(reports, logs)
    )
    notes = [f"{reports.named(ranks)}: {text}" for text, ranks in reports.notes.items()]
    run = replace(
        run,
        status=fault.status if fault else "ok",
        checks=tuple(finding.check for finding in findings),
        log_format=reading.format,
        resolution=reading.resolution,
        transport=slowest_transport(seen.facts.transport for seen in observations.ranks),
        network=reading.network,
        tuning=reading.tuning,
        work=reading.work,
        restarted=bool(reading.restarts) or any(rank.relaunched for rank in reports.ranks),
        ranks=_ranks(observations, reports, reading),
    )
    if run.status == "ok":
        notes += _notes(observations, reports, logs)
        run = replace(run, stopped_after=ending.stopped_after, cut=ending.cut)
    run = replace(run, notes=tuple(notes))
    if fault is None:
        return run
    says_its_own_fix = ending.kind == "trouble" and fault.cause == "unknown"
    advice = None if says_its_own_fix else fault.advice or cause_named(fault.cause).advice
    run = replace(run, rank=fault.rank, evidence=fault.evidence, advice=advice)
    if fault.status == "ok":
        return replace(run, late_cause=fault.cause, late_detail=fault.detail)
    return replace(run, cause=fault.cause, detail=fault.detail)


def _ranks(observations: RunObservations, reports: AgentReports, reading: RunReading) -> tuple[Rank, ...]:
    kept = reports.steps if reports.ending.kind == "overshoot" else reports.ending.stopped_after
    return tuple(
        Rank(
            rank=seen.rank,
            node=reports.hellos[seen.rank].node if seen.rank in reports.hellos else "",
            exit_code=reports.exit_codes.get(seen.rank),
            steps=read.steps[:kept],
            transfers=read.transfers,
            libraries=seen.libraries,
        )
        for seen, read in zip(observations.ranks, reading.ranks, strict=True)
    )


def _notes(observations: RunObservations, reports: AgentReports, logs: Logs) -> list[str]:
    notes, steps, reading = [], reports.steps, logs.reading
    found, when = logs.survived()
    if when == "at some time":
        notes.append(f"{faults.log_name(found)} holds an error, which the run may have got past: {found.evidence[-1]}")
    if reports.ending.kind == "overshoot" and not steps:
        notes.append("it went on making steps long after its success marker, and was ended. Make the program stop")
    elif reports.ending.kind == "overshoot":
        notes.append(f"it went on past its {steps} steps and was ended. Make the program stop, or raise workload.steps")
    relaunched = [rank.progress for rank in reports.ranks if rank.relaunched and rank.progress and not reading.restarts]
    if any(progress.in_earlier_epochs for progress in relaunched):
        notes.append("its step numbers started over in a new process. That was read as an epoch, but may be a restart")
    elif relaunched:
        notes.append("its trainer ended, and a new process went on from a checkpoint")
    made = max((rank.done + rank.progress.unprinted for rank in reports.ranks if rank.progress), default=0)
    if steps and reading.steps and made < steps and reports.ending.kind == "exited":
        notes.append(
            f"it began at step {reading.steps[0].step}, as from a checkpoint, so made fewer than {steps} steps"
        )
    if METRICS[observations.cell.measure].has_times:
        notes += reading.notes if reports.stopped_by_us else reading.warnings  # A killed run's logs end untidily.
    return [*notes, *filter(None, [wrapper_note(observations)])]
