"""Give each arm of a results folder its build: from a copy, from the cache, or by building it in a job."""

import logging
from pathlib import Path

from msgspec.structs import replace

from rcclab.host.secrets import storable
from rcclab.launch import ArmLaunch, Launch, Recipe
from rcclab.overlay import checkouts, sources
from rcclab.overlay.blame import SourceError
from rcclab.overlay.builder import Builder
from rcclab.overlay.cache import Cache
from rcclab.overlay.engine import Engine
from rcclab_analysis.errors import InputError, RcclabError
from rcclab_analysis.results.build_failures import BuildFailure, write_build_failure
from rcclab_analysis.results.files import read_record, write_record
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.records import Build
from rcclab_analysis.wording import some


def pin_arms(folder: Folder, launch: Launch) -> Launch:
    """Pin each arm, so that a branch or a file that changes later changes no run."""
    for warning in source_warnings(launch):
        logging.getLogger(__name__).warning(warning)
    return replace(launch, arms=tuple(_pinned(folder, launch, index, arm) for index, arm in enumerate(launch.arms)))


def source_warnings(launch: Launch) -> list[str]:
    """Return a warning for each local repository whose uncommitted changes the arms will lack."""
    return [
        f"{repo} has uncommitted changes, which are not in the build: {files}. Commit them to test them."
        for repo in dict.fromkeys(repo for repo, _ in repositories(launch))
        if (files := some([path.name for path in sources.uncommitted(repo)]))
    ]


def repositories(launch: Launch) -> list[tuple[str, str]]:
    """Return each repository that an arm is made from, with the commit, branch or tag that it names."""
    recipes = [arm.recipe for arm in launch.arms if arm.recipe]
    used = [(one.repo, one.commit) for one in recipes] + [(one.primus_repo, one.primus) for one in recipes]
    used += [(one.rdma_core_repo, one.rdma_core) for one in recipes]
    used += [(arm.source.repo, arm.source.commit) for arm in launch.arms if arm.source]
    return list(dict.fromkeys((repo, ref) for repo, ref in used if ref))


def unbuilt(folder: Folder, launch: Launch) -> dict[int, Recipe]:
    arms = enumerate(launch.arms)
    return {index: arm.recipe for index, arm in arms if arm.recipe and not folder.build(index).exists()}


def follow_move(folder: Folder, launch: Launch) -> None:
    """Point each copied library at this folder's own copy, since the folder may have been moved or copied."""
    for index, arm in enumerate(launch.arms):
        build = read_record(folder.build(index), Build)
        if not (build and build.library and arm.recipe and arm.recipe.library):
            continue
        own = folder.libraries / build.library.rpartition(f"/{folder.libraries.name}/")[2]
        if not own.is_file():
            raise InputError(f"{arm.name}'s library {own} is gone. Put it back, or submit the sweep to a new --out.")
        if str(own) != build.library:
            write_record(folder.build(index), replace(build, library=str(own)))


def take_from_cache(folder: Folder, launch: Launch) -> None:
    """Record the builds that the cache has, and keep `overlay prune` off them while the sweep is unfinished."""
    if not any(arm.recipe and (arm.recipe.base_image or arm.recipe.commit) for arm in launch.arms):
        return
    from rcclab.overlay.arms import find

    Cache.of(launch).claim(folder.path)
    for index, arm in enumerate(launch.arms):
        earlier = read_record(folder.build(index), Build)
        if earlier and not Path(earlier.archive or earlier.library or "/").exists():
            # Building it again would put another binary under the name of the one that earlier pairs measured.
            raise InputError(f"the build of {arm.name} is gone from the cache. Submit the sweep to a new --out.")
    for index, recipe in unbuilt(folder, launch).items():
        folder.build_failure(index).unlink(missing_ok=True)
        if build := find(recipe, Cache.of(launch)):
            write_record(folder.build(index), build)


def build_missing(folder: Folder, launch: Launch) -> bool:
    """Return whether every arm is built. It stops at the first failure, and records it."""
    from rcclab.overlay.arms import build, prepare

    for step in (prepare, build):
        for index, recipe in unbuilt(folder, launch).items():
            try:
                made = step(recipe, Builder(Cache.of(launch), Engine(launch.engine), folder.build_log(index)))
            except (RcclabError, OSError) as error:
                write_build_failure(folder, BuildFailure(index, storable(str(error)), isinstance(error, SourceError)))
                return False
            if made:
                write_record(folder.build(index), made)
    return True


def _pinned(folder: Folder, launch: Launch, index: int, arm: ArmLaunch) -> ArmLaunch:
    if arm.source:
        arm = replace(arm, source=checkouts.pin(arm.source, Cache.of(launch)))
    if not arm.recipe:
        return arm
    from rcclab.overlay import arms, libraries

    recipe = arms.pin(arm.recipe, Cache.of(launch), Engine(launch.engine))
    if recipe.library:
        copy = libraries.copy_library(Path(recipe.library), folder.libraries)
        recipe = replace(recipe, library=copy.library)
        if recipe.base_image is None:
            write_record(folder.build(index), copy)
    return replace(arm, recipe=recipe)
