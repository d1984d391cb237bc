"""The parts of a report that follow its delta table."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rcclab_analysis import wording
from rcclab_analysis.grid import Column, Table, columns_of
from rcclab_analysis.report.build import Report
from rcclab_analysis.report.proof import ArmCheck
from rcclab_analysis.report.race import Race, Ranked
from rcclab_analysis.report.rows import Row
from rcclab_analysis.report.variables import ValueEffect
from rcclab_analysis.verdict.libraries import names_a_library

_DIGEST = re.compile(r"(?<![\w/.-])([0-9a-f]{16})[0-9a-f]{48}(?![\w/.-])")
"""A SHA-256 outside a path. Reports show only its first 16 digits."""

_MOST_LINES = 12
_CLAIMS = {
    "library": "the mapped library",
    "distinct": "a different library in each arm",
    "banner": "the banner's commit",
    "peers": "one world of all ranks",
    "transport": "the transport",
    "image": "the image",
    "source": "the source's commit",
    "python": "the venv",
}


@dataclass(frozen=True)
class Section(Table):
    rest: Table | None = None
    """The lines past the first few. The page and Markdown fold them away, and a terminal only counts them."""
    items: list[str] = field(default_factory=list)
    remark: str = ""


def race_sections(race: Race, several_cells: bool) -> Iterator[Section]:
    where = f" in {race.best.cell}" if several_cells else ""
    if len(race.placed) > 1:
        yield folded_section(
            f"Ranking{where} (unconfirmed)",
            _ranking_columns(race.placed),
            "arm",
            "Arms are ranked by the rounds that they lasted, and then by time. A race flatters its leaders, so only "
            "the fresh pairs above show a gain.",
        )
    if race.effects:
        yield folded_section(
            f"How much each variable seems to matter{where} (unconfirmed)",
            _effect_columns(race.effects),
            "value",
            "Each comparison is of the first runs of two arms that differ in this variable alone, so a small one may "
            "be noise. The range holds that noise, and the influence of other variables.",
        )
    if dropped := [ranked for ranked in race.ranking if ranked.state == "dropped"]:
        yield Section(f"Dropped out{where}", [], items=list(_dropouts(dropped)))


def folded_section(title: str, columns: Sequence[Column], noun: str, remark: str) -> Section:
    def part(lines: slice) -> list[Column]:
        return [Column(column.heading, column.cells[lines], column.numeric) for column in columns]

    more = len(columns[0].cells) - _MOST_LINES
    rest = Table(wording.counted(more, f"more {noun}"), part(slice(_MOST_LINES, None))) if more > 3 else None
    return Section(title, part(slice(_MOST_LINES if rest else None)), rest, remark=remark)


def _ranking_columns(placed: Sequence[Ranked]) -> list[Column]:
    return [
        Column("Place", [str(one.place) for one in placed], True),
        Column("Arm", [one.arm for one in placed]),
        Column("Runs", [str(one.runs) for one in placed], True),
        Column("Time", [wording.seconds(one.seconds, placed[0].seconds) for one in placed], True),
        Column("Behind", ["", *(wording.percent(one.behind_percent) for one in placed[1:])], True),
    ]


def _effect_columns(effects: Sequence[ValueEffect]) -> list[Column]:
    ranges = [wording.interval(one.least_percent, one.most_percent) if one.comparisons > 1 else "" for one in effects]
    return [
        Column("Variable", [one.variable.removeprefix("env.") for one in effects]),
        Column("From", [_value(one.reference) for one in effects]),
        Column("To", [_value(one.value) for one in effects]),
        Column("Median", [wording.percent(one.delta_percent) for one in effects], True),
        Column("Range", ranges, True),
        Column("Comparisons", [str(one.comparisons) for one in effects], True),
    ]


def _dropouts(dropped: Sequence[Ranked]) -> Iterator[str]:
    """Many arms of a grid fail for one reason, so arms with the same cause share a line."""
    groups = defaultdict(list)
    for one in dropped:
        groups[one.cause if one.cause not in (None, "unknown") else one.detail].append(one)
    for first, *others in groups.values():
        cause = f" ({first.cause})" if first.cause not in (None, "unknown") else ""
        also = f" Likewise {_names([one.arm for one in others])}." if others else ""
        yield f"{first.arm}{cause}: {(first.detail or 'it failed').rstrip('.')}.{also}"


def reason_section(report: Report) -> Section | None:
    """List what the traces say, unless the report's opening has said it all."""
    if len(report.explanations) <= 1 and not any(one.notes for one in report.explanations):
        return None
    items = [
        " ".join([f"{row_name(report, row)}: {row.traced.summary}", *row.traced.notes])
        for row in report.rows
        if row.traced
    ]
    return Section(
        "Why", [], items=items, remark="`rcclab explain` on the results shows each step's split and collectives."
    )


