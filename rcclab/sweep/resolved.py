"""A sweep, resolved. Its plan and its launch list the same arms and cells, and only this module rearranges them."""

from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from rcclab.launch import ArmLaunch, CellLaunch, Launch, read_launch
from rcclab_analysis.results.files import read_record, write_record
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import Arm, Cell, Plan
from rcclab_analysis.results.reading import read_plan

CommitKey = Literal["overlay.commit", "source.commit"]


class Sweep(Struct, frozen=True, kw_only=True):
    plan: Plan
    launch: Launch
    text: str = ""
    """The file as it was read, without the overrides, and with a variable's name for each password in an address."""
    warnings: tuple[str, ...] = ()

    @property
    def arms(self) -> dict[str, tuple[Arm, ArmLaunch]]:
        """Both halves of each arm, by its name."""
        return {arm.name: (arm, spec) for arm, spec in zip(self.plan.arms, self.launch.arms, strict=True)}

    @property
    def cells(self) -> dict[str, tuple[Cell, CellLaunch]]:
        return {cell.name: (cell, spec) for cell, spec in zip(self.plan.cells, self.launch.cells, strict=True)}

    def made_of(self, arms: Sequence[tuple[Arm, ArmLaunch]], cells: Sequence[tuple[Cell, CellLaunch]]) -> "Sweep":
        """Return the sweep with these arms and cells in place of its own. The cells are numbered in this order."""
        numbered = tuple(replace(cell, index=index) for index, (cell, _) in enumerate(cells))
        return replace(
            self,
            plan=replace(self.plan, arms=tuple(arm for arm, _ in arms), cells=numbered),
            launch=replace(self.launch, arms=tuple(spec for _, spec in arms), cells=tuple(spec for _, spec in cells)),
        )

    def select(self, *, arms: Iterable[int] | None = None, cells: Iterable[int] | None = None) -> "Sweep":
        """Return the sweep with only the arms and cells at these places, in this order. None keeps them all."""
        places = list(range(len(self.plan.arms)) if arms is None else arms)
        kept = []
        for index in range(len(self.plan.cells)) if cells is None else cells:
            spec = self.launch.cells[index]
            kept.append((self.plan.cells[index], replace(spec, programs=tuple(spec.programs[arm] for arm in places))))
        return self.made_of([(self.plan.arms[arm], self.launch.arms[arm]) for arm in places], kept)

    def with_plan(self, **changes: object) -> "Sweep":
        return replace(self, plan=replace(self.plan, **changes))

    def with_launch(self, **changes: object) -> "Sweep":
        return replace(self, launch=replace(self.launch, **changes))


def followed_commit(plan: Plan, arm: int) -> CommitKey | None:
    """Say which of an arm's commits `nightly` and `bisect` follow. Of two, it is the one in which the arms differ."""
    keys: list[CommitKey] = [key for key in get_args(CommitKey) if key in plan.arms[arm].settings]
    differing = [key for key in keys if len({other.settings.get(key) for other in plan.arms}) > 1]
    return next(iter(differing or keys), None)


def write_sweep(folder: Folder, sweep: Sweep) -> None:
    """Store the plan and the launch. Both go to one file first, so that `read_sweep` can finish a killed write."""
    if folder.plan.exists():
        write_record(folder.unfinished_write, (sweep.plan, sweep.launch))
    write_record(folder.launch, sweep.launch)
    write_record(folder.plan, sweep.plan)
    folder.unfinished_write.unlink(missing_ok=True)


def read_sweep(folder: Folder) -> Sweep:
    """Return the stored sweep. The caller holds the folder's lock, since this may write."""
    if unfinished := read_record(folder.unfinished_write, tuple[Plan, Launch]):
        write_sweep(folder, Sweep(plan=unfinished[0], launch=unfinished[1]))
    return stored_sweep(folder)


def stored_sweep(folder: Folder) -> Sweep:
    """Return the sweep as its two files have it, less what only the launch lists. This writes nothing."""
    return Sweep(plan=read_plan(folder), launch=read_launch(folder)).select()
