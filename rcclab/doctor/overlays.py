"""The login node's checks of the arms: that their sources can be had, and that the cache has room for their images."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rcclab.launch import Launch, Recipe
from rcclab.overlay import arms, bases, downloads, space
from rcclab.overlay.builds import source_warnings
from rcclab.overlay.cache import Cache
from rcclab.overlay.engine import Engine
from rcclab.preflight.findings import CheckResult
from rcclab_analysis.errors import RcclabError
from rcclab_analysis.results.records import Build


class Arms(NamedTuple):
    built: dict[int, Build]
    unbuilt: dict[int, Recipe]
    findings: list[CheckResult]


def check_arms(launch: Launch) -> Arms:
    """Resolve each recipe as `submit` would, and look for it in the cache."""
    cache, found = Cache.of(launch), Arms({}, {}, [])
    for index, arm in enumerate(launch.arms):
        if not arm.recipe:
            continue
        try:
            recipe = arms.pin_refs(arm.recipe, cache)
            build = arms.find(recipe, cache)
        except (RcclabError, OSError) as error:
            text, _, fix = str(error).rpartition("\n") if "\n" in str(error) else (str(error), "", "")
            found.findings.append(CheckResult("sources", "failed", f"{arm.name}: {' '.join(text.split())}", fix))
            recipe, build = arm.recipe, None
        if build:
            found.built[index] = build
        else:
            found.unbuilt[index] = recipe
    found.findings.extend(CheckResult("sources", "warning", warning) for warning in source_warnings(launch))
    found.findings.extend(_room(launch, [recipe.base_image for recipe in found.unbuilt.values() if recipe.base_image]))
    return found


def may_be_rccl(recipe: Recipe) -> bool:
    """Only a work tree on this machine shows, before it is fetched, that it holds something else."""
    project = downloads.project_folder(Path(recipe.repo.removeprefix("file://")))
    return not (project / "CMakeLists.txt").is_file() or (project / "src/init.cc").is_file()


def _room(launch: Launch, names: list[str]) -> Iterator[CheckResult]:
    """A base whose size this machine does not know is left to the nodes, which pull it."""
    cache, engine, needed = Cache(Path(launch.site.cache)), Engine(launch.engine), 0
    for name, count in Counter(names).items():
        with suppress(RcclabError, OSError):
            if base := bases.known(name, cache) or (engine.answers() and bases.local(name, engine)):
                needed += bases.room_needed(base, count, cache)
    if needed:
        try:
            bases.require_cache_room(needed, cache)
        except space.NoSpaceError as error:
            yield CheckResult("disk", "failed", str(error))
        else:
            yield CheckResult("disk", "ok", f"{cache.path} has room for {space.readable(needed)} of images")