def row_name(report: Report, row: Row) -> str:
    plan = report.recorded.plan
    return (
        row.cell if len(plan.arms) == 2 else row.candidate if len(plan.cells) == 1 else f"{row.cell} ({row.candidate})"
    )


def size_table(report: Report, row: Row) -> Table:
    sizes = row.sizes
    return Table(
        f"{row_name(report, row)}: time and bus bandwidth by message size",
        [
            Column("Size", [wording.size(size.size) for size in sizes], True),
            Column(row.baseline, [f"{size.baseline_seconds * 1e6:.2f} us" for size in sizes], True),
            Column(row.candidate, [f"{size.candidate_seconds * 1e6:.2f} us" for size in sizes], True),
            Column(f"{row.baseline} GB/s", [f"{size.baseline_bus_bandwidth:.2f}" for size in sizes], True),
            Column(f"{row.candidate} GB/s", [f"{size.candidate_bus_bandwidth:.2f}" for size in sizes], True),
            Column("Delta of time", [size.delta_text for size in sizes], True),
            Column("Interval", [size.interval_text for size in sizes], True),
        ],
    )


def differences_table(report: Report) -> Table | None:
    """Give each value a line, with the arms that have it. It grows with the values, however many arms there are."""
    lines = []
    for difference in report.differences:
        arms = defaultdict(list)
        for arm, value in difference.shortened().items():
            arms[value].append(arm)
        for place, (value, names) in enumerate(arms.items()):
            fits = len(names) == 1 or len(", ".join(names)) <= 40
            whose = ", ".join(names) if fits else wording.counted(len(names), "arm")
            lines.append(("" if place else difference.key, whose, _value(value)))
    return Table("How the arms differ", columns_of(("Setting", "Arms", "Value"), lines)) if lines else None


def settings_table(report: Report) -> Table:
    """List what sets each arm apart, for a reader who looks one up."""
    arms = [arm.name for arm in report.recorded.plan.arms]
    settings = [
        ", ".join(f"{one.key}={_value(one.values[arm])}" for one in report.differences if one.values[arm] is not None)
        for arm in arms
    ]
    return Table("Each arm's settings", [Column("Arm", arms), Column("Settings", settings)])


def checks_table(report: Report) -> Table | None:
    lines = dict.fromkeys(
        (row.cell, one.arm, one.name, one.outcome, one.detail) for row in report.rows for one in row.checks
    )
    headings = ("Cell", "Arm", "Claim", "Outcome", "Detail")
    return Table("Each check of each arm", columns_of(headings, lines)) if lines else None


def _names(names: Sequence[str]) -> str:
    """List all the names if they fit in two lines, and else a few."""
    return wording.some(names, len(names) if len(", ".join(names)) <= 200 else 3)


def _value(value: str | None) -> str:
    return "(not set)" if value is None else _DIGEST.sub(r"\1", value) or '""'


def proof_groups(report: Report) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Say what was proved for each row. Rows with the same sentences are grouped."""
    groups = defaultdict(list)
    several = len({row.candidate for row in report.rows}) > 1
    named = names_a_library(report.recorded.plan)
    for row in report.rows:
        # A library that no arm names, and that no trainer was seen to map, is no part of the question.
        matters = named or any(one.name == "library" and one.outcome != "unchecked" for one in row.checks)
        checks = [one for one in row.checks if matters or one.name != "library"]
        if checks:
            groups[_claims(row, checks, several)].append(row_name(report, row))
    for claims, names in groups.items():
        yield "Every row" if len(names) == len(report.rows) > 1 else _names(names), claims


def _claims(row: Row, checks: Sequence[ArmCheck], several_candidates: bool) -> tuple[str, ...]:
    def whose(arms: Sequence[str]) -> str:
        if len(arms) > 1:
            return ""
        return " (the candidate)" if several_candidates and arms[0] == row.candidate else f" ({arms[0]})"

    proved: defaultdict[str, list[str]] = defaultdict(list)
    doubts: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for check in checks:
        arms = proved[check.name] if check.outcome == "proved" else doubts[check.outcome, check.name, check.detail]
        arms.append(check.arm)
    doubted = {name for _, name, _ in doubts}
    claims = [_proved_claim(name) + whose(arms) for name, arms in proved.items() if name not in doubted]
    sentences = [f"Proved {', '.join(claims)}." if claims else "Nothing was proved."]
    for (outcome, name, detail), arms in doubts.items():
        lead = "Failed the check of" if outcome == "failed" else "Could not check"
        sentences.append(f"{lead} {_CLAIMS.get(name, name)}{whose(arms)}: {detail.rstrip('.')}.")
    return tuple(sentences)


def _proved_claim(name: str) -> str:
    """A variable of the trainer's own may arrive and never be read."""
    kind, _, variable = name.partition(" ")
    return f"that {variable} reached the trainer" if kind == "setting" else _CLAIMS.get(name, name)
