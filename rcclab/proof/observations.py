"""The input of a proof, which is what was observed of one run, and its output, which is a list of findings."""

from typing import Literal

from msgspec import Struct

from rcclab.launch import CellLaunch, Launch, Program
from rcclab.protocol import Probe
from rcclab_analysis.logs.facts import LibraryFacts
from rcclab_analysis.results.plan import Cell, Plan
from rcclab_analysis.results.records import Build, Check


class RankObservation(Struct, frozen=True, kw_only=True):
    """What was seen of one rank."""

    rank: int
    name: str
    """Such as `rank 1 (n2)`."""
    facts: LibraryFacts
    probe: Probe = Probe()
    image_id: str | None = None


class RunObservations(Struct, frozen=True, kw_only=True):
    """One run: what its arm claims, and what was observed of its ranks."""

    plan: Plan
    launch: Launch
    cell: Cell
    arm: int
    builds: tuple[Build | None, ...]
    """One for each arm."""
    ranks: tuple[RankObservation, ...] = ()
    others: dict[int, tuple[RankObservation, ...]] = {}
    """What the other arms' latest good runs on these nodes showed."""

    @property
    def spec(self) -> CellLaunch:
        return self.launch.cells[self.cell.index]

    @property
    def program(self) -> Program:
        return self.spec.programs[self.arm]

    @property
    def build(self) -> Build | None:
        return self.builds[self.arm]


class Finding(Struct, frozen=True):
    name: str
    outcome: Literal["proved", "failed", "unchecked"]
    detail: str
    cause: str = "unknown"
    rank: int | None = None
    advice: str | None = None

    @property
    def check(self) -> Check:
        return Check(name=self.name, outcome=self.outcome, detail=self.detail)
