"""An arm's library as a file: copied from the user's, or compiled once and kept in the cache."""

import hashlib
import json
import os
import platform
import shutil
import tarfile
import tempfile
from pathlib import Path

from msgspec.structs import replace

from rcclab.host.lock import locked
from rcclab.host.shipped import shipped
from rcclab.launch import Recipe
from rcclab.overlay import elf, markers, sources
from rcclab.overlay.blame import SourceError
from rcclab.overlay.cache import RECORD, Cache, filling, lock_file, mark_used
from rcclab.overlay.engine import PROXY_VARIABLES, Engine, Image, Job
from rcclab.overlay.swap import kernel_files
from rcclab_analysis.errors import CheckError, InputError
from rcclab_analysis.results.files import read_record, write_record
from rcclab_analysis.results.records import Build

_SCRIPT = "build-library.sh"
# Sources go in and the install comes out as streams: a mount would fail on NFS with root_squash, and an image layer
# would hold the whole build tree. The trap is there because a container's first process ignores signals otherwise.
_IN_CONTAINER = (
    "set -e; trap 'exit 143' TERM INT; mkdir /tmp/rcclab; tar -x --no-same-owner -C /tmp/rcclab; "
    f"bash /tmp/rcclab/{_SCRIPT} --install-tools /opt/rccl >&2 & wait $!; tar -c -C /opt/rccl ."
)
_TOOLCHAIN_VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "CMAKE_PREFIX_PATH", "ONLY_FUNCS")


def digest(*inputs: object, recipes: tuple[str, ...] = ()) -> str:
    """Return the key of some inputs, and of the files of overlays/ that act on them."""
    files = [elf.sha256(shipped("overlays") / name) for name in recipes]
    return hashlib.sha256(json.dumps([inputs, files], sort_keys=True).encode()).hexdigest()


def describe(path: Path) -> Build:
    """Return the record of a library file, whose key is its content and that of its kernels."""
    facts = elf.read(path)
    kernels = {relative: elf.sha256(file) for relative, file in kernel_files(path, facts).items()}
    return Build(
        key=digest(facts.sha256, kernels) if kernels else facts.sha256,
        library=str(path),
        sha256s=(facts.sha256,),
        build_id=facts.build_id,
        fault_injection=markers.has_fault_injection(facts.markers),
        provenance={"library_sha256": facts.sha256},
    )


def copy_library(path: Path, into: Path) -> Build:
    """Copy a library to `into/<hash>/` under its soname, so that rebuilding the original cannot change a sweep."""
    facts, original = elf.read(path), describe(path)
    kernels = kernel_files(path, facts)
    depth = max((Path(relative).parts.count("..") for relative in kernels), default=0)
    inner = Path(*["lib"] * depth, Path(facts.soname or path.name).name)
    entry = into.absolute() / original.key[:16]
    if not (entry / inner).is_file():
        with filling(entry) as folder:
            for relative, file in {inner.name: path, **kernels}.items():
                place = Path(os.path.normpath(folder / inner.parent / relative))
                place.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, place)
            if describe(folder / inner).key != original.key:
                raise InputError(f"{path} changed while it was being copied. Try again when its build has ended.")
    return replace(original, library=str(entry / inner))


def compiled_key(recipe: Recipe, base: Image | None) -> str:
    """Return the cache key. It leaves out the repository's address, since a commit is the same wherever it is from."""
    options = (recipe.commit, markers.joined(recipe.cmake), sorted(recipe.gpu_targets), recipe.library_name)
    return digest(base.id if base else _host_toolchain(), options, recipes=(_SCRIPT,))


def find_compiled(recipe: Recipe, base: Image | None, cache: Cache) -> Build | None:
    entry = cache.library(compiled_key(recipe, base))
    build = read_record(entry / RECORD, Build)
    if not (build and build.library and (entry / build.library).is_file()):
        return None
    mark_used(entry)
    return replace(build, library=str(entry / build.library))


def compiled(recipe: Recipe, base: Image | None, cache: Cache, engine: Engine, job: Job) -> Build:
    """Return the recipe's library, after compiling it in the base image or on this machine if the cache lacks it."""
    assert recipe.commit
    key = compiled_key(recipe, base)
    with locked(lock_file(cache.library(key))):
        if not find_compiled(recipe, base, cache):
            job.say(f"compiling {recipe.commit} of {sources.shown(recipe.repo)}")
            source = sources.checkout(recipe.repo, recipe.commit, cache.path, proxy=job.proxy, submodules=True)
            with filling(cache.library(key)) as folder:
                _compile(recipe, source, folder, base, engine, job)
                build = _checked(recipe, folder)
                write_record(folder / RECORD, replace(build, key=key))
    if build_found := find_compiled(recipe, base, cache):
        return build_found
    raise CheckError(f"{cache.library(key)} is incomplete. Finish copying it, or delete it.")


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


def _compile(recipe: Recipe, source: Path, prefix: Path, base: Image | None, engine: Engine, job: Job) -> None:
    with tempfile.TemporaryDirectory(prefix="rcclab-build-") as scratch:
        context = Path(scratch, "context")
        context.mkdir()
        shutil.copy(shipped("overlays") / _SCRIPT, context)
        (context / "cmake-options").write_text("".join(f"{word}\n" for word in markers.joined(recipe.cmake)))
        (context / "gpu-targets").write_text(";".join(sorted(recipe.gpu_targets)))
        if base is None:
            shutil.copytree(source, context / "source", symlinks=True)
            job.run(["bash", str(context / _SCRIPT), str(prefix)])
            return
        with Path(scratch, "in.tar").open("w+b") as sent, Path(scratch, "out.tar").open("w+b") as received:
            with tarfile.open(fileobj=sent, mode="w") as inputs:
                inputs.add(context, ".")
                inputs.add(source, "source")
            sent.seek(0)
            options = ["--rm", "--interactive", "--network=host", "--user=0", "--log-driver=none", "--entrypoint=bash"]
            options += [f"--env={name}" for name in PROXY_VARIABLES]
            job.run([engine.program, "run", *options, base.id, "-c", _IN_CONTAINER], stdin=sent, stdout=received)
            received.seek(0)
            with tarfile.open(fileobj=received) as installed:
                installed.extractall(prefix, filter="data")


def _checked(recipe: Recipe, prefix: Path) -> Build:
    """Return the record of what was installed under `prefix`, if it is what the recipe asked for."""
    markers.check_all_used((prefix / "build.log").read_text(errors="replace"), recipe.cmake)
    found = sorted(prefix.glob(f"lib*/{recipe.library_name}*"))
    if not found:
        raise SourceError(
            f"the build installed no lib/{recipe.library_name}. Check the repository and the library's name."
        )
    library = found[0].resolve()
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
