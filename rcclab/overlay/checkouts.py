"""An arm's `source`: pin it, give the sweep a copy of its checkout, and start the arm's programs there."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from rcclab.launch import RUNTIMES, Launch, Mount, Program, Source
from rcclab.overlay import sources
from rcclab.overlay.cache import Cache, filling
from rcclab_analysis.errors import InputError
from rcclab_analysis.results.layout import Folder

_PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg")


def pin(source: Source, cache: Cache) -> Source:
    folder = Path(source.repo)
    if folder.is_dir() and not any((folder / name).exists() for name in (".git", "HEAD")):
        top = next((above for above in folder.parents if (above / ".git").exists()), None)
        fix = f"Set it to {top}, and workload.workdir to {folder.relative_to(top)}." if top else "Name one."
        raise InputError(f"source.repo is {folder}, which is not the top of a git repository. {fix}")
    return replace(source, commit=sources.resolve(source.repo, source.commit, cache))


def fetch(source: Source, cache: Cache) -> Path:
    return sources.checkout(source.repo, pin(source, cache).commit, cache, submodules=True)


def copy_missing(folder: Folder, launch: Launch) -> None:
    """Trainers write beside their code. In the cache, one sweep's checkpoints and edits would reach the next."""
    for arm in launch.arms:
        if arm.source and not folder.checkout(arm.source.commit).is_dir():
            cached = fetch(arm.source, Cache.of(launch))
            with filling(folder.checkout(arm.source.commit)) as copy:
                shutil.copytree(cached, copy, symlinks=True, dirs_exist_ok=True)


def started_in(launch: Launch, checkout: Callable[[Source], Path]) -> Launch:
    """Return the launch as it is run, given each source's folder. That is not stored, so the results can be moved."""
    folders = [checkout(arm.source) if arm.source else None for arm in launch.arms]
    if not any(folders):
        return launch
    contained = RUNTIMES[launch.runtime].has_container
    mounts = [Mount(source=str(one), target=str(one)) for one in dict.fromkeys(folders) if one and contained]

    def moved(program: Program, folder: Path) -> Program:
        searched = filter(None, [*map(str, _import_folders(folder)), program.prepend.get("PYTHONPATH")])
        return replace(
            program,
            checkout=str(folder),
            workdir=os.path.normpath(folder / (program.workdir or ".")),
            prepend=program.prepend | {"PYTHONPATH": ":".join(searched)},
            # A container's root would leave files that the user cannot delete.
            env=({"PYTHONDONTWRITEBYTECODE": "1"} if contained else {}) | program.env,
        )

    cells = []
    for spec in launch.cells:
        both = zip(spec.programs, folders, strict=True)
        cells.append(replace(spec, programs=tuple(moved(one, folder) if folder else one for one, folder in both)))
    container = replace(launch.container, mounts=(*launch.container.mounts, *mounts))
    return replace(launch, container=container, cells=tuple(cells))


def started_in_copies(launch: Launch, folder: Folder) -> Launch:
    return started_in(launch, lambda source: folder.checkout(source.commit).resolve())


def _import_folders(checkout: Path) -> list[Path]:
    """In a project that is not packaged, `src` is imported by that name, and its modules would hide others."""
    source = checkout / "src"
    packaged = any((checkout / name).is_file() for name in _PACKAGING) and not (source / "__init__.py").exists()
    return [checkout, source] if packaged and source.is_dir() else [checkout]


def compared_files(folder: Folder, launch: Launch) -> dict[str, bool]:
    """Return `Launch.source_files`. Beside an arm with no source, any file may differ."""
    commits = {arm.source.commit for arm in launch.arms if arm.source}
    trees = [sources.tracked_files(folder.checkout(commit), commit) for commit in commits]
    every = set().union(*trees)
    shared = every.intersection(*trees) if all(arm.source for arm in launch.arms) else set()
    differing = {path for path, _ in every - shared}
    paths = sorted({path for path, _ in every if path.isprintable()})
    commands = {(one.workdir or ".", one.argv) for spec in launch.cells for one in spec.programs} if commits else set()
    named = {os.path.normpath(Path(start, word.rpartition("=")[2])) for start, argv in commands for word in argv}
    return {path: path in differing for path in paths if path in differing or path in named or path.endswith(".py")}


def check_programs(folder: Folder, launch: Launch) -> None:
    """Refuse what would run other code than the arms' commits, or could not start in them."""
    arms = [(index, arm.name, arm.source) for index, arm in enumerate(launch.arms) if arm.source]
    copies = [folder.checkout(source.commit) for _, _, source in arms]
    differing = [path for path, differs in launch.source_files.items() if differs]
    for index, name, source in arms:
        for program in {repr(spec.programs[index]): spec.programs[index] for spec in launch.cells}.values():
            for inner in _in_work_tree(program, source.repo):
                if any(inner in (".", path) or path.startswith(f"{inner}/") for path in differing):
                    raise InputError(
                        f"{name} names {os.path.normpath(Path(source.repo, inner))}, which is in your work tree, so it "
                        f"would not run its own commit. The workload starts in the checkout: write {inner} instead."
                    )
            scripts = [word for word in program.argv if re.fullmatch(r"[\w.][\w./-]{,200}\.(py|sh)", word)]
            for inner in (os.path.normpath(Path(program.workdir or ".", word)) for word in (".", *scripts)):
                expected = inner == program.workdir or Path(source.repo, inner).is_file()
                if expected and not any((copy / inner).exists() for copy in copies):
                    raise InputError(f"commit {source.commit[:12]} of {name} has no {inner}. Commit it.")


def _in_work_tree(program: Program, repo: str) -> Iterator[str]:
    """Yield each path in the repository's own folder that the program names, from the top of that folder."""
    tops = "|".join(map(re.escape, {repo, os.path.realpath(repo)}))
    pattern = re.compile(rf"""(?<![\w./-])(?:{tops})(/[^\s:;,'"&|)]*)?(?![\w.-])""")
    variables = [(name, text) for one in (program.env, program.prepend, program.append) for name, text in one.items()]
    for name, text in [*(("PATH", word) for word in program.argv), *variables]:
        for inner in pattern.findall(text):
            # A variable that names the whole folder, and is no search path, most often says where to write.
            if inner.strip("/") or name.endswith("PATH"):
                yield os.path.normpath(inner.strip("/"))
