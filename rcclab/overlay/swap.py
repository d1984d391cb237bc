"""Replace every copy of a library in a tree, and check with the tree's loader that nothing broke."""

import glob
import os
import re
import shutil
import sysconfig
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from msgspec import Struct

from rcclab.host import commands
from rcclab.overlay import elf, kernels, tables
from rcclab.overlay.blame import SourceError
from rcclab.overlay.elf import ElfFacts, NotALibraryError, SearchPath
from rcclab.overlay.engine import Engine
from rcclab.overlay.trees import Tree, container_tree
from rcclab_analysis.errors import CheckError

_AMD_SMI = "libamd_smi.so."
_HIP = "libamdhip64.so"

Listing = dict[PurePosixPath, bool]


class Swapped(Struct, frozen=True, kw_only=True):
    copies: dict[str, str]
    """The sha256 of each replaced file, by path."""
    bridges: tuple[str, ...]
    notes: tuple[str, ...]
    table_folders: tuple[str, ...] = ()
    """The folders that now hold the new library's tuning tables, and no others."""


def swap(library: Path, tree: Tree, name: str, scratch: Path, *, whole_install: bool = False) -> Swapped:
    """Swap `library` for each `name*` in the tree. After an error the caller must drop or undo the tree's changes.

    `whole_install` says that all the files of the library's build lie beside it.
    """
    candidate, itself = elf.read(library), PurePosixPath(library.resolve())
    listing = tree.find(f"{glob.escape(name)}*", f"{_AMD_SMI}*", f"{_HIP}*", "*.kpack", *tables.PATTERNS)
    targets, notes = copies(tree, name, listing)
    targets = {path: facts for path, facts in targets.items() if tree.real(path) != itself}
    if not targets:
        raise _no_targets(tree, name)
    before = {path: unresolved(tree, path) for path in targets}
    if candidate.kpack:
        _check_runtime(tree, listing)
        _put_kernels(tree, kernel_files(library, candidate), candidate.kpack, targets, listing, scratch)
    hashes = {}
    for search_path in {facts.search_path for facts in targets.values()}:
        patched = _with_search_path(library, candidate, search_path, scratch / "patched")
        digest = elf.sha256(patched)
        for path in (path for path, facts in targets.items() if facts.search_path == search_path):
            tree.put(path, patched)
            hashes[str(path)] = digest
    after = {path: unresolved(tree, path) for path in targets}
    if bridges := _bridge(tree, after, targets, listing):
        after = {path: unresolved(tree, path) for path in targets}
    if broken := [f"  {path}: {', '.join(sorted(new))}" for path in targets if (new := after[path] - before[path])]:
        raise SourceError(
            "\n".join([f"the swap was undone, since {tree.name} could no longer load these libraries:", *broken])
            + "\nBuild the library against the same base, or add what it needs to the base."
        )
    changed = _swap_tables(library, tree, targets, listing, whole_install)
    notes += _differences(candidate, targets.values()) + _stray_links(tree, name, listing, itself) + changed.notes
    return Swapped(
        copies=dict(sorted(hashes.items())),
        bridges=tuple(bridges),
        notes=tuple(notes),
        table_folders=tuple(sorted(map(str, changed.folders))),
    )


def check_ready(image_name: str, engine: Engine, image_id: str, name: str) -> None:
    """Raise CheckError if a swap in this image would fail whatever the new library is."""
    with container_tree(image_name, engine, image_id) as tree:
        targets, _ = copies(tree, name)
        if not targets:
            raise _no_targets(tree, name)
        for path in targets:
            unresolved(tree, path)
    _patchelf("--version")


def _no_targets(tree: Tree, name: str) -> CheckError:
    return CheckError(
        f"{tree.name} holds no {name}* to replace; links do not count. Check the location, and the library's name."
    )


def _swap_tables(
    library: Path, tree: Tree, targets: Iterable[PurePosixPath], listing: Listing, whole_install: bool
) -> tables.Changes:
    own = {PurePosixPath(file.resolve()) for file in tables.files_of(library).values()}  # It may lie in the tree.
    present = [path for path in listing if path not in own or tree.content(path) != Path(path)]
    changes = tables.changes(library, {path.parent for path in targets}, present, whole_install=whole_install)
    for path in changes.removed:
        tree.remove(path)
    for path, file in changes.put.items():
        tree.put(path, file)
    return changes


def copies(tree: Tree, name: str, listing: Listing | None = None) -> tuple[dict[PurePosixPath, ElfFacts], list[str]]:
    """Return each real copy of a library in the tree, and a note on each other file that has such a name."""
    found, notes = {}, []
    for path, is_link in (tree.find(f"{glob.escape(name)}*") if listing is None else listing).items():
        if path.name.startswith(name) and not is_link:
            try:
                found[path] = elf.read(tree.content(path), str(path))
            except NotALibraryError:
                notes.append(f"{path} is not a shared library, and was left alone")
    return found, notes


def unresolved(tree: Tree, path: PurePosixPath) -> set[str]:
    """Return the sonames, and the symbol versions within them, that the loader cannot find for a library."""
    done = tree.trace(path)
    output = done.stdout + done.stderr
    missing = set(re.findall(r"^\s*(\S+) => not found$", output, re.MULTILINE))
    versions = re.findall(r"([^/\s]+): version `(\S+)' not found", output)
    if done.returncode and not versions:
        raise CheckError(f"the loader of {tree.name} could not check {path}: {output.strip() or done.returncode}")
    return missing | {f"{soname} version {version}" for soname, version in versions}


