"""The opening of a report: the answer in a sentence."""

from collections import Counter
from collections.abc import Sequence

from rcclab_analysis import wording
from rcclab_analysis.report.build import Report
from rcclab_analysis.report.race import Race
from rcclab_analysis.report.rows import Row
from rcclab_analysis.verdict import gate
from rcclab_analysis.verdict.metrics import METRICS

_WORDS = {
    "slower": "slower",
    "regression": "slower",
    "broken": "broken",
    "faster": "faster",
    "same": "the same",
    "pass": "within the threshold",
    "undecided": "undecided",
    "invalid": "invalid",
}
_CHANGES = ("slower", "regression", "faster")


def comparison_answer(report: Report) -> str:
    rows, plan = report.rows, report.recorded.plan
    if not rows:
        return ""
    if len(rows) == 1:
        sentence = _one_row(rows[0], plan.margin_percent)
    else:
        groups = [own for outcome in _WORDS if (own := [row for row in rows if row.outcome == outcome])]
        if len(plan.arms) == 2:
            said = f"{rows[0].candidate} is {wording.listed([_in_cells(own, len(rows)) for own in groups])}"
        else:
            said = wording.listed([_of_arms(own, len(plan.cells) > 1) for own in groups])
        sentence = f"Against {rows[0].baseline}, {said}."
    unfinished = any(not one.record or one.record.state in ("running", "interrupted") for one in report.recorded.cells)
    if outcomes := {row.gate for row in rows if row.gate}:
        sentence = f"{_gate_answer(outcomes, unfinished)} {sentence}"
    return f"{sentence} The sweep has not finished." if unfinished else sentence


def _gate_answer(outcomes: set[gate.Outcome], unfinished: bool) -> str:
    if code := gate.exit_code(outcomes):
        return "The gate fails." if code == 1 else "The gate is incomplete."
    return "The gate has found no regression." if unfinished or "undecided" in outcomes else "The gate passes."


def crashes(report: Report) -> list[str]:
    """A verdict is about time alone, so say beside it that an arm with a verdict also crashed or hung."""
    timed = {
        (row.cell, arm) for row in report.rows if row.verdict != "invalid" for arm in (row.baseline, row.candidate)
    }
    counts = Counter(
        run.arm
        for run in report.runs
        if (run.status == "failed" or run.late_cause) and run.purpose != "profiled" and (run.cell, run.arm) in timed
    )
    each = [f"{wording.counted(count, 'run')} of {arm}" for arm, count in counts.items()]
    return [f"{wording.some(each)} crashed or hung. The delta does not include that."] if each else []


def _one_row(row: Row, margin: float) -> str:
    if row.outcome in _CHANGES:
        return f"{row.candidate} is {_changed(row)} than {row.baseline}: {_measured(row)}."
    if row.outcome in ("same", "pass") and not METRICS[row.measure].has_times:
        return f"{row.candidate} and {row.baseline} both pass."
    if row.outcome == "same":
        return f"{row.candidate} is the same as {row.baseline}, within ±{margin:g} %: {_measured(row)}."
    if row.has("candidate-fails"):
        return f"{row.candidate} fails where {row.baseline} runs, so the row is {row.outcome}."
    if row.outcome == "invalid":
        return f"There is no verdict on {row.candidate} against {row.baseline}: the row is invalid."
    numbers = "" if row.delta_percent is None else f": {_measured(row)}"
    return f"{row.candidate} against {row.baseline} is {_WORDS[row.outcome]}{numbers}."


def _measured(row: Row, noun: str = "pair") -> str:
    return row.describe(row.pairs, noun) + (f" by the {row.statistic}" if row.measure == "steps" else "")


def _changed(row: Row) -> str:
    return f"{row.factor_text} {_WORDS[row.outcome]}".strip()


def _size(row: Row) -> str:
    return row.factor_text or row.delta_text


def _in_cells(rows: Sequence[Row], total: int) -> str:
    """Describe the cells with one outcome, such as `slower in 2 cells (up to +4.44 % in 4n)`."""
    word, top = _WORDS[rows[0].outcome], _largest(rows)
    if len(rows) == 1:
        return f"{_changed(top)} in {top.cell} ({top.delta_text})" if top else f"{word} in {rows[0].cell}"
    where = "every cell" if len(rows) == total else wording.counted(len(rows), "cell")
    return f"{word} in {where}" + (f" (up to {_size(top)} in {top.cell})" if top else "")


def _of_arms(rows: Sequence[Row], several_cells: bool) -> str:
    """Describe the rows with one outcome, such as `3 arms are faster (up to -2.10 % for ring)`."""
    word, top = _WORDS[rows[0].outcome], _largest(rows)
    shown = top or rows[0]
    name = f"{shown.candidate} in {shown.cell}" if several_cells else shown.candidate
    if len(rows) == 1:
        return f"{name} is {_changed(top)} ({top.delta_text})" if top else f"{name} is {word}"
    most = f" (up to {_size(top)} for {name})" if top else ""
    return f"{wording.counted(len(rows), 'row' if several_cells else 'arm')} are {word}{most}"


def _largest(rows: Sequence[Row]) -> Row | None:
    changed = [row for row in rows if row.outcome in _CHANGES]
    return max(changed, key=lambda row: abs(row.delta_percent or 0), default=None)


def race_answer(report: Report, race: Race) -> str:
    best, baseline = race.best, report.recorded.plan.arms[0].name
    rows = report.rows_of(best.cell)
    if best.arm:
        # After `extend` adds arms, an earlier winner stays confirmed while another arm may come to lead.
        leads = race.leader == best.arm
        won = f"won the race of {len(race.ranking)} arms, and " if leads and len(race.ranking) > 1 else ""
        rest = "" if leads else f" {race.leader} now leads, unconfirmed." if race.leader else " The race is on again."
        numbers = _measured(rows[best.arm], "fresh pair")
        return f"{best.arm} {won}is confirmed {_changed(rows[best.arm])} than {baseline}: {numbers}.{rest}"
    row = rows.get(race.leader or "")
    if all(ranked.state == "dropped" for ranked in race.ranking):
        return "There is no winner: every arm dropped out."
    if best.verdict == "invalid":
        return f"There is no winner: no arm could be compared with {baseline}."
    if row and row.delta_percent is not None:
        opening = "No arm has been shown to beat" if best.verdict == "undecided" else "No arm beats"
        numbers = _measured(row, "fresh pair")
        return f"{opening} {baseline}. The race's leader, {row.candidate}, is {_WORDS[best.verdict]}: {numbers}."
    if race.leader:
        return f"There is no winner yet: {race.leader} leads, and has not been compared with {baseline}."
    return f"There is no winner yet: the race is in round {race.round}."
