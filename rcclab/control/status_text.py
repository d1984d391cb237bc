"""The table of `rcclab status`."""

from collections import Counter

from msgspec.structs import replace

from rcclab.control.status import CellStatus, Survey
from rcclab_analysis.grid import columns_of, grid
from rcclab_analysis.wording import duration

HEADINGS = ("cell", "nodes", "job", "state", "pairs", "now")


def status_rows(survey: Survey) -> list[tuple[str, ...]]:
    return [
        (cell.cell, str(cell.nodes), _job(cell), cell.state, f"{cell.pairs}/{cell.max_pairs}", describe(cell))
        for cell in survey.cells
    ]


def status_text(survey: Survey) -> str:
    return "\n".join([*_table(status_rows(survey)), *footnotes(survey)])


def live_text(survey: Survey, height: int) -> str:
    """The same, unless the table is taller than the terminal: then the running cells come first, below a count."""
    if len(survey.cells) + 2 <= height:
        return status_text(survey)
    counts = Counter(cell.state for cell in survey.cells)
    order = {"running": 0, "failed": 1, "interrupted": 1, "done": 3}
    cells = tuple(sorted(survey.cells, key=lambda cell: order.get(cell.state, 2)))
    summary = ", ".join(f"{count} {state}" for state, count in counts.items())
    return "\n".join([summary, *_table(status_rows(replace(survey, cells=cells)))])


def describe(cell: CellStatus) -> str:
    """What a cell is doing, or why it ended."""
    if cell.cause:
        return cell.detail if cell.cause == "unknown" else f"{cell.cause}: {cell.detail}"
    parts = [cell.detail]
    if now := cell.activity:
        step = f" {now.step}/{now.steps}" if now.steps else f" {now.step}"
        parts += [f"{f'pair {now.pair}' if now.pair else 'smoke run'}, {now.arm}: {now.phase}{step * bool(now.step)}"]
    if cell.seconds_left is not None:
        parts.append(f"{duration(cell.seconds_left)} left")
    return ", ".join(filter(None, parts))


def footnotes(survey: Survey) -> list[str]:
    lines = list(survey.recorded.warnings)
    for results, status in zip(survey.recorded.cells, survey.cells, strict=True):
        said = [*(results.record.notes if results.record else ()), *results.warnings]
        bad = [run for run in results.runs if run.status in ("failed", "invalid", "abandoned")]
        said += [f"run {run.number} ({run.arm}) {run.status}, {run.cause}: {run.detail}" for run in bad]
        if status.state == "failed" and bad and bad[-1] is results.runs[-1]:
            said += [f"  {line}" for line in (*bad[-1].evidence[:3], *filter(None, [bad[-1].advice]))]
        lines += [line if line.startswith("  ") else f"{status.cell}: {line}" for line in said]
    cut_short = any(results.runs[-1].status == "abandoned" for results in survey.recorded.cells if results.runs)
    if survey.finished and (cut_short or any(status.state == "interrupted" for status in survey.cells)):
        lines.append("`rcclab resume` runs what is missing.")
    return ["", *lines] if lines else []


def _table(body: list[tuple[str, ...]]) -> list[str]:
    return grid(columns_of(HEADINGS, body), rule=False)


def _job(cell: CellStatus) -> str:
    return "local" if (cell.job or "").startswith("local") else cell.job or ""
