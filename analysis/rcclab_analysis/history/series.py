"""Follow each row through the nights, and say what only several nights can show."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from rcclab_analysis import wording
from rcclab_analysis.history.changes import Stretch, stretches
from rcclab_analysis.history.records import Night, Point

_UNDECIDED_NIGHTS = 3
_REMINDER_NIGHTS = 7
_CREEP_SHARE = 0.25
"""Of the gate's threshold: a rise that is worth a mail."""


class Entry(NamedTuple):
    night: Night
    point: Point


class Change(NamedTuple):
    before: Entry
    after: Entry
    """The last night at the old level, and the first at the new."""
    before_percent: float
    after_percent: float


@dataclass
class Series:
    """The nights of one row against one baseline."""

    cell: str
    candidate: str
    number: int
    """From 1, within its row."""
    entries: list[Entry] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.cell} ({self.candidate}{f', series {self.number}' if self.number > 1 else ''})"

    @cached_property
    def measured(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.point.pair_ratios]

    @cached_property
    def stretches(self) -> list[Stretch]:
        """Of `measured`."""
        return stretches([point.log_ratios for _, point in self.measured])

    @property
    def changes(self) -> list[Change]:
        return [
            Change(self.measured[old.last], self.measured[new.first], old.percent, new.percent)
            for old, new in itertools.pairwise(self.stretches)
        ]


def split_series(nights: Iterable[Night]) -> list[Series]:
    """Start a new series where a row's set-up changes. A night with no valid pair may not know its own, and stays."""
    rows: dict[tuple[str, str], list[Series]] = {}
    setups: dict[tuple[str, str], str] = {}
    for night in nights:
        for point in night.points:
            key = point.cell, point.candidate.arm
            row = rows.setdefault(key, [])
            if not row or (point.pairs and setups.get(key, point.setup) != point.setup):
                row.append(Series(*key, number=len(row) + 1))
            if point.pairs:
                setups[key] = point.setup
            row[-1].entries.append(Entry(night, point))
    return [series for row in rows.values() for series in row]


def undecided_note(series: Series, every: Sequence[Series]) -> str | None:
    """Mention a row that stays undecided: on its third night, and on every seventh after that.

    Its earlier series count too, since a baseline that follows a branch starts a new one each night.
    """
    row = (one for one in every if (one.cell, one.candidate) == (series.cell, series.candidate))
    outcomes = [entry.point.outcome for one in row for entry in one.entries]
    streak = len(list(itertools.takewhile(lambda outcome: outcome == "undecided", reversed(outcomes))))
    if streak < _UNDECIDED_NIGHTS or (streak - _UNDECIDED_NIGHTS) % _REMINDER_NIGHTS:
        return None
    return (
        f"{series.name} has been undecided for {streak} nights: {series.entries[-1].point.reason}. "
        "Raise its pairs.max, its time or its threshold."
    )


def creep_note(series: Series) -> str | None:
    """Mention a level that has risen since the last such mention."""
    told = max((place for place, entry in enumerate(series.measured) if entry.point.drift_reported), default=0)
    since = [stretch for stretch in series.stretches if stretch.last >= told]
    if not since or not series.entries[-1].point.pair_ratios:
        return None
    lowest, now = min(stretch.percent for stretch in since), since[-1].percent
    if now - lowest < _CREEP_SHARE * series.entries[-1].point.threshold_percent:
        return None
    before, after = series.changes[-1][:2]
    good, bad = before.point.candidate.commit, after.point.candidate.commit
    commits = f", between commits {good[:12]} and {bad[:12]}" if good and bad and good != bad else ""
    return (
        f"{series.name} has crept from {wording.percent(lowest)} to {wording.percent(now)} against its baseline. "
        f"It last moved about {after.night.started:%Y-%m-%d}{commits}."
    )


def labels(every: Sequence[Series]) -> list[str]:
    return list(dict.fromkeys(night.label for series in every for night, _ in series.entries if night.label))
