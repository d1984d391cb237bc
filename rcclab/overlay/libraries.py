"""An arm's library as a file: copied from the user's, or compiled once and kept in the cache."""

import os
import platform
import shutil
from pathlib import Path

from msgspec.structs import replace

from rcclab.launch import Recipe
from rcclab.overlay import compiling, elf, markers, sources, tables, toolchain
from rcclab.overlay.blame import SourceError
from rcclab.overlay.builder import Builder
from rcclab.overlay.cache import RECORD, Cache, digest, entry_lock, filling, mark_used
from rcclab.overlay.engine import StoredImage
from rcclab.overlay.swap import kernel_files
from rcclab_analysis.errors import CheckError, InputError
from rcclab_analysis.results.files import read_record, write_record
from rcclab_analysis.results.records import Build

_TOOLCHAIN_VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "CMAKE_PREFIX_PATH", "ONLY_FUNCS")


def describe(path: Path) -> Build:
    """Return the record of a library file, whose key is its content and that of its kernels and tables."""
    facts = elf.read(path)
    companions = {relative: elf.sha256(file) for relative, file in _companions(path, facts).items()}
    return Build(
        key=digest(facts.sha256, companions) if companions else facts.sha256,
        library=str(path),
        sha256s=(facts.sha256,),
        build_id=facts.build_id,
        fault_injection=markers.has_fault_injection(facts.markers),
        provenance={"library_sha256": facts.sha256},
    )


def copy_library(path: Path, into: Path) -> Build:
    """Copy a library to `into/<hash>/` under its soname, so that rebuilding the original cannot change a sweep."""
    facts, original = elf.read(path), describe(path)
    companions = _companions(path, facts)
    depth = max((Path(relative).parts.count("..") for relative in companions), default=0)
    inner = Path(*["lib"] * depth, Path(facts.soname or path.name).name)
    entry = into.absolute() / original.key[:16]
    if not (entry / inner).is_file():
        with filling(entry) as folder:
            for relative, file in {inner.name: path, **companions}.items():
                place = Path(os.path.normpath(folder / inner.parent / relative))
                place.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, place)
            if describe(folder / inner).key != original.key:
                raise InputError(f"{path} changed while it was being copied. Try again when its build has ended.")
    return replace(original, library=str(entry / inner))


def compiled_key(recipe: Recipe, base: StoredImage | None) -> str:
    """Return the cache key. It leaves out the repository's address, since a commit is the same wherever it is from."""
    options = (recipe.commit, markers.joined(recipe.cmake), sorted(recipe.gpu_targets), recipe.library_name)
    return digest(base.id if base else _host_toolchain(), options, recipes=(compiling.SCRIPT,))


def find_compiled(recipe: Recipe, base: StoredImage | None, cache: Cache) -> Build | None:
    entry = cache.library(compiled_key(recipe, base))
    build = read_record(entry / RECORD, Build)
    if not (build and build.library and (entry / build.library).is_file()):
        return None
    mark_used(entry)
    return replace(build, library=str(entry / build.library))


def checkout(recipe: Recipe, cache: Cache) -> Path:
    assert recipe.commit
    return sources.checkout(recipe.repo, recipe.commit, cache, submodules=True)


def compiled(recipe: Recipe, base: StoredImage | None, builder: Builder) -> Build:
    """Return the recipe's library, after compiling it in the base image or on this machine if the cache lacks it."""
    cache, key = builder.cache, compiled_key(recipe, base)
    with entry_lock(cache.library(key)):
        if not find_compiled(recipe, base, cache):
            builder.say(f"compiling {recipe.commit} of {sources.shown(recipe.repo)}")
            source = checkout(recipe, cache)
            image = toolchain.image_for(source, base, cache, builder.engine) if base else None
            with filling(cache.library(key)) as folder:
                compiling.compile_into(folder, recipe, source, image, builder)
                write_record(folder / RECORD, replace(_checked(recipe, folder), key=key))
    if build := find_compiled(recipe, base, cache):
        return build
    raise CheckError(f"{cache.library(key)} is incomplete. Finish copying it, or delete it.")


def _companions(library: Path, facts: elf.ElfFacts) -> dict[str, Path]:
    return kernel_files(library, facts) | tables.files_of(library)


def _host_toolchain() -> list[object]:
    """Return the facts of this machine that affect a build on it."""
    rocm = Path(os.environ.get("ROCM_PATH", "/opt/rocm")).resolve()
    version = rocm / ".info/version"
    compilers = [os.path.realpath(found) for name in ("cc", "c++") if (found := shutil.which(name))]
    variables = [os.environ.get(name) for name in _TOOLCHAIN_VARIABLES]
    return [
        platform.machine(),
        platform.libc_ver(),
        compilers,
        variables,
        str(rocm),
        version.is_file() and version.read_text(),
    ]


def _checked(recipe: Recipe, prefix: Path) -> Build:
    """Return the record of what was installed under `prefix`, if it is what the recipe asked for."""
    found = sorted(prefix.glob(f"lib*/{recipe.library_name}*"))
    if not found:
        raise SourceError(
            f"the build installed no lib/{recipe.library_name}. Check the repository and the library's name."
        )
    library = found[0].resolve()
    if not library.is_relative_to(prefix.resolve()):
        raise SourceError(f"the build installed {found[0].name} as a link to {library}, outside its install folder.")
    facts = elf.read(library)
    markers.check_markers(facts.markers, recipe.cmake)
    built = {target.partition(":")[0] for target in facts.gpu_targets}
    if built and (absent := [target for target in recipe.gpu_targets if target.partition(":")[0] not in built]):
        raise SourceError(
            f"the library has code for {', '.join(sorted(built))} and none for {', '.join(absent)}. "
            "Check that the base's compiler knows that target."
        )
    # A shared library links even with undefined symbols, and then fails when a rank first calls one.
    if undefined := [
        name for name in elf.unversioned_imports(library) if "gdaki" in name.lower() or "__atomic_" in name
    ]:
        raise SourceError(
            f"the library uses {', '.join(undefined[:5])}, which nothing that it links provides. "
            "Build another commit, or link the missing library through the cmake options."
        )
    build = describe(library)
    provenance = {
        "repo": sources.shown(recipe.repo),
        "commit": recipe.commit or "",
        "cmake": " ".join(markers.joined(recipe.cmake)),
        "gpu_targets": ";".join(recipe.gpu_targets),
    }
    inner = str(library.relative_to(prefix.resolve()))
    return replace(build, library=inner, commit=recipe.commit, provenance=provenance | build.provenance)
