"""Everything that `rcclab doctor` checks, in order."""

import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from rcclab.doctor import login
from rcclab.doctor.job import check_nodes
from rcclab.launch import Launch, Recipe
from rcclab.preflight.findings import Finding, Request, Trial
from rcclab.protocol import assignment_for
from rcclab.sweep import Sweep
from rcclab_analysis.errors import RcclabError
from rcclab_analysis.results.plan import Cell
from rcclab_analysis.results.records import Build


def examine(
    sweep: Sweep | None, out: Path, timeout: float, say: Callable[[str], None]
) -> Generator[Finding, None, None]:
    """Yield findings as they come. The compute nodes are checked only if Slurm and the results folder work."""
    if sweep:
        yield from login.check_sweep(sweep)
    needed = [*login.check_slurm(sweep), login.check_results(out)]
    yield from needed
    if sweep and any(finding.level == "failed" for finding in needed):
        yield Finding("nodes", "warning", "the compute nodes were not checked", "Fix what failed, and run this again.")
    elif sweep:
        yield from _nodes(sweep, out, timeout, say)


def _nodes(sweep: Sweep, out: Path, timeout: float, say: Callable[[str], None]) -> Iterator[Finding]:
    launch, cell = sweep.launch, max(sweep.plan.cells, key=lambda cell: cell.nodes)
    spec = launch.cells[cell.index]
    with ExitStack() as stack:

        def temporary_folder(near: Path) -> str:
            place = login.nearest_existing(near)
            return stack.enter_context(
                tempfile.TemporaryDirectory(prefix=".rcclab-doctor-", dir=place, ignore_cleanup_errors=True)
            )

        token = None
        if _uses_cache(launch):
            try:
                token = temporary_folder(Path(launch.site.cache))
            except OSError as error:
                text = f"cannot write {launch.site.cache}: {error.strerror}"
                yield Finding("cache", "warning", text, "Unless it holds every arm, set `cache` to another folder.")
        request = Request(
            assignment=assignment_for(launch, cell, 0, None),
            exclusive=spec.slurm.exclusive,
            trials=_trials(launch, cell),
            cache_token=token,
        )
        yield from check_nodes(request, spec, launch.directory, Path(temporary_folder(out)), timeout, say)


def _uses_cache(launch: Launch) -> bool:
    converted = launch.runtime in ("apptainer", "pyxis")
    return any(
        (arm.recipe and (arm.recipe.base_image or arm.recipe.commit)) or (converted and (arm.image or "")[:1] != "/")
        for arm in launch.arms
    )


def _trials(launch: Launch, cell: Cell) -> tuple[Trial, ...]:
    """One for each image and program that the arms have between them."""
    trials: dict[object, Trial] = {}
    for index, arm in enumerate(launch.arms):
        recipe = arm.recipe if arm.recipe and arm.recipe.base_image else None
        build, base_only = _built(recipe, Path(launch.site.cache)) if recipe else (None, False)
        assignment = assignment_for(launch, cell, index, build)
        key = (build.image_id if build else arm.image, assignment.program.argv[0], base_only)
        names = f"{trials[key].arms}, {arm.name}" if key in trials else arm.name
        trials[key] = Trial(arms=names, assignment=assignment, base_only=base_only)
    return tuple(trials.values())


def _built(recipe: Recipe, cache: Path) -> tuple[Build | None, bool]:
    """Return the arm's build if the cache has it, or else its base, and whether it is only the base."""
    from rcclab.overlay import arms, bases
    from rcclab.overlay.cache import ARCHIVE, Cache

    with suppress(RcclabError, OSError):
        if build := arms.find(recipe, cache):
            return build, False
    base = bases.known(recipe.base_image or "", Cache(cache))
    if base and (archive := Cache(cache).base(base.id) / ARCHIVE).is_file():
        return Build(key="", image_id=base.id, archive=str(archive)), True
    return None, True
