"""The input of a proof, which is what was observed of one run, and its output, which is a list of findings."""

from typing import Literal

from msgspec import Struct

from rcclab.launch import CellLaunch, Launch, Program
from rcclab.proof.trainers import Trainer
from rcclab_analysis.logs.facts import LibraryFacts
from rcclab_analysis.results.plan import Cell, Plan
from rcclab_analysis.results.records import Build, Check, Library

Outcome = Literal["proved", "failed", "unchecked"]


class RankObservation(Struct, frozen=True, kw_only=True):
    """What was seen of one rank."""

    rank: int
    name: str
    """Such as `rank 1 (n2)`."""
    facts: LibraryFacts
    trainer: Trainer = Trainer()
    image_id: str | None = None

    @property
    def logged_library(self) -> Library | None:
        """The file that the library's banner gives as its own. Its hash is None if it could not be read."""
        if (path := self.facts.library_path) is None:
            return None
        known = (self.trainer.logged.get(path), *(one for one in self.trainer.libraries if one.path == path))
        return next((one for one in known if one and one.sha256), Library(path=path))

    @property
    def libraries(self) -> tuple[Library, ...]:
        """Those that the trainer had mapped. A mapped file need not be used, so the banner's word picks among them."""
        mapped, logged = self.trainer.libraries, self.logged_library
        return tuple(one for one in mapped if logged and logged.sha256 and one.sha256 == logged.sha256) or mapped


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


class ProofResult(Struct, frozen=True):
    name: str
    outcome: Outcome
    detail: str
    cause: str = "unknown"
    rank: int | None = None
    advice: str | None = None

    @property
    def check(self) -> Check:
        return Check(name=self.name, outcome=self.outcome, detail=self.detail)
