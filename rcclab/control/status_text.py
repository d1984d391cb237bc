"""The table of `rcclab status`."""

import time
from collections import Counter

from msgspec.structs import replace

from rcclab.cell.journal import Activity
from rcclab.control.status import CellStatus, Survey
from rcclab.scheduler.backends import backend_of
from rcclab_analysis.grid import columns_of, grid
from rcclab_analysis.hangs.view import group_lines
from rcclab_analysis.report.cost import Cost, sweep_cost
from rcclab_analysis.results.reading import CellResults
from rcclab_analysis.results.records import Run
from rcclab_analysis.wording import duration

HEADINGS = ("cell", "nodes", "job", "state", "pairs", "now")
_EVIDENCE_LINES = 6


def status_rows(survey: Survey) -> list[tuple[str, ...]]:
    return [
        (cell.cell, str(cell.nodes), _job(cell), cell.state, f"{cell.pairs}/{cell.max_pairs}", describe(cell))
        for cell in survey.cells
    ]


def status_text(survey: Survey) -> str:
    notes = footnotes(survey)
    return "\n".join([*_table(survey), *(["", *notes] if notes else [])])


def live_text(survey: Survey, height: int) -> str:
    """The same, unless the table is taller than the terminal: then the running cells come first, below a count."""
    if len(survey.cells) + 2 <= height:
        return status_text(survey)
    counts = Counter(cell.state for cell in survey.cells)
    order = {"running": 0, "failed": 1, "interrupted": 1, "done": 3}
    cells = tuple(sorted(survey.cells, key=lambda cell: order.get(cell.state, 2)))
    summary = ", ".join(f"{count} {state}" for state, count in counts.items())
    return "\n".join([summary, *_table(replace(survey, cells=cells))])


def describe(cell: CellStatus) -> str:
    """What a cell is doing, or why it ended."""
    if cell.cause:
        return cell.detail if cell.cause == "unknown" else f"{cell.cause}: {cell.detail}"
    parts = [cell.detail]
    if now := cell.activity:
        step = f" {now.step}/{now.steps}" if now.steps else f" {now.step}"
        parts.append(f"{_round(now)}, {now.arm}: {now.phase}{step if now.step else ''}")
    if cell.seconds_to_go:
        parts.append(f"about {' to '.join(dict.fromkeys(map(duration, cell.seconds_to_go)))} left")
    if cell.seconds_left is not None:
        parts.append(f"time limit in {duration(cell.seconds_left)}")
    return ", ".join(filter(None, parts))


def used(survey: Survey) -> Cost:
    return sweep_cost(survey.recorded, None if survey.unanswered else time.time())


def footnotes(survey: Survey) -> list[str]:
    lines = list(survey.recorded.warnings)
    for results, status in zip(survey.recorded.cells, survey.cells, strict=True):
        notes = (*(results.record.notes if results.record else ()), *results.warnings)
        lines += [f"{status.cell}: {note}" for note in notes]
        bad = [run for run in results.runs if run.status in ("failed", "invalid", "abandoned")]
        explained = _unrecovered(results, status)
        for run in bad:
            lines += [_heading(results, run), *(_evidence(run) if run in explained else ())]
    cut_short = any(results.runs[-1].status == "abandoned" for results in survey.recorded.cells if results.runs)
    if survey.finished and (cut_short or any(status.state == "interrupted" for status in survey.cells)):
        lines.append("`rcclab resume` runs what is missing.")
    if (cost := used(survey)).node_hours:
        lines.append(f"Used{'' if survey.finished else ' so far'}: {cost}")
    return lines


def failures(survey: Survey) -> list[str]:
    """What someone who waited for the sweep must see: each failure that stands, with the workload's own error.

    It follows the report, which has explained the hangs.
    """
    lines: list[str] = []
    shown: set[tuple[str, ...]] = set()
    for results, status in zip(survey.recorded.cells, survey.cells, strict=True):
        for run in _unrecovered(results, status):
            if not run.hang and run.evidence and run.evidence not in shown:
                shown.add(run.evidence)
                lines += [_heading(results, run), *_evidence(run)]
    return lines


def _unrecovered(results: CellResults, status: CellStatus) -> list[Run]:
    """Return the last run of each arm whose last run went wrong. In a race, such an arm has only dropped out."""
    last = {run.arm: run for run in results.runs if run.purpose != "profiled"}
    wrong = [run for run in last.values() if run.status in ("failed", "invalid")]
    if any(run.purpose == "race" for run in results.runs):
        return wrong[-1:] if status.state == "failed" else []
    return wrong


def _heading(results: CellResults, run: Run) -> str:
    return f"{results.cell.name}: run {run.number} ({run.arm}) {run.status}, {run.cause}: {run.detail}"


def _evidence(run: Run) -> list[str]:
    hang = [run.hang.summary, *group_lines(run.hang)] if run.hang else []
    return [f"  {line}" for line in (*hang, *run.evidence[:_EVIDENCE_LINES], *filter(None, [run.advice]))]


def _round(now: Activity) -> str:
    if now.purpose == "timed":
        return f"pair {now.pair}"
    return f"round {now.round} of the race" if now.purpose == "race" else f"{now.purpose} run"


def _table(survey: Survey) -> list[str]:
    return grid(columns_of(HEADINGS, status_rows(survey)), rule=False)


def _job(cell: CellStatus) -> str:
    job = cell.job or ""
    return job if backend_of(job).detached else job.partition("-")[0]
