"""What a report says of one cell under `goal: best`. verdict/race.py decides, and this only gathers it."""

import math
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from rcclab_analysis.report.progress import cell_notes, progress_notes
from rcclab_analysis.report.rows import Row
from rcclab_analysis.report.variables import ValueEffect, value_effects
from rcclab_analysis.results.plan import Plan
from rcclab_analysis.results.reading import CellResults
from rcclab_analysis.stats.estimate import Estimate
from rcclab_analysis.stats.rule import Verdict
from rcclab_analysis.verdict.notes import Note
from rcclab_analysis.verdict.race import Entrant, Standing, standing


class Best(Estimate, frozen=True, kw_only=True):
    """A cell's winner, with the delta from its fresh pairs. With no winner, only `cell` and `verdict` are set."""

    cell: str
    arm: str | None = None
    settings: dict[str, str] | None = None
    verdict: Verdict
    """The leader's verdict against the baseline. It is `faster` only where there is a winner."""


class Ranked(Struct, frozen=True, kw_only=True):
    """One arm's place in a race. Its times are unconfirmed."""

    cell: str
    place: int | None
    """The first is 1. An arm that dropped out or has no comparable time has none."""
    arm: str
    state: Literal["winner", "leader", "racing", "outrun", "dropped"]
    runs: int
    seconds: float | None
    behind_percent: float | None
    """Its time against that of the arm in first place."""
    cause: str | None
    detail: str | None
    """Why it dropped out."""


class Race(Struct, frozen=True, kw_only=True):
    best: Best
    leader: str | None
    round: int
    ranking: tuple[Ranked, ...]
    effects: tuple[ValueEffect, ...]
    notes: tuple[Note, ...]
    """The cell's notes, while it has no row to hold them."""

    @property
    def placed(self) -> list[Ranked]:
        return [ranked for ranked in self.ranking if ranked.place]


def cell_race(plan: Plan, results: CellResults, rows: Sequence[Row]) -> Race:
    """Replay the race under the plan that it ran by. `rows` may have been analysed another way."""
    found = standing(plan, results.cell, results.runs)
    best = _best(results, found, {row.candidate: row for row in rows})
    # Later rounds hold only the arms that looked fast, so the first is the one fair sample of every arm.
    sound = [entrant for entrant in found.entrants if entrant.state != "dropped"]
    first = {entrant.arm: math.log(entrant.first_seconds) for entrant in sound if entrant.first_seconds}
    return Race(
        best=best,
        leader=found.leader,
        round=found.round,
        ranking=tuple(_ranking(best, found.entrants)),
        effects=tuple(value_effects(results.cell.name, plan.arms, first)),
        notes=() if rows else (*progress_notes(results, 0), *cell_notes(results)),
    )


def with_dropout_notes(rows: Sequence[Row], race: Race) -> list[Row]:
    """A finalist can be `faster` and still drop out, as when it crashes after its last step. Its row must say so."""
    dropped = {ranked.arm for ranked in race.ranking if ranked.state == "dropped"}
    note = Note("dropped-out", "info", "This arm dropped out of the race, so it cannot win.")
    return [
        replace(row, notes=(note, *row.notes)) if row.candidate in dropped and row.verdict != "invalid" else row
        for row in rows
    ]


def _best(results: CellResults, found: Standing, rows: dict[str, Row]) -> Best:
    name = results.cell.name
    if (row := rows.get(found.winner or "")) and row.verdict == "faster":
        return Best(
            cell=name, arm=row.candidate, settings=row.judged.candidate.settings, **row.numbers, verdict="faster"
        )
    if row := rows.get(found.leader or ""):
        return Best(cell=name, verdict="undecided" if row.verdict == "faster" else row.verdict)
    ended = results.record is not None and results.record.state in ("done", "failed")
    return Best(cell=name, verdict="invalid" if ended else "undecided")


def _ranking(best: Best, entrants: Sequence[Entrant]) -> list[Ranked]:
    placed = {entrant.arm: entrant.seconds for entrant in entrants if entrant.seconds and not entrant.dropout}
    places = {arm: place for place, arm in enumerate(placed, 1)}
    first = next(iter(placed.values()), 0)
    return [
        Ranked(
            cell=best.cell,
            place=places.get(entrant.arm),
            arm=entrant.arm,
            state="winner" if entrant.arm == best.arm else entrant.state,
            runs=entrant.runs,
            seconds=placed.get(entrant.arm),
            behind_percent=100 * (placed[entrant.arm] / first - 1) if entrant.arm in placed else None,
            cause=entrant.dropout.cause if entrant.dropout else None,
            detail=entrant.dropout.detail if entrant.dropout else None,
        )
        for entrant in entrants
    ]
