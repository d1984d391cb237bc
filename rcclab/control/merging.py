"""Add a sweep file's new arms and cells to a stored sweep. This is pure.

Arms and cells are matched by name, and new ones go at the end, since stored files are named by place.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, replace

from rcclab.launch import ArmLaunch
from rcclab.sweep import Sweep
from rcclab_analysis.errors import InputError
from rcclab_analysis.results.plan import Arm, Cell
from rcclab_analysis.wording import some

_SAME_IN_PLAN = ("goal", "length", "margin_percent")
_SAME_IN_LAUNCH = ("runtime", "container", "library_name")
_SAME_IN_SITE = ("gpus", "gpu_vendor", "rdma")
_SAME_IN_CELL = ("nodes", "measure", "steps", "warmup", "sizes")
_SAME_IN_CELL_LAUNCH = ("step_pattern", "success_markers", "mpi")
_SAME_IN_PROGRAM = ("argv", "workdir", "env", "append", "prepend", "aliases", "expanded")
_PINNED = {"library": "library_name", "commit": "repo", "primus": "primus_repo", "rdma_core": "rdma_core_repo"}
"""The fields of a recipe that a submit pins, each with the field that says whose it is."""
_IN_PROGRAMS = ("env.", "workload.")
"""The settings of an arm that its programs show too. Which of them a plan lists depends on the other arms."""


class Merged(NamedTuple):
    sweep: Sweep
    new_arms: tuple[int, ...] = ()
    new_cells: tuple[int, ...] = ()


def merged(stored: Sweep, sweep: Sweep, unused_arms: Collection[str] = ()) -> Merged:
    """Raise InputError if the file would change what has been measured. Every other change is kept.

    `unused_arms` have neither a build nor a run, so the file may define them anew.
    """
    plan, launch = stored.plan, stored.launch
    our_arms, our_cells, their_arms, their_cells = stored.arms, stored.cells, sweep.arms, sweep.cells
    lacking_arms = [name for name in our_arms if name not in their_arms]
    lacking_cells = [name for name in our_cells if name not in their_cells]
    fresh = {name for name in their_arms if name not in our_arms or (name in unused_arms and not lacking_cells)}
    if sweep.plan.arms[0].name != plan.arms[0].name:
        raise _changed("the baseline", plan.arms[0].name, sweep.plan.arms[0].name)
    if fresh and lacking_cells:
        raise InputError(
            f"a new arm runs in every cell, and the file lacks {some(lacking_cells)}. Put them back in it."
        )
    if their_cells.keys() - our_cells.keys() and lacking_arms:
        raise InputError(f"a new cell runs every arm, and the file lacks {some(lacking_arms)}. Put them back in it.")
    _require_same("the sweep", plan, sweep.plan, _SAME_IN_PLAN)
    _require_same("the sweep", launch, sweep.launch, _SAME_IN_LAUNCH)
    _require_same("the cluster", launch.site, sweep.launch.site, _SAME_IN_SITE)

    arms, cells = _arms(stored, sweep, fresh), dict(our_cells)
    for name, (cell, spec) in their_cells.items():
        programs = dict(zip(their_arms, spec.programs, strict=True))
        if name in our_cells:
            old_cell, old_spec = our_cells[name]
            cell = _kept_cell(old_cell, cell)
            _require_same(f"cell {name}", old_spec, spec, _SAME_IN_CELL_LAUNCH)
            earlier = dict(zip(our_arms, old_spec.programs, strict=True))
            for arm in (arm for arm in programs if arm not in fresh):
                _require_same(f"arm {arm} in cell {name}", earlier[arm], programs[arm], _SAME_IN_PROGRAM)
            programs = earlier | programs
        cells[name] = (cell, replace(spec, programs=tuple(programs[arm] for arm in arms)))
    whole = Sweep(
        plan=replace(
            sweep.plan,
            name=plan.name,
            created=plan.created,
            rcclab_version=plan.rcclab_version,
            gate_rows=plan.gate_rows,
        ),
        launch=replace(
            sweep.launch,
            site=replace(sweep.launch.site, cache=launch.site.cache),
            secrets=_union(launch.secrets, sweep.launch.secrets),
            source_files=launch.source_files,
            login_files=_union(launch.login_files, sweep.launch.login_files),
        ),
    )
    return Merged(
        whole.made_of(list(arms.values()), list(cells.values())),
        new_arms=tuple(index for index, name in enumerate(arms) if name in fresh),
        new_cells=tuple(range(len(plan.cells), len(cells))),
    )


def _arms(stored: Sweep, sweep: Sweep, fresh: Collection[str]) -> dict[str, tuple[Arm, ArmLaunch]]:
    arms, shares_a_cell = stored.arms, not stored.cells.keys().isdisjoint(sweep.cells)
    kept = [(typed, arms[typed.name][1]) for typed in sweep.launch.arms if typed.name not in fresh]
    for name, (arm, spec) in sweep.arms.items():
        if name in fresh:
            arms[name] = (arm, _with_earlier_pins(spec, kept))
        else:
            arms[name] = (_kept_arm(arms[name][0], arm, shares_a_cell=shares_a_cell), arms[name][1])
    return arms


def _with_earlier_pins(new: ArmLaunch, kept: Collection[tuple[ArmLaunch, ArmLaunch]]) -> ArmLaunch:
    """A branch or a library file that an earlier arm names too means what it meant then, even if it has moved since."""
    source = next((pinned.source for typed, pinned in kept if typed.source == new.source), new.source)
    pins = {
        field: getattr(pinned.recipe, field)
        for typed, pinned in kept
        if typed.recipe and pinned.recipe and new.recipe
        for field, owner in _PINNED.items()
        if all(getattr(typed.recipe, key) == getattr(new.recipe, key) for key in (field, owner))
    }
    return replace(new, source=source, recipe=new.recipe and replace(new.recipe, **pins))


def _kept_cell(old: Cell, new: Cell) -> Cell:
    _require_same(f"cell {old.name}", old, new, _SAME_IN_CELL)
    limits = {field: getattr(old, field) for field in ("min_pairs", "max_pairs", "min_pairs_set", "extensions")}
    return replace(new, settings=new.settings | old.settings, **limits)


def _kept_arm(old: Arm, new: Arm, *, shares_a_cell: bool) -> Arm:
    for key in old.settings | new.settings:
        if old.settings.get(key) != new.settings.get(key) and not (shares_a_cell and key.startswith(_IN_PROGRAMS)):
            raise _changed(f"{key} of arm {old.name}", old.settings.get(key), new.settings.get(key))
    return replace(old, settings=new.settings | old.settings, expanded=_union(old.expanded, new.expanded))


def _require_same(where: str, old: Struct, new: Struct, fields: Iterable[str]) -> None:
    for field in fields:
        before, after = getattr(old, field), getattr(new, field)
        if before == after:
            continue
        if isinstance(before, Struct):
            before, after = asdict(before), asdict(after)
        if isinstance(before, dict):
            key = next(key for key in before | after if before.get(key) != after.get(key))
            raise _changed(f"{field}.{key} of {where}", before.get(key), after.get(key))
        raise _changed(f"{field} of {where}", before, after)


def _changed(what: str, before: object, after: object) -> InputError:
    before, after = ("unset" if value is None else repr(value) for value in (before, after))
    return InputError(
        f"{what} was {before}, and the file makes it {after}, so earlier runs could not count. Change it back, give "
        "the changed arm or cell a new name, or submit the file to a new --out."
    )


def _union(old: tuple[str, ...], new: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*old, *new]))
