"""Whether a row's runs were what their arms claim, and what became of those that failed."""

from collections import Counter
from collections.abc import Sequence

from rcclab_analysis import wording
from rcclab_analysis.results.causes import cause_named
from rcclab_analysis.results.plan import Arm
from rcclab_analysis.results.records import Run

_CHOOSES_TRANSPORT = ("env.NCCL_IB_DISABLE", "env.NCCL_NET")
_CHOOSES_LIBRARY = {"library", "overlay.commit"}


def invalid_reasons(baseline: Arm, candidate: Arm, runs: Sequence[Run]) -> list[str]:
    """Return why these two arms' runs can give no verdict, if they cannot."""
    reasons = [_invalid(run) for run in runs if run.status == "invalid"]
    old, new = ({transport == "socket" for transport in _transports(arm, runs)} for arm in (baseline, candidate))
    asked = any(baseline.settings.get(key) != candidate.settings.get(key) for key in _CHOOSES_TRANSPORT)
    if len(old | new) > 1 and not (asked and len(old) == len(new) == 1):
        reasons.append(
            f"The runs used different transports ({_transports_text(baseline, candidate, runs)}), so a delta would "
            "measure the network. `rcclab diagnose` on a socket run's logs gives the fix."
        )
    return list(dict.fromkeys(reasons))


def transport_note(baseline: Arm, candidate: Arm, runs: Sequence[Run]) -> list[str]:
    """Tell of transports that differ in a way that leaves the row valid, such as RDMA with and without GPU-direct."""
    if len({*_transports(baseline, runs), *_transports(candidate, runs)}) < 2:
        return []
    return [f"The delta includes a change of transport ({_transports_text(baseline, candidate, runs)})."]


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


def lone_restarts(baseline: Arm, candidate: Arm, runs: Sequence[Run]) -> list[str]:
    """A wrapper that restarts a trainer hides its crashes. Restarts that both arms have are the workload's own."""
    counts = Counter(run.arm for run in runs if run.restarted)
    return [
        f"The trainer restarted in {wording.counted(counts[arm.name], 'run')} of {arm.name}, and in none of "
        f"{other.name}. Its logs may show a crash."
        for arm, other in ((baseline, candidate), (candidate, baseline))
        if counts[arm.name] and not counts[other.name]
    ]


def unproved_libraries(baseline: Arm, candidate: Arm, runs: Sequence[Run]) -> list[str]:
    """Tell of an arm that names a library of its own, if no run showed that its trainer had that library."""
    notes = []
    for arm in (baseline, candidate):
        checks = [check for run in runs if run.arm == arm.name for check in run.checks if check.name == "library"]
        if arm.settings.keys() & _CHOOSES_LIBRARY and checks and not any(one.outcome == "proved" for one in checks):
            notes.append(f"No run of {arm.name} was shown to use its library: {checks[-1].detail.rstrip('.')}.")
    return notes


def failure_notes(baseline: Arm, candidate: Arm, runs: Sequence[Run]) -> list[str]:
    """Count each arm's failed runs, and point out an arm that hangs where the other ran well."""
    notes = []
    if failed_runs(baseline, runs) or failed_runs(candidate, runs):
        notes.append(f"Failed runs: {_failures(baseline, runs)}; {_failures(candidate, runs)}.")
    for arm, other in ((baseline, candidate), (candidate, baseline)):
        if late := [run for run in runs if run.arm == arm.name and run.late_cause]:
            notes.append(
                f"{wording.counted(len(late), 'run')} of {arm.name} failed after the last step ({late[0].late_cause}): "
                f"{late[0].late_detail.rstrip('.')}."
            )
        if last := last_failure(arm, runs):
            notes.append(f"{arm.name} was given up ({last.cause}): {last.detail.rstrip('.')}.")
        ran_well = any(run.arm == other.name and run.status == "ok" for run in runs)
        if _hung(arm, runs) and ran_well and not _hung(other, runs):
            notes.append(f"{arm.name} hung where {other.name} did not. That is a finding, and no delta includes it.")
    return notes


def _invalid(run: Run) -> str:
    cause = f" ({run.cause})" if run.cause not in (None, "unknown") else ""
    return f"A run of {run.arm} is invalid{cause}: {run.detail.rstrip('.') or 'it did not run as its arm claims'}."


def _transports(arm: Arm, runs: Sequence[Run]) -> list[str]:
    return sorted({run.transport for run in runs if run.arm == arm.name and run.status == "ok" and run.transport})


def _transports_text(baseline: Arm, candidate: Arm, runs: Sequence[Run]) -> str:
    return "; ".join(f"{arm.name}: {', '.join(_transports(arm, runs)) or 'unknown'}" for arm in (baseline, candidate))


def _hung(arm: Arm, runs: Sequence[Run]) -> bool:
    return any(cause_named(run.cause).hang for run in failed_runs(arm, runs))


def _failures(arm: Arm, runs: Sequence[Run]) -> str:
    causes = Counter(run.cause or "unknown" for run in failed_runs(arm, runs))
    ended = sum(run.arm == arm.name and run.status != "running" for run in runs)
    listed = wording.some([cause if times == 1 else f"{times} {cause}" for cause, times in causes.items()])
    return f"{causes.total()} of {ended} for {arm.name}" + (f" ({listed})" if causes else "")
