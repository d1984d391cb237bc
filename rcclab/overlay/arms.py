"""From an arm's recipe to its image or library: pin it, look for it in the cache, and build what is missing."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from rcclab.launch import Recipe
from rcclab.overlay import assembly, bases, images, libraries, prebuilt, publishing, sources, stack, swap, tables
from rcclab.overlay.blame import SourceError
from rcclab.overlay.builder import Builder
from rcclab.overlay.cache import Cache, digest, entry_lock
from rcclab.overlay.engine import Engine, StoredImage
from rcclab_analysis.errors import CheckError, RcclabError
from rcclab_analysis.results.records import Build

_SWAP_VERSION = 1
"""Part of every image's key. Raise it when the swap starts to write something else."""


def pin(recipe: Recipe, cache: Cache, engine: Engine) -> Recipe:
    """Like `pin_refs`, but also move the cache to this machine's base image, if that is newer."""
    if recipe.base_image:
        bases.follow(recipe.base_image, cache, engine)
    return pin_refs(recipe, cache)


def pin_refs(recipe: Recipe, cache: Cache) -> Recipe:
    """Return the recipe with a full hash for each branch and tag. It needs no engine, and no network after `fetch`."""
    return stack.pin(pin_library(recipe, cache), cache)


def pin_library(recipe: Recipe, cache: Cache) -> Recipe:
    """Return the recipe with the full hash of its commit, or the file of its prebuilt library."""
    return replace(
        recipe,
        commit=recipe.commit and sources.resolve(recipe.repo, recipe.commit, cache),
        library=recipe.library and str(prebuilt.library(recipe.library, recipe.library_name, cache)),
    )


def find(recipe: Recipe, cache: Cache) -> Build | None:
    """Return what the cache holds for a pinned recipe. It needs no engine."""
    if recipe.base_image:
        base = bases.known(recipe.base_image, cache)
        keys = _possible_keys(recipe, base, cache) if base else []
        return next(filter(None, (publishing.find(key, cache) for key in keys)), None)
    if recipe.commit:
        return libraries.find_compiled(recipe, None, cache)
    return libraries.describe(Path(recipe.library)) if recipe.library else Build(key="stock")


def prepare(recipe: Recipe, builder: Builder) -> Build | None:
    """Do all of a build that comes before the compile, and return the build if it needs no compile.

    It raises what can be known to fail without compiling, so every arm is prepared before any is built.
    """
    if not recipe.commit:
        return build(recipe, builder)
    with _logged(builder):
        recipe = pin_refs(recipe, builder.cache)
        if find(recipe, builder.cache):
            return None
        if recipe.base_image:
            _prepare_image(recipe, recipe.base_image, builder)
        else:
            libraries.checkout(recipe, builder.cache)
    return None


def build(recipe: Recipe, builder: Builder) -> Build:
    """Return the recipe's image, or its library if it has no base, building it unless the cache has it."""
    with _logged(builder):
        recipe = pin_refs(recipe, builder.cache)
        if found := find(recipe, builder.cache):
            builder.say(f"{found.image or found.library} is built already")
            return found
        if recipe.base_image:
            return _build_image(recipe, recipe.base_image, builder)
        return libraries.compiled(recipe, None, builder)


@contextmanager
def _logged(builder: Builder) -> Iterator[None]:
    try:
        yield
    except (RcclabError, OSError) as error:
        builder.say(f"failed: {error}")
        raise (SourceError if isinstance(error, SourceError) else CheckError)(str(error)) from None


def _key(recipe: Recipe, base: StoredImage, *, with_tables: bool = False) -> str:
    """Inputs that few arms have are added only for those, so that other arms keep their keys and their history."""
    library = None
    if recipe.commit:
        library = libraries.compiled_key(recipe, base)
    elif recipe.library:
        library = libraries.describe(Path(recipe.library)).key
    inputs = (_SWAP_VERSION, base.id, recipe.rdma_core, recipe.primus, recipe.library_name, library)
    files = [*stack.STACK_FILES, assembly.ARM_FILE]
    files += [stack.STEP_FILE, stack.HOOKS_FILE] if recipe.primus_hooks else []
    return digest(*inputs, *recipe.primus_hooks, *(["tables"] if with_tables else []), recipes=tuple(files))


def _possible_keys(recipe: Recipe, base: StoredImage, cache: Cache) -> list[str]:
    """Only a compiled library shows whether its tables are swapped, and the cache may hold the image without it."""
    if not recipe.commit:
        return [_key(recipe, base)]
    if library := libraries.find_compiled(recipe, base, cache):
        return [_key(recipe, base, with_tables=tables.matter_to(Path(library.library or "")))]
    return [_key(recipe, base, with_tables=True), _key(recipe, base)]


def _prepare_image(recipe: Recipe, base_name: str, builder: Builder) -> tuple[StoredImage, Build]:
    """Return the base, and the image that the arm is built on."""
    cache, engine = builder.cache, builder.engine
    base = bases.present(base_name, cache, engine)
    bases.require_room(base, 1, cache, engine)
    if (recipe.commit or recipe.library) and stack.is_needed(recipe):
        # apt and pip give other versions on another day, so they run once and every arm is built on the stock one.
        plain = replace(recipe, commit=None, library=None)
        parent = find(plain, cache) or _build_image(plain, base_name, builder)
    else:
        parent = bases.stored(base, cache, engine)
    parent_id = images.ensure_loaded(parent, engine.program)
    if recipe.commit and not libraries.find_compiled(recipe, base, cache):
        swap.check_ready(base_name, engine, parent_id, recipe.library_name)
        if not shutil.which("tar"):
            raise CheckError("tar is not installed, and a build needs it to unpack the library. Install it.")
        libraries.checkout(recipe, cache)
    return base, parent


def _build_image(recipe: Recipe, base_name: str, builder: Builder) -> Build:
    cache, engine = builder.cache, builder.engine
    base, parent = _prepare_image(recipe, base_name, builder)
    # A base that was loaded from the cache has no name, so building the stock arm may have removed it.
    with engine.tagged(bases.present(base_name, cache, engine).id):
        library = libraries.describe(Path(recipe.library)) if recipe.library else None
        if recipe.commit:
            library = libraries.compiled(recipe, base, builder)
        key = _possible_keys(recipe, base, cache)[0]
        with entry_lock(cache.image(key)):
            if not cache.image(key).exists():
                assembly.assemble(recipe, key, base, parent, library, builder)
    if found := publishing.find(key, cache):
        return found
    raise CheckError(f"{cache.image(key)} is incomplete, or its base is gone. Finish copying the cache, or delete it.")
