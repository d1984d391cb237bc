"""The delta table, and the legend that says how its numbers came about."""

from collections.abc import Callable, Iterator, Sequence

from rcclab_analysis import wording
from rcclab_analysis.grid import Column, Table
from rcclab_analysis.render.sections import row_name
from rcclab_analysis.report.build import Report
from rcclab_analysis.report.rows import Row
from rcclab_analysis.stats.rule import CONFIDENCE_PERCENT, HUGE_RATIO, UNCORRECTED_ROWS
from rcclab_analysis.verdict.metrics import METRICS

_MANY_ROWS = 10


def shown_rows(report: Report) -> list[Row]:
    """Among many arms a reader looks for the fastest, so each cell's rows go by their delta."""
    if not _has_many_arms(report):
        return list(report.rows)
    places = {cell.name: cell.index for cell in report.recorded.plan.cells}
    return sorted(report.rows, key=lambda row: (places[row.cell], row.delta_percent is None, row.delta_percent or 0))


def _has_many_arms(report: Report) -> bool:
    return not report.races and len(report.recorded.plan.arms) > _MANY_ROWS


def _names_its_cell_once(report: Report) -> bool:
    """Long names of arms need the room that one cell's name would take in every line."""
    return _has_many_arms(report) and len(report.recorded.plan.cells) == 1


def delta_table(report: Report) -> Table:
    rows, arms = shown_rows(report), report.recorded.plan.arms

    def column(heading: str, text: Callable[[Row], str], numeric: bool = True) -> Column:
        return Column(heading, [text(row) for row in rows], numeric)

    def optional(heading: str, text: Callable[[Row], str], numeric: bool = False) -> list[Column]:
        return [column(heading, text, numeric)] if any(map(text, rows)) else []

    two = len(arms) == 2
    of_the_cell = [
        column("Cell", lambda row: row.cell, False),
        *optional("Model", lambda row: row.model),
        *optional("Nodes", lambda row: str(row.nodes or ""), True),
        *optional("Note", _note),
    ]
    columns = [
        *([] if _names_its_cell_once(report) else of_the_cell),
        *optional("Arm", lambda row: "" if two else row.candidate),
        column(arms[0].name, lambda row: _time(row, row.baseline_seconds, row.baseline_failed)),
        column(
            arms[1].name if two else "Arm's time", lambda row: _time(row, row.candidate_seconds, row.candidate_failed)
        ),
        column("Delta", lambda row: row.delta_text),
        column("Seconds", lambda row: wording.seconds(row.delta_seconds, row.baseline_seconds, "+")),
        column("Interval", lambda row: row.interval_text),
        column("Pairs", lambda row: str(row.pairs)),
        *([column("Medians", _medians)] if any(map(_hides_medians, rows)) else []),
        *optional("Failed", _failed, True),
        *optional("Loss", lambda row: row.loss or ""),
        column("Verdict", lambda row: row.verdict, False),
        *optional("Gate", lambda row: row.gate or ""),
    ]
    return Table("Verdicts", columns)


def _note(row: Row) -> str:
    """Return the cell's note, or else those of its varied settings that its name does not show."""
    settings = [f"{key}={value}" for key, value in row.settings.items() if value != row.model]
    return row.note or ", ".join(setting for setting in settings if setting not in row.cell)


def _time(row: Row, seconds: float | None, failed: int) -> str:
    if not METRICS[row.measure].has_times and row.verdict != "invalid" and row.pairs:
        return "flaky" if failed and row.verdict != "same" else "passed"
    return wording.seconds(seconds, row.baseline_seconds) or ("failed" if failed else "")


def _medians(row: Row) -> str:
    medians = row.baseline_median_seconds, row.candidate_median_seconds
    old, new = (wording.seconds(one, row.baseline_seconds) for one in medians)
    return f"{old} / {new} ({wording.percent(row.median_delta_percent)})" if old and not row.sizes else ""


def _hides_medians(row: Row) -> bool:
    """Whether the row's own times and delta read differently from its medians."""
    old, new = (wording.seconds(one, row.baseline_seconds) for one in (row.baseline_seconds, row.candidate_seconds))
    return _medians(row) not in ("", f"{old} / {new} ({row.delta_text})")


def _failed(row: Row) -> str:
    return f"{row.baseline_failed} / {row.candidate_failed}" if row.baseline_failed or row.candidate_failed else ""


def legend(report: Report) -> str:
    plan, measured = report.recorded.plan, [row for row in report.rows if row.delta_percent is not None]
    if not measured:
        return ""
    parts, statistic = [], report.options.statistic
    if _names_its_cell_once(report):
        first = measured[0]
        about = filter(None, [first.model, first.nodes and wording.counted(first.nodes, "node"), _note(first)])
        parts.append(f"The cell is {', '.join([first.cell, *map(str, about)])}.")
    if warmups := sorted({row.warmup for row in measured if row.warmup is not None}):
        span = f"{warmups[0]} to " if len(warmups) > 1 else ""
        others = [row_name(report, row) for row in measured if row.statistic != statistic]
        but = f" (median in {wording.some(others)})" if others else ""
        steps = wording.counted(warmups[-1], "step")
        parts.append(f"Times are {statistic} step times{but} after a warm-up of {span}{steps}.")
    if any(row.sizes for row in measured):
        parts.append("An rccl-tests row gives the time of its largest message, unless a note names other sizes.")
    parts.append(f"Delta is against {plan.arms[0].name}.")
    if any(row.gate for row in measured):
        parts.append("The verdict holds the delta against 0, and the gate holds it against the threshold.")
    if with_intervals := [row for row in measured if row.low_percent is not None]:
        parts += _about_intervals(report, with_intervals)
    return " ".join(parts)


def _about_intervals(report: Report, rows: Sequence[Row]) -> Iterator[str]:
    plan = report.recorded.plan
    margin = f"±{plan.margin_percent:g} %"
    yield f"Intervals are {CONFIDENCE_PERCENT:g} %, allowing for a look after every pair; 'same' is within {margin}."
    if any(row.verdict == "undecided" and row.pairs < 3 for row in rows):
        yield f"A difference of under {100 * (HUGE_RATIO - 1):g} % needs 3 pairs."
    if len(report.rows) > UNCORRECTED_ROWS:
        yield f"Among {len(report.rows):,} rows, a difference needs more than an interval that just excludes 0."
    if _has_many_arms(report):
        yield "The largest gain among many arms is flattered by luck; `goal: best` confirms it on fresh pairs."
