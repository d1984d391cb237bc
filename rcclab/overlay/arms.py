"""From an arm's recipe to its image or library: pin it, look for it in the cache, and build what is missing."""

import re
from pathlib import Path

from msgspec.structs import replace

from rcclab.host.lock import locked
from rcclab.launch import Recipe
from rcclab.overlay import assembly, bases, elf, images, libraries, markers, sources
from rcclab.overlay.blame import SourceError
from rcclab.overlay.cache import ARCHIVE, RECORD, Cache, lock_file, mark_used
from rcclab.overlay.engine import Engine, Image, Job
from rcclab.overlay.libraries import copy_library
from rcclab_analysis.errors import CheckError, InputError, RcclabError
from rcclab_analysis.results.files import read_record
from rcclab_analysis.results.records import Build

__all__ = ["build", "copy_library", "fetch", "find", "pin"]

_SWAP_VERSION = 1
"""Part of every image's key. Raise it when the swap starts to write something else."""


def pin(recipe: Recipe, cache: Path, *, engine: str = "docker", proxy: str | None = None) -> Recipe:
    """Return the recipe with a full hash for each branch and tag. It needs no engine, and no network after `fetch`."""
    if recipe.base_image:
        bases.follow(recipe.base_image, _cache(cache), Engine(engine))
    return _pinned(recipe, cache, proxy)


def fetch(recipe: Recipe, cache: Path, *, engine: str = "docker", proxy: str | None = None) -> list[Path]:
    """Put in the cache everything that a build takes from the network, and return the paths."""
    recipe = _pinned(recipe, cache, proxy)
    fetched = list(assembly.stack_sources(recipe, _cache(cache), proxy).values())
    if recipe.commit:
        fetched.append(sources.checkout(recipe.repo, recipe.commit, cache, proxy=proxy, submodules=True))
    if recipe.base_image:
        fetched.append(bases.fetch(recipe.base_image, _cache(cache), Engine(engine)))
    return fetched


def find(recipe: Recipe, cache: Path) -> Build | None:
    """Return what the cache holds for a pinned recipe. It needs no engine."""
    _check(recipe)
    if recipe.base_image:
        base = bases.known(recipe.base_image, _cache(cache))
        return _find_image(_key(recipe, base), _cache(cache)) if base else None
    if recipe.commit:
        return libraries.find_compiled(recipe, None, _cache(cache))
    return libraries.describe(Path(recipe.library)) if recipe.library else Build(key="stock")


def build(recipe: Recipe, cache: Path, *, engine: str = "docker", proxy: str | None = None, log: Path) -> Build:
    """Return the recipe's image, or its library if it has no base, building it unless the cache has it."""
    job = Job(log, proxy)
    try:
        recipe = _pinned(recipe, cache, proxy)
        if found := find(recipe, cache):
            job.say(f"{found.image or found.library} is built already")
            return found
        if not recipe.base_image:
            return libraries.compiled(recipe, None, _cache(cache), Engine(engine), job)
        base = bases.present(recipe.base_image, _cache(cache), Engine(engine))
        with Engine(engine).tagged(base.id):
            return _image(recipe, base, _cache(cache), Engine(engine), job)
    except (RcclabError, OSError) as error:
        job.say(str(error))
        raise (SourceError if isinstance(error, SourceError) else CheckError)(str(error)) from None


def _cache(path: Path) -> Cache:
    return Cache(Path(path).absolute())


def _check(recipe: Recipe) -> None:
    if recipe.commit and recipe.library:
        raise InputError("an arm gives both a commit to build and a prebuilt library. Keep one.")
    if recipe.base_image and recipe.base_image.startswith("/"):
        raise InputError(
            f"an overlay cannot be built on the file {recipe.base_image}. Name the image it was made from."
        )
    if not recipe.base_image and (recipe.rdma_core or recipe.primus):
        raise InputError("rdma_core and primus are installed in an image, and the arm has none. Give it an `image`.")
    if recipe.library and recipe.cmake:
        markers.check_markers(elf.read(Path(recipe.library)).markers, recipe.cmake)


def _pinned(recipe: Recipe, cache: Path, proxy: str | None) -> Recipe:
    def full_hash(repo: str, ref: str | None) -> str | None:
        return ref and sources.resolve(repo, ref, _cache(cache).path, proxy=proxy)

    _check(recipe)
    rdma_tag = recipe.rdma_core and re.sub(r"^(?=\d+\.\d+$)", "v", recipe.rdma_core)
    return replace(
        recipe,
        commit=full_hash(recipe.repo, recipe.commit),
        rdma_core=full_hash(recipe.rdma_core_repo, rdma_tag),
        primus=full_hash(recipe.primus_repo, recipe.primus),
    )


def _key(recipe: Recipe, base: Image) -> str:
    library = None
    if recipe.commit:
        library = libraries.compiled_key(recipe, base)
    elif recipe.library:
        library = libraries.describe(Path(recipe.library)).key
    inputs = (_SWAP_VERSION, base.id, recipe.rdma_core, recipe.primus, recipe.library_name, library)
    return libraries.digest(*inputs, recipes=assembly.STACK_FILES + assembly.ARM_FILES)


def _find_image(key: str, cache: Cache) -> Build | None:
    entry = cache.image(key)
    found = read_record(entry / RECORD, Build)
    if not (found and (entry / ARCHIVE).is_file()):
        return None
    mark_used(entry)
    return replace(found, archive=str(entry / ARCHIVE))


def _image(recipe: Recipe, base: Image, cache: Cache, engine: Engine, job: Job) -> Build:
    key = _key(recipe, base)
    with locked(lock_file(cache.image(key))):
        if not cache.image(key).exists():
            _assemble(recipe, key, base, cache, engine, job)
    if found := _find_image(key, cache):
        return found
    raise CheckError(f"{cache.image(key)} is incomplete. Finish copying it, or delete it.")


def _assemble(recipe: Recipe, key: str, base: Image, cache: Cache, engine: Engine, job: Job) -> None:
    if not (recipe.commit or recipe.library):
        with assembly.stack(recipe, base, cache, engine, job) as parent:
            assembly.assemble(recipe, key, base, parent, None, cache, engine, job)
        return
    parent = base.id
    if recipe.rdma_core or recipe.primus:
        # apt and pip give other versions on another day, so they run once and every arm is built on the stock one.
        stock = _image(replace(recipe, commit=None, library=None), base, cache, engine, job)
        parent = images.ensure_loaded(stock, engine.program)
    if recipe.library:
        library = libraries.describe(Path(recipe.library))
    else:
        library = libraries.compiled(recipe, base, cache, engine, job)
    assembly.assemble(recipe, key, base, parent, library, cache, engine, job)
