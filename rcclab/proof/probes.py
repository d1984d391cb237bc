"""What an agent saw of its trainer, and how the probes of a run's ranks complete each other."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from rcclab_analysis.results.files import DamagedRecordError, read_record
from rcclab_analysis.results.layout import RunFolder
from rcclab_analysis.results.records import Library


class Role(Struct, frozen=True):
    """Processes with one command line at one depth of the process tree, such as torchrun's workers."""

    program: str
    """A digest of the command line without its numbers. The line itself may hold a secret."""
    depth: int


class Probe(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`probe-N.json`: the library and the variables of the processes that made a rank's steps."""

    libraries: tuple[Library, ...] = ()
    training: bool = False
    """Whether it is known which libraries the trainer had mapped, which may be none."""
    trainer_without_library: bool = False
    env: dict[str, tuple[str | None, ...]] = {}
    """Each watched variable's distinct values among the trainer's processes. None is unset."""
    started_with: dict[str, str | None] = {}
    """The first value of each variable that the trainer has changed itself."""
    only_at_start: bool = False
    """Whether `env` is what the trainer started with, since its memory could not be read."""
    name: str = ""
    roles: tuple[Role, ...] = ()
    doubt: str = "its agent saw no step while the workload ran"
    """Why the library or a variable is not known, where it is not."""
    logged: dict[str, Library] = {}
    """The file behind each path that the library's banner gave for itself."""
    variables: dict[str, str] = {}
    """The run's own variables on this rank, which an expanded setting may name."""
    others: tuple["Probe", ...] = ()
    """On a rank that prints no steps: one probe for each role, to be matched with a printing rank's trainer."""


def agreed(candidates: Sequence[Probe]) -> Probe:
    """Return what holds for the trainer, whichever of the candidates it is."""
    first, *rest = candidates
    if not rest:
        return first
    names = " or ".join(dict.fromkeys(candidate.name for candidate in candidates))
    unread = next((candidate.doubt for candidate in candidates if not candidate.training), None)
    merged = replace(
        first,
        name=names,
        roles=tuple(role for candidate in candidates for role in candidate.roles),
        env={name: seen for name, seen in first.env.items() if all(other.env.get(name) == seen for other in rest)},
        started_with=first.started_with if all(other.started_with == first.started_with for other in rest) else {},
        only_at_start=any(candidate.only_at_start for candidate in candidates),
        doubt=unread or f"several processes may have made the steps ({names}), and they differ",
    )
    if all(_mapping(other) == _mapping(first) for other in rest):
        return merged
    return replace(merged, libraries=(), training=False, trainer_without_library=False)


def completed(probes: Sequence[Probe]) -> list[Probe]:
    """Find the trainer of each rank that printed no steps: it runs the command of one that did."""
    # If the printing rank's trainer may be elsewhere, so may the others'.
    roles = [role for probe in probes if probe.training or probe.env for role in probe.roles]
    doubt = next((probe.doubt for probe in probes if not probe.others and not probe.training), None)
    return [_matched(probe, roles, doubt) if probe.others else probe for probe in probes]


def read_probes(folder: RunFolder, nodes: int) -> list[Probe]:
    return completed([_read(folder, rank) for rank in range(nodes)])


def _read(folder: RunFolder, rank: int) -> Probe:
    with suppress(DamagedRecordError):
        if probe := read_record(folder.probe(rank), Probe):
            return probe
    return Probe(doubt="its agent left no record of the workload's processes")


def _mapping(probe: Probe) -> tuple[object, ...]:
    return probe.training, probe.trainer_without_library, set(probe.libraries)


def _matched(silent: Probe, roles: Sequence[Role], doubt: str | None) -> Probe:
    matches = {}
    for role in roles:
        # A launcher may add a level on the printing rank alone, and a trainer's forks have its command line too.
        if alike := [other for other in silent.others if other.roles[0].program == role.program]:
            nearest = min(alike, key=lambda other: abs(other.roles[0].depth - role.depth))
            matches[nearest.roles] = nearest
    if not matches:
        return replace(silent, doubt=doubt or "it printed no steps, and ran no command that printed them elsewhere")
    return replace(agreed(list(matches.values())), logged=silent.logged, variables=silent.variables)
