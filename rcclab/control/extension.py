"""Extend a finished sweep: more pairs for its undecided rows, and new arms and cells from a sweep file."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rcclab.control import submission
from rcclab.control.merging import Merged, merged
from rcclab.control.pinning import pinned
from rcclab.control.status import Survey
from rcclab.launch import Launch
from rcclab.overlay import bases
from rcclab.overlay.builds import follow_move
from rcclab.overlay.cache import Cache
from rcclab.sweep import Sweep
from rcclab.sweep.cells import chosen_cells
from rcclab.sweep.policy import MAX_PAIRS
from rcclab.sweep.resolved import read_sweep, stored_sweep, write_sweep
from rcclab_analysis.errors import InputError
from rcclab_analysis.results.files import write_whole
from rcclab_analysis.results.jobs import latest_jobs
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.plan import Cell, Plan
from rcclab_analysis.results.reading import CellResults, Recorded, read_plan
from rcclab_analysis.verdict import schedule
from rcclab_analysis.verdict.libraries import IMAGE_INPUT
from rcclab_analysis.wording import some


class Extended(NamedTuple):
    sweep: Sweep
    due: list[Cell]
    """The cells that need runs."""
    new_arms: tuple[int, ...]
    new_cells: tuple[int, ...]
    changed: bool
    """Whether the sweep differs from the stored one in any way."""
    warnings: list[str]


def extend(
    path: Path,
    file: str | os.PathLike[str] | None = None,
    *,
    pairs: int | None = None,
    only: Sequence[str] = (),
    overrides: Sequence[str] = (),
    allow: Sequence[str] = (),
    here: bool = False,
    dry_run: bool = False,
) -> Extended:
    """Raise the caps, take what is new in `file`, and submit the cells that then need runs."""
    if pairs is not None and not 1 <= pairs <= MAX_PAIRS:
        raise InputError(f"--pairs must be from 1 to {MAX_PAIRS}, not {pairs}.")
    if (overrides or allow) and file is None:
        raise InputError(f"--{'set' if overrides else 'allow'} changes a key of a sweep file. Name the file too.")
    folder = Folder(path.resolve())
    plan = read_plan(folder)
    typed = None if file is None else _load(file, plan, overrides, allow)
    if dry_run:
        return _planned(stored_sweep(folder), submission.answered_survey(folder), typed, pairs, only)
    with submission.submitting(folder):
        stored, state = read_sweep(folder), submission.survey_without_strays(folder)
        extended = _planned(stored, state, typed, pairs, only)
        if extended.due or extended.changed:
            _carry_out(folder, stored, extended, state, here=here)
            if typed:
                number = len(list(folder.path.glob("sweep*.yaml"))) + 1
                write_whole(folder.sweep.with_stem(f"sweep-{number}"), typed.text.encode())
    return extended


def _planned(stored: Sweep, state: Survey, typed: Sweep | None, pairs: int | None, only: Sequence[str]) -> Extended:
    recorded = state.recorded
    if not state.finished:
        raise InputError(
            f"{recorded.path} is still running. Extend it once `rcclab status` shows that it has finished."
        )
    whole, warnings = Merged(stored), []
    if typed:
        wanted = _without_left_out(typed, stored.plan, only)
        whole = merged(stored, wanted, _unused_arms(recorded, stored.launch))
        warnings = [*typed.warnings, *_not_taken(stored, typed, wanted)]
    plan, due = _with_more_pairs(whole.sweep.plan, recorded, pairs, only)
    changed = (replace(plan, rerun=stored.plan.rerun), whole.sweep.launch) != (stored.plan, stored.launch)
    return Extended(replace(whole.sweep, plan=plan), due, whole.new_arms, whole.new_cells, changed, warnings)


def _carry_out(folder: Folder, stored: Sweep, extended: Extended, state: Survey, *, here: bool) -> None:
    """Store the sweep and submit its cells, or else leave the folder as it was."""
    backend, before = submission.next_backend(state, here=here), latest_jobs(folder)
    if extended.due:
        submission.check_cells(backend, folder, extended.sweep.launch, extended.due)
        follow_move(folder, stored.launch)
    try:
        _forget_builds(folder, extended.new_arms)
        sweep = pinned(folder, extended.sweep, extended.new_arms) if extended.new_arms else extended.sweep
        _require_same_bases(sweep.launch, extended.new_arms, state.recorded)
        write_sweep(folder, sweep)
        if extended.due:
            submission.submit_cells(backend, folder, sweep, extended.due)
    except BaseException as error:
        if not isinstance(error, submission.UnfinishedSubmitError) and latest_jobs(folder) == before:
            write_sweep(folder, stored)
            _forget_builds(folder, extended.new_arms)
        raise


def _load(file: str | os.PathLike[str], plan: Plan, overrides: Sequence[str], allow: Sequence[str]) -> Sweep:
    """Earlier `--set` and `--allow` flags apply again: without them, the same file would be another sweep."""

    def earlier(flag: str) -> list[str]:
        return [word.removeprefix(flag) for word in plan.rerun if word.startswith(flag)]

    overrides, allow = [*earlier("--set="), *overrides], [*earlier("--allow="), *allow]
    sweep = submission.load_for_submit(file, overrides=overrides, allow=allow)
    other_flags = [word for word in plan.rerun[3:] if not word.startswith(("--set=", "--allow="))]
    return sweep.with_plan(rerun=(*sweep.plan.rerun[:3], *other_flags, *sweep.plan.rerun[3:]))


def _without_left_out(typed: Sweep, plan: Plan, only: Sequence[str]) -> Sweep:
    """A cell that an `--only` has left out stays out, until another `--only` names it."""
    stored = {cell.name for cell in plan.cells}
    others = [cell.name for cell in typed.plan.cells if cell.name not in stored]
    left_out = set(plan.left_out or ())
    if only:
        left_out = (left_out | set(others)) - chosen_cells(only, [*stored, *others])
    elif plan.left_out is None and any(word.startswith("--only=") for word in plan.rerun):
        left_out = set(others)
    kept = [cell.index for cell in typed.plan.cells if cell.name not in left_out]
    return typed.select(cells=kept).with_plan(left_out=tuple(sorted(left_out)))


def _unused_arms(recorded: Recorded, launch: Launch) -> set[str]:
    """An arm whose build failed holds up every cell, so a later file must be able to mend it."""
    ran = {run.arm for results in recorded.cells for run in results.runs}
    return {arm.name for arm in launch.arms if arm.recipe} - ran - recorded.builds.keys()


def _with_more_pairs(plan: Plan, recorded: Recorded, pairs: int | None, only: Sequence[str]) -> tuple[Plan, list[Cell]]:
    """Return the plan with its new caps, and the chosen cells that need runs under it."""
    earlier = {results.cell.index: results for results in recorded.cells}
    chosen = chosen_cells(only, [cell.name for cell in plan.cells])
    cells, due = list(plan.cells), []
    for cell in (cell for cell in plan.cells if cell.name in chosen):
        results = replace(earlier.get(cell.index) or CellResults(cell=cell), cell=cell)
        cells[cell.index] = schedule.extended(plan, results, pairs, named=bool(only))
        if schedule.next_round(plan, cells[cell.index], results.runs):
            due.append(cells[cell.index])
    return replace(plan, cells=tuple(cells)), due


def _require_same_bases(launch: Launch, new_arms: Sequence[int], recorded: Recorded) -> None:
    """A new arm is built on whatever its base image's name stands for today."""
    wanted = {recipe.base_image for index in new_arms if (recipe := launch.arms[index].recipe)}
    for arm in launch.arms:
        base = arm.recipe.base_image if arm.recipe else arm.image
        if not base or base not in wanted:
            continue
        today = bases.known(base, Cache(Path(launch.site.cache)))
        if build := recorded.builds.get(arm.name):
            if today and build.provenance.get("base_image_id", today.id) != today.id:
                raise InputError(
                    f"{base} is no longer the image that {arm.name} was built on, so a new arm would differ from it in "
                    "more than its settings. Submit the file to a new --out."
                )
        elif (ran := _latest_image(recorded, arm.name)) and not (today and today.id == ran):
            raise InputError(
                f"the cache does not have the {base} that {arm.name} ran, so a new arm could be built on another. "
                "Run `rcclab overlay fetch` on the file, or else submit it to a new --out."
            )


