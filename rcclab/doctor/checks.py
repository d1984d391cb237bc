"""Everything that `rcclab doctor` checks, in order."""

import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path

from msgspec.structs import replace

from rcclab.doctor import login, overlays
from rcclab.doctor.files import wanted_files
from rcclab.doctor.job import check_nodes
from rcclab.host.paths import check_storable
from rcclab.launch import RUNTIMES, Launch, SlurmOptions
from rcclab.overlay import bases, checkouts, stack
from rcclab.overlay.cache import Cache
from rcclab.preflight.findings import CheckResult, Level, NodeRequest, Trial
from rcclab.protocol import assignment_for
from rcclab.scheduler import fit
from rcclab.sweep import Sweep
from rcclab.workloads import primus
from rcclab_analysis.errors import RcclabError
from rcclab_analysis.results.plan import Cell
from rcclab_analysis.wording import some

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD")
"""These decide what is found, and whether anything starts."""


def examine(
    sweep: Sweep | None, out: Path, timeout: float, say: Callable[[str], None]
) -> Generator[CheckResult, None, None]:
    """Yield findings as they come. The compute nodes are checked only if Slurm and the results folder work."""
    arms = overlays.Arms({}, {}, [])
    if sweep:
        check_storable(sweep, str(out))
        yield from login.check_sweep(sweep)
        arms = overlays.check_arms(sweep.launch)
        yield from arms.findings
        cached = partial(checkouts.fetch, cache=Cache.of(sweep.launch))  # No workload runs, so no copy is needed.
        try:
            sweep = replace(sweep, launch=checkouts.started_in(sweep.launch, cached))
        except RcclabError as error:
            yield CheckResult("sources", "failed", " ".join(str(error).split()))
            return
    needed = [*login.check_slurm(sweep, list(arms.unbuilt.values())), login.check_results(out)]
    yield from needed
    if sweep and any(finding.level == "failed" and finding.check != "memory" for finding in needed):
        yield CheckResult(
            "nodes", "warning", "the compute nodes were not checked", "Fix what failed, and run this again."
        )
    elif sweep:
        yield from _nodes(sweep, arms, out, timeout, say)


def _nodes(
    sweep: Sweep, arms: overlays.Arms, out: Path, timeout: float, say: Callable[[str], None]
) -> Iterator[CheckResult]:
    launch, cells = sweep.launch, sorted(sweep.plan.cells, key=lambda cell: -cell.nodes)
    cell, spec = cells[0], launch.cells[cells[0].index]
    spec = replace(spec, slurm=fit.sized(spec.slurm, fit.ask_cluster()))
    with ExitStack() as folders:

        def temporary_folder(near: Path) -> str:
            place = login.nearest_existing(near)
            return folders.enter_context(
                tempfile.TemporaryDirectory(prefix=".rcclab-doctor-", dir=place, ignore_cleanup_errors=True)
            )

        token = None
        if _uses_cache(launch):
            try:
                token = temporary_folder(Path(launch.site.cache))
            except OSError as error:
                text = f"cannot write {launch.site.cache}: {error.strerror}"
                level: Level = "failed" if arms.unbuilt else "warning"
                yield CheckResult("cache", level, text, "Unless it holds every arm, set `cache` to another folder.")
        request = NodeRequest(
            assignment=assignment_for(launch, cell, 0, None),
            exclusive=spec.slurm.exclusive,
            trials=_trials(launch, cells, arms),
            build_tools=_build_tools(launch, spec.slurm, arms),
            cache_token=token,
        )
        yield from check_nodes(request, spec, launch.directory, Path(temporary_folder(out)), timeout, say)


def _uses_cache(launch: Launch) -> bool:
    converted = RUNTIMES[launch.runtime].runs_image_files
    return any(
        (arm.recipe and (arm.recipe.base_image or arm.recipe.commit)) or (converted and (arm.image or "")[:1] != "/")
        for arm in launch.arms
    )


def _build_tools(launch: Launch, checked: SlurmOptions, arms: overlays.Arms) -> tuple[str, ...]:
    if (launch.build.slurm.partition, launch.build.slurm.setup) != (checked.partition, checked.setup):
        return ()
    if any(recipe.base_image for recipe in arms.unbuilt.values()):
        return (launch.engine,)
    return ("git", "cmake") if any(recipe.commit for recipe in arms.unbuilt.values()) else ()


def _trials(launch: Launch, cells: Sequence[Cell], arms: overlays.Arms) -> tuple[Trial, ...]:
    """Return one for each image, program and folder that the arms have between them, with every cell's files."""
    cache = Cache.of(launch)
    trials: dict[object, Trial] = {}
    names: dict[object, dict[int, str]] = {}
    for cell, (index, arm) in product(cells, enumerate(launch.arms)):
        recipe = arms.unbuilt.get(index)
        base_only = bool(recipe and recipe.base_image)
        build = arms.built.get(index)
        base = bases.saved(bases.known(recipe.base_image, cache), cache) if recipe and recipe.base_image else None
        assignment = assignment_for(launch, cell, index, build or base)
        program, files = assignment.program, wanted_files(assignment.program, launch)
        if recipe and recipe.primus:  # The build brings the program and its folder.
            program = replace(program, argv=("sh",), workdir=None)
            files = [file for file in files if file.kind == "file"]
            files = [file for file in files if file.name.startswith("/") and not file.name.startswith(primus.ROOT)]
        image = build.image_id if build and build.image_id else arm.image
        variables = (*program.env.items(), *program.append.items(), *program.prepend.items())
        searched = tuple(sorted(one for one in variables if one[0] in _SEARCH_PATHS))
        key = (image, build and build.library, program.argv[0], program.workdir, searched, base_only)
        names.setdefault(key, {})[index] = arm.name
        trial = trials.get(key) or Trial(arms="", assignment=replace(assignment, program=program), base_only=base_only)
        trials[key] = replace(
            trial,
            arms=some(list(names[key].values()), 8),
            unbuilt_arms=len({arms.unbuilt[one] for one in names[key] if one in arms.unbuilt}),
            swaps=trial.swaps or bool(recipe and (recipe.commit or recipe.library) and not stack.is_needed(recipe)),
            files=tuple(dict.fromkeys((*trial.files, *files))),
        )
    return tuple(trials.values())
