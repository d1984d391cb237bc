"""Whether a row's runs were what their arms claim, and what became of those that failed."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rcclab_analysis import wording
from rcclab_analysis.results.causes import cause_named
from rcclab_analysis.results.plan import Arm
from rcclab_analysis.results.records import Run
from rcclab_analysis.verdict.notes import Note

_CHOOSES_TRANSPORT = ("env.NCCL_IB_DISABLE", "env.NCCL_NET")


def run_notes(baseline: Arm, candidate: Arm, runs: Sequence[Run], *, in_race: bool) -> Iterator[Note]:
    """Say which of the two arms' runs were invalid, failed or restarted, and whether their transports differ."""
    yield from (_invalid(run) for run in runs if run.status == "invalid")
    blamed = None if in_race else own_failure(baseline, candidate, runs)  # A race drops such an arm.
    for arm, other in ((baseline, candidate), (candidate, baseline)):
        notes = list(_failures(arm, other, runs))
        if notes and arm is candidate and blamed and blamed.status != "invalid":
            where = " on the same nodes" if blamed.allocation else ""
            text = " ".join([*(note.text for note in notes), f"{baseline.name} ran well{where}."])
            notes = [Note("candidate-fails", "invalid", text)]
        yield from notes
        yield from _lone_restarts(arm, other, runs)
    yield from _transport_change(baseline, candidate, runs)


def failed_runs(arm: Arm, runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if run.arm == arm.name and run.status in ("failed", "abandoned")]


def went_wrong(run: Run) -> bool:
    return run.status in ("failed", "invalid")


def lost_its_job(run: Run) -> bool:
    """A run can take its node or its job down with it. Only preemption is sure to have been no doing of its arm."""
    return run.status == "abandoned" and run.cause != "preempted"


def faulty_runs(arm: Arm, runs: Sequence[Run]) -> list[Run]:
    """Return the arm's runs that crashed or hung, before or after their last step. Losing the job is neither."""
    return [run for run in runs if run.arm == arm.name and (run.status == "failed" or run.late_cause)]


def last_failure(arm: Arm, runs: Sequence[Run]) -> Run | None:
    """Return the arm's last run, if it failed and no other try followed."""
    last = next((run for run in reversed(runs) if run.arm == arm.name), None)
    return last if last and last.status == "failed" and last.final else None


def is_the_arms_fault(run: Run) -> bool:
    """Socket fallback and wrong values count against the arm. A failed proof does not."""
    if run.status == "invalid":
        return run.cause == "socket-fallback" or not any(check.outcome == "failed" for check in run.checks)
    return (run.status == "failed" or bool(run.late_cause)) and not cause_named(run.cause or run.late_cause).site


def own_failure(baseline: Arm, candidate: Arm, runs: Sequence[Run], *, cell_failed: bool = False) -> Run | None:
    """Return a run of the candidate that failed on nodes where the baseline ran, and never failed in that way.

    It is the failure that ended the row, or the last of several. One failure that a retry got past may be the nodes'.
    """
    own = [run for run in runs if run.arm == candidate.name]
    # A new job gives an arm that was given up a fresh start, since its user may have fixed it.
    forgiven = {run.allocation for run in own if run.final and run.allocation != own[-1].allocation}
    faults = [
        run
        for run in own
        if is_the_arms_fault(run) and run.allocation not in forgiven and _baseline_ran_well(baseline, runs, run)
    ]
    if not faults:
        return None
    last = faults[-1]
    ended_the_row = last is own[-1] and last.status != "ok" and (last.final or cell_failed)
    return last if ended_the_row or (len(faults) > 1 and not faulty_runs(baseline, runs)) else None


def _baseline_ran_well(baseline: Arm, runs: Sequence[Run], failed: Run) -> bool:
    beside = [run for run in runs if run.arm == baseline.name and run.allocation == failed.allocation]
    cause = failed.cause or failed.late_cause
    return (
        bool(beside) and beside[-1].status == "ok" and all(cause not in (one.cause, one.late_cause) for one in beside)
    )


