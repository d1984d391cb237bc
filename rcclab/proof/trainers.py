"""Pick each rank's trainers from the reports of its processes, and say what holds for them. This is pure.

A process is a trainer if it stepped an optimizer or printed step lines of its own, and so are its peers.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce

from msgspec.structs import replace

from rcclab.probe.report import ProcessReport, RankReport
from rcclab_analysis.results.files import DamagedRecordError, read_record
from rcclab_analysis.results.layout import RunFolder
from rcclab_analysis.results.records import Library


class Trainer(RankReport, frozen=True, kw_only=True):
    """A rank's report with only the processes that made its steps, and their library and variables."""

    libraries: tuple[Library, ...] = ()
    libraries_known: bool = False
    """Whether it is known which libraries the trainer had mapped, which may be none."""
    trainer_without_library: bool = False
    env: dict[str, tuple[str | None, ...]] = {}
    """Each watched variable's distinct values among the trainer's processes. None is unset."""
    started_with: dict[str, str | None] = {}
    """The first value of each variable that the trainer has changed itself."""

    @property
    def only_at_start(self) -> bool:
        """Whether `env` is what the trainer started with, since it had no probe."""
        return not all(process.name for process in self.processes)


def read_rank_reports(folder: RunFolder, nodes: int) -> list[RankReport]:
    def read(rank: int) -> RankReport | None:
        with suppress(DamagedRecordError):
            return read_record(folder.probe(rank), RankReport)
        return None

    return [read(rank) or RankReport() for rank in range(nodes)]


def find_trainers(ranks: Sequence[RankReport], steps: int) -> list[Trainer]:
    """Return each rank's trainer. `steps` is how many the run was seen to make."""
    stepping = [_stepping(rank.processes, steps) for rank in ranks]
    everywhere = [process for own in stepping for process in own]
    programs = {process.program for process in everywhere}
    sizes = {process.world.size if process.world else None for process in everywhere}
    return [
        _trainer(rank, (*own, *_peers(rank.processes, own, programs, sizes)))
        for rank, own in zip(ranks, stepping, strict=True)
    ]


def _stepping(processes: Sequence[ProcessReport], steps: int) -> list[ProcessReport]:
    """An optimizer's word comes first, since a driver process may print for its workers."""
    probed = [one for one in processes if one.name]
    for role in ("optimizer", "printer"):
        found = [one for one in probed if one.role == role]
        # One that made only a few steps was a trial, and something else made the rest.
        made = {one.program: sum(other.steps for other in found if other.program == one.program) for one in found}
        found = [one for one in found if 2 * made[one.program] >= steps]
        if found := [one for one in found if one.steps] or found:
            return _beside_the_main_one(found)
    # A process that was found from outside may have a probe that missed its lines, and knows more.
    by_pid = {(one.pid, one.program): one for one in probed}
    return [by_pid.get((one.pid, one.program), one) for one in processes if not one.name and one.role]


def _peers(
    processes: Sequence[ProcessReport], own: Sequence[ProcessReport], programs: set[str], sizes: set[int | None]
) -> list[ProcessReport]:
    """Return the silent processes that are in the trainers' world, or that run their program if they have no world."""
    if own and not own[0].name:
        return []
    silent = [one for one in processes if not one.role and one not in own]
    members = [one for one in silent if one.world and one.world.size > 1 and one.world.size in sizes]
    found = [one for one in members if one.program in programs] or members
    if None in sizes:
        launchers = {(one.parent, one.program) for one in processes}
        found = [one for one in silent if one.program in programs and (one.pid, one.program) not in launchers]
    return [one for one in found if _overlap(one, own[0])] if own else _beside_the_main_one(found)


def _beside_the_main_one(processes: Sequence[ProcessReport]) -> list[ProcessReport]:
    """Leave out those that ran before or after the one that made most steps. Of equals, the last one counts."""
    main = max(processes, key=lambda one: (one.steps, one.born), default=None)
    return [one for one in processes if main and _overlap(one, main)]


def _overlap(one: ProcessReport, other: ProcessReport) -> bool:
    return all(first.ended is None or second.born < first.ended for first, second in ((one, other), (other, one)))


def _trainer(rank: RankReport, processes: tuple[ProcessReport, ...]) -> Trainer:
    programs = dict.fromkeys(one.program for one in processes)
    described = [_together([one for one in processes if one.program == program]) for program in programs]
    loaded = {one.loaded_as: one.library for process in processes for one in process.libraries or () if one.loaded_as}
    return replace(
        reduce(_in_common, described) if described else Trainer(doubt=rank.doubt),
        processes=processes,
        logged=loaded | rank.logged,
        variables=rank.variables,
        setting_names=rank.setting_names,
    )


def _in_common(one: Trainer, other: Trainer) -> Trainer:
    """Either program may be the trainer, so only what holds for both is known."""
    return replace(
        one if _mapping(one) == _mapping(other) else Trainer(),
        env={name: seen for name, seen in one.env.items() if other.env.get(name) == seen},
        started_with=one.started_with if one.started_with == other.started_with else {},
        doubt="several programs made steps, and they differ",
    )


def _together(workers: Sequence[ProcessReport]) -> Trainer:
    """Describe the workers of one program. A fault of any of them is the trainer's."""
    envs = [one.env or {} for one in workers]
    known = all(one.libraries is not None for one in workers)
    first = workers[0].started_with
    shared = {
        name: value for name, value in first.items() if all(one.started_with.get(name) == value for one in workers)
    }
    return Trainer(
        libraries=tuple(dict.fromkeys(mapped.library for one in workers for mapped in one.libraries or () if known)),
        libraries_known=known,
        trainer_without_library=known and not all(one.libraries for one in workers),
        env={
            name: tuple(dict.fromkeys(env[name] for env in envs))
            for name in envs[0]
            if all(name in env for env in envs)
        },
        started_with={
            name: value for name, value in shared.items() if any(env.get(name, value) != value for env in envs)
        },
        doubt="the trainer has removed it, or could not be read" if known else "its trainer was not seen to map one",
    )


def _mapping(trainer: Trainer) -> tuple[object, ...]:
    return trainer.libraries_known, trainer.trainer_without_library, set(trainer.libraries)
