"""Whether a row's arms were seen to differ where it matters. Arms that never differed give a perfect null result."""

from collections.abc import Iterator, Sequence

from rcclab_analysis.results.plan import Allowance, Arm, Cell, Plan
from rcclab_analysis.results.records import Check, Run
from rcclab_analysis.stats.comparison import Comparison
from rcclab_analysis.verdict.libraries import chooses_library
from rcclab_analysis.verdict.notes import Note, Severity

CODES: tuple[Allowance, ...] = ("library-unseen", "setting-unread", "other-code")


def missing_evidence(
    plan: Plan, cell: Cell, candidate: Arm, runs: Sequence[Run], comparison: Comparison | None
) -> list[Note]:
    """Say what `same` and `pass` would lack. That voids the row, unless its times show a change all the same."""
    baseline = plan.arms[0]
    # One branch that stands on the baseline makes a whole night an A/A test, and says nothing of its other arms.
    if plan.same_library and not (plan.gate_rows and len(plan.arms) > 2):
        return []
    severity: Severity = "doubt" if plan.same_library or _shows_a_change(plan, cell, comparison) else "invalid"
    found: dict[Allowance, list[str]] = {code: [] for code in CODES}
    for arm, other in ((baseline, candidate), (candidate, baseline)):
        own = [run for run in runs if run.arm == arm.name]
        if chooses_library(baseline, candidate, runs) and (check := _never_proved("library", own)):
            found["library-unseen"].append(
                f"No run of {arm.name} was shown to use its library: {check.detail.rstrip('.')}. Check that the "
                "trainer loads it, prints each step at once, and runs for more than a few seconds."
            )
        if arm.source_commit != other.source_commit and (check := _never_proved("source", own)):
            found["other-code"].append(f"No run of {arm.name} was shown to run its own commit: {check.detail}.")
        if not _is_control(cell):
            found["setting-unread"] += _unread_settings(arm, other, own)
    return [
        Note(code, "info", text)
        if code in plan.allow
        else Note(code, severity, f"{text} To go without that evidence, allow `{code}`.")
        for code, texts in found.items()
        for text in texts
    ]


def _shows_a_change(plan: Plan, cell: Cell, comparison: Comparison | None) -> bool:
    if comparison is None:
        return False
    if plan.gate_rows:
        return comparison.delta_percent > cell.gate.threshold_percent
    return comparison.verdict in ("slower", "faster") or abs(comparison.delta_percent) > plan.margin_percent


def _is_control(cell: Cell) -> bool:
    """A cell of one node that is noted as the control is there because the network's settings play no part in it."""
    return cell.nodes == 1 and cell.note.strip().lower() == "control"


def _never_proved(name: str, runs: Sequence[Run]) -> Check | None:
    """Return the last check of this name, if no run proved it."""
    checks = [check for run in runs for check in run.checks if check.name == name]
    return checks[-1] if checks and not any(check.outcome == "proved" for check in checks) else None


def _unread_settings(arm: Arm, other: Arm, runs: Sequence[Run]) -> Iterator[str]:
    for name, why in runs[-1].unread.items() if runs else ():
        key = f"env.{name}"
        if arm.settings.get(key) != other.settings.get(key) and all(name in run.unread for run in runs):
            yield f"Nothing shows that {name} acted: {why}."