def _latest_image(recorded: Recorded, arm: str) -> str | None:
    runs = sorted(
        (run for results in recorded.cells for run in results.runs if run.arm == arm), key=lambda r: r.started
    )
    ids = [digest for run in runs for name, digest in run.inputs.items() if name.startswith(IMAGE_INPUT)]
    return ids[-1] if ids else None


def _forget_builds(folder: Folder, arms: Sequence[int]) -> None:
    """A build that an unfinished `extend` left must not pass for that of the next arm to take its place."""
    for arm in arms:
        folder.build(arm).unlink(missing_ok=True)
        folder.build_failure(arm).unlink(missing_ok=True)


def _not_taken(stored: Sweep, typed: Sweep, wanted: Sweep) -> Iterator[str]:
    """Name each part of the file that changes nothing."""
    caps = {cell.name: (cell.min_pairs, cell.max_pairs) for cell in stored.plan.cells}
    if any(caps.get(cell.name) not in (None, (cell.min_pairs, cell.max_pairs)) for cell in typed.plan.cells):
        yield "the file's `pairs` applies to new cells only. Give earlier cells more with --pairs."
    if out := [cell.name for cell in typed.plan.cells if cell.name in (wanted.plan.left_out or ())]:
        yield f"not added, since --only left them out: {some(out)}. To add one, name it with --only."
    if typed.launch.site.cache != stored.launch.site.cache:
        yield f"the sweep keeps its cache, {stored.launch.site.cache}, which holds its builds."