def kernel_files(library: Path, facts: ElfFacts) -> dict[str, Path]:
    """Return the kpack files that must travel with a library, by their path from its folder."""
    files = kernels.kpack_files(library, facts.kpack)
    if facts.kpack and not files:
        raise SourceError(
            f"{library} is a kpack build, and its kernels are not beside it ({', '.join(facts.kpack)}). "
            "Name the library inside its whole install tree."
        )
    return files


def _with_search_path(library: Path, facts: ElfFacts, wanted: SearchPath | None, patched: Path) -> Path:
    if facts.search_path == wanted:
        return library
    shutil.copyfile(library, patched)
    _patchelf("--remove-rpath", patched)
    if wanted:
        kind = ["--force-rpath"] if wanted.kind == "RPATH" else []
        for value in [wanted.value] if wanted.value else ["/", ""]:  # patchelf will empty a tag, but not add one empty.
            _patchelf(*kind, "--set-rpath", value, patched)
    if (got := elf.read(patched).search_path) != wanted:
        raise CheckError(f"patchelf gave the search path {got} instead of {wanted}. Upgrade patchelf.")
    return patched


def _patchelf(*words: str | Path) -> None:
    # Its wheel installs beside this Python, which a job or cron may not have on PATH.
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user"), *os.get_exec_path()]
    program = shutil.which("patchelf", path=os.pathsep.join(folders))
    if program is None:
        raise CheckError("patchelf is not installed. Run `pip install patchelf`.")
    commands.output([program, *words], timeout=None)


def _bridge(
    tree: Tree, missing: dict[PurePosixPath, set[str]], targets: dict[PurePosixPath, ElfFacts], listing: Listing
) -> list[str]:
    """Link a missing amd_smi soname to the highest version present. This is known to be safe for no other library."""
    numbered = re.compile(rf"{re.escape(_AMD_SMI)}(\d+(?:\.\d+)*)")
    versions = {path: match[1] for path in listing if (match := numbered.fullmatch(path.name))}
    ascending = sorted(versions, key=lambda path: [int(part) for part in versions[path].split(".")])
    highest = {path.parent: path.name for path in ascending}
    links: dict[PurePosixPath, str] = {}
    for path, sonames in missing.items():
        for soname in filter(numbered.fullmatch, sonames):
            own = targets[path].search_path
            entries = re.sub(r"\$ORIGIN|\$\{ORIGIN\}", "\0", own.value).split(":") if own else []
            searched = {os.path.normpath(entry.replace("\0", str(path.parent))) for entry in entries}
            # If no folder is on the library's own search path, link in all, since we cannot tell which is read.
            folders = [folder for folder in highest if str(folder) in searched] or list(highest)
            links |= {folder / soname: highest[folder] for folder in folders if folder / soname not in listing}
    for link, target in links.items():
        tree.link(link, target)
    return [f"{link} -> {target}" for link, target in sorted(links.items())]


def _check_runtime(tree: Tree, listing: Listing) -> None:
    runtimes = [path for path, is_link in listing.items() if path.name.startswith(_HIP) and not is_link]
    if runtimes and not any(b"kpack" in tree.content(path).read_bytes() for path in runtimes):
        raise SourceError(
            f"the library is a kpack build, and {runtimes[0]} is older than kpack and would crash on it. "
            "Use a newer base, or a build that holds its own kernels."
        )


def _put_kernels(
    tree: Tree,
    files: dict[str, Path],
    patterns: Iterable[str],
    targets: Iterable[PurePosixPath],
    listing: Listing,
    scratch: Path,
) -> None:
    """Put the kernels where each copy will look. Stock kernels for other GPUs are emptied, or it would run those."""
    empty = scratch / "empty"
    empty.touch()
    wanted: dict[PurePosixPath, Path] = {}
    for folder in sorted({path.parent for path in targets}):
        wanted = dict.fromkeys(kernels.kpack_among(listing, folder, patterns), empty) | wanted
        wanted |= {PurePosixPath(os.path.normpath(folder / relative)): file for relative, file in files.items()}
    for path, file in wanted.items():
        tree.put(path, file)


def _differences(candidate: ElfFacts, targets: Iterable[ElfFacts]) -> list[str]:
    notes = set()
    for old in targets:
        if old.soname != candidate.soname:
            notes.add(f"the soname changes from {old.soname} to {candidate.soname}")
        for need in set(old.needs) - set(candidate.needs):
            if need.startswith("librocm_smi64.so"):
                notes.add(
                    f"the old library brought in {need} and the new one does not. If importing torch fails on "
                    f"rsmi_init, run `patchelf --add-needed {need}` on the new one"
                )
    return sorted(notes)


def _stray_links(tree: Tree, name: str, listing: Listing, library: PurePosixPath) -> list[str]:
    ends = {path: tree.real(path) for path, is_link in listing.items() if is_link and path.name.startswith(name)}
    return [
        f"the link {path} leads to {end}, which was not swapped"
        for path, end in ends.items()
        if end != library and not (end in listing and end.name.startswith(name))
    ]