def _invalid(run: Run) -> Note:
    cause = f" ({run.cause})" if run.cause not in (None, "unknown") else ""
    detail = run.detail.rstrip(".") or "it did not run as its arm claims"
    return Note("invalid-run", "invalid", f"A run of {run.arm} is invalid{cause}: {detail}.")


def _failures(arm: Arm, other: Arm, runs: Sequence[Run]) -> Iterator[Note]:
    """One note tells of all the arm's failed runs, and one of those that failed after their last step."""
    if (failed := failed_runs(arm, runs)) and not failed[0].allocation:  # Each loose log is named.
        for run in failed:
            more = " `rcclab diagnose` shows the evidence." if run.evidence else ""
            yield Note("failed-log", "doubt", f"{run.detail} ({run.cause}), so it does not count.{more}")
    elif failed:
        causes = Counter(run.cause or "unknown" for run in failed)
        named = [f"{times} {cause}" for cause, times in causes.items()] if len(causes) > 1 else list(causes)
        ended = sum(run.arm == arm.name and run.status != "running" for run in runs)
        text = f"{len(failed)} of {wording.counted(ended, 'run')} of {arm.name} failed ({wording.some(named)})"
        if last := last_failure(arm, runs):
            text += f", and it was given up: {last.detail.rstrip('.')}"
        elif cause_named(failed[-1].cause).outside:
            text += f", through no fault of its own: {failed[-1].detail.rstrip('.')}"
        if _hung(arm, runs) and not _hung(other, runs) and any(r.arm == other.name and r.status == "ok" for r in runs):
            text += f". It hung where {other.name} did not"
        suspect = any(run.status == "failed" or lost_its_job(run) for run in failed)
        yield Note("given-up" if last else "failed-runs", "doubt" if suspect else "info", f"{text}.")
    if late := [run for run in runs if run.arm == arm.name and run.late_cause]:
        text = f"{wording.counted(len(late), 'run')} of {arm.name} failed after the last step ({late[0].late_cause})"
        yield Note("failed-late", "doubt", f"{text}: {late[0].late_detail.rstrip('.')}.")


def _lone_restarts(arm: Arm, other: Arm, runs: Sequence[Run]) -> Iterator[Note]:
    """A wrapper that restarts a trainer hides its crashes. Restarts that both arms have are the workload's own."""
    counts = Counter(run.arm for run in runs if run.restarted)
    if counts[arm.name] and not counts[other.name]:
        where = f"{wording.counted(counts[arm.name], 'run')} of {arm.name}, and in none of {other.name}"
        yield Note("restarted", "doubt", f"The trainer restarted in {where}. Its logs may show a crash.")


def _transport_change(baseline: Arm, candidate: Arm, runs: Sequence[Run]) -> Iterator[Note]:
    """Sockets against RDMA void the row, unless the arms ask for that. RDMA with and without GPU-direct does not."""
    used = {
        arm.name: sorted(
            {run.transport for run in runs if run.arm == arm.name and run.status == "ok" and run.transport}
        )
        for arm in (baseline, candidate)
    }
    which = "; ".join(f"{arm}: {', '.join(own) or 'unknown'}" for arm, own in used.items())
    old, new = ({transport == "socket" for transport in own} for own in used.values())
    asked = any(baseline.settings.get(key) != candidate.settings.get(key) for key in _CHOOSES_TRANSPORT)
    if len(old | new) > 1 and not (asked and len(old) == len(new) == 1):
        text = f"The runs used different transports ({which}), so a delta would measure the network."
        yield Note("transport", "invalid", f"{text} `rcclab diagnose` on a socket run's logs gives the fix.")
    elif len({transport for own in used.values() for transport in own}) > 1:
        yield Note("transport", "info", f"The delta includes a change of transport ({which}).")


def _hung(arm: Arm, runs: Sequence[Run]) -> bool:
    return any(cause_named(run.cause).hang for run in failed_runs(arm, runs))
