"""Complete a run's record: the judge's word on its logs, the proof of its arm, and notes. This is pure."""

from msgspec.structs import replace

from rcclab.cell.reports import AgentReports
from rcclab.launch import RUNTIMES
from rcclab.proof import prove
from rcclab.proof.library import wrapper_note
from rcclab.proof.observations import ProofResult, RunObservations
from rcclab.proof.reading import unread_settings
from rcclab.protocol import CountersRead, Exit, Remark
from rcclab_analysis.diagnosis.blame import blame
from rcclab_analysis.results.records import Rank, Run
from rcclab_analysis.runs.ending import Ending, exit_described
from rcclab_analysis.runs.faults import Fault, with_fault
from rcclab_analysis.runs.judge import Required, judge_run, passed_errors
from rcclab_analysis.runs.reading import RunReading, with_reading

_ONE_RANK_PRINTS = ("megatron", "torchtitan")


def complete(
    run: Run, observations: RunObservations, reports: AgentReports, reading: RunReading, required: Required
) -> Run:
    ending, findings = reports.ending, []
    fault = judge_run(reading, required, ending)
    if fault is None or fault.status == "ok":
        findings = prove(observations)
        fault = _silent_rank(ending, reading, findings) or _invalidity(observations, reading, findings) or fault
    # Docker and Podman exit with code 125 when they cannot start a container, whatever their message.
    elif (
        fault.cause == "unknown"
        and RUNTIMES[observations.launch.runtime].is_engine
        and 125 in ending.exit_codes.values()
    ):
        fault = replace(fault, cause="container-error", advice=None)
    run = replace(
        with_fault(with_reading(run, reading), fault),
        checks=tuple(finding.check for finding in findings),
        unread=unread_settings(observations) if findings else {},
        arrivals=tuple(next(iter(reports.arrivals.values()), ())),
        health=reports.health,
        health_seconds=max((read.seconds for read in reports.all(CountersRead)), default=None),
        restarted=bool(reading.restarts) or ending.relaunched,
        ranks=_ranks(observations, reports, reading, required, counts=not fault or fault.status == "ok"),
        notes=_remarks(reports),
    )
    if run.status == "ok":
        notes = (*run.notes, *_notes(reading, required, ending), *filter(None, [wrapper_note(observations)]))
        return replace(run, stopped_after=ending.stopped_after, cut=ending.cut, notes=notes)
    says_its_own_fix = ending.kind == "trouble" and run.cause == "unknown"
    return replace(run, advice=None) if says_its_own_fix else run


def _silent_rank(ending: Ending, reading: RunReading, findings: list[ProofResult]) -> Fault | None:
    """Fail a rank that printed no step and ended badly, unless something shows that it joined the others."""
    joined = any(finding.name == "peers" and finding.outcome == "proved" for finding in findings)
    if joined or ending.stopped_by_us or any(name in (reading.format or "") for name in _ONE_RANK_PRINTS):
        return None
    for rank, read in enumerate(reading.ranks):
        if not read.steps and (code := ending.exit_codes.get(rank)) != 0:
            what = "hung" if code is None else exit_described(code)
            detail = f"{ending.named([rank])} printed no step, and {what}"
            return Fault("failed", "startup-stall" if code is None else "unknown", detail, rank)
    return None


def _invalidity(observations: RunObservations, reading: RunReading, findings: list[ProofResult]) -> Fault | None:
    """Return how a run that made its steps differs from what its arm claims."""
    # A data loader that imports JAX warns that it fell back to the CPU, while PyTorch trains on the GPUs.
    used_gpus = any(seen.facts.nranks or seen.facts.transport for seen in observations.ranks)
    if observations.launch.site.gpus and not used_gpus and (found := blame(reading.errors)).cause == "no-gpu":
        return Fault("invalid", "no-gpu", "it ran without its GPUs", found.rank, found.evidence, found.advice)
    if failed := next((finding for finding in findings if finding.outcome == "failed"), None):
        return Fault("invalid", failed.cause, failed.detail, failed.rank, advice=failed.advice)
    return None


def _ranks(
    observations: RunObservations, reports: AgentReports, reading: RunReading, required: Required, *, counts: bool
) -> tuple[Rank, ...]:
    """The code with which rcclab killed a rank says nothing of a run that counts."""
    ending = reports.ending
    kept = required.steps if ending.kind == "overshoot" else ending.stopped_after
    codes = ending.exit_codes if counts else {one.rank: one.code for one in reports.all(Exit)}
    return tuple(
        Rank(
            rank=seen.rank,
            node=ending.nodes.get(seen.rank, ""),
            exit_code=codes.get(seen.rank),
            steps=read.steps[:kept],
            transfers=read.transfers,
            libraries=seen.libraries,
        )
        for seen, read in zip(observations.ranks, reading.ranks, strict=True)
    )


def _remarks(reports: AgentReports) -> tuple[str, ...]:
    """Give each text once, with the ranks that sent it."""
    senders: dict[str, list[int]] = {}
    for remark in reports.all(Remark):
        senders.setdefault(remark.text, []).append(remark.rank)
    return tuple(f"{reports.ending.named(ranks)}: {text}" for text, ranks in senders.items())


def _notes(reading: RunReading, required: Required, ending: Ending) -> list[str]:
    notes, steps = passed_errors(reading, ending), required.steps
    if ending.kind == "overshoot" and not steps:
        notes.append("it went on making steps long after its success marker, and was ended. Make the program stop")
    elif ending.kind == "overshoot":
        notes.append(f"it went on past its {steps} steps and was ended. Make the program stop, or raise workload.steps")
    if ending.relaunched and not reading.restarts:
        notes.append(
            "its step numbers started over in a new process. That was read as an epoch, but may be a restart"
            if reading.epochs > 1
            else "its trainer ended, and a new process went on from a checkpoint"
        )
    printed_last = any(read.count.printed_last(steps or 0) for read in reading.ranks)
    if reading.steps and not printed_last and ending.kind == "exited":
        first = reading.steps[0].step
        notes.append(f"it began at step {first}, as from a checkpoint, so made fewer than {steps} steps")
    if required.measure != "markers":
        notes += reading.notes if ending.stopped_by_us else reading.warnings  # A killed run's logs end untidily.
    return notes
