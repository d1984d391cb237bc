"""The libraries of processes that have no probe. A file is opened when it is seen, and hashed after the run."""

import hashlib
import re
from contextlib import suppress
from functools import cache
from io import BufferedReader
from pathlib import Path, PurePath

from rcclab.host.processes import ProcessReader
from rcclab.probe.inside.libraries import in_maps
from rcclab.probe.report import MappedLibrary
from rcclab.protocol import Assignment

_MOST_LINKS = 40

Held = BufferedReader | str | None
"""An open file, a hash that was made inside the container, or nothing."""


def library_pattern(assignment: Assignment) -> str:
    """Return a regular expression for the start of the library's file name."""
    own = assignment.build and assignment.build.library
    stem = re.escape(assignment.library_name.partition(".so")[0])
    bundled = rf"{stem}-[0-9a-f]{{8}}\.so"  # As a wheel renames the copy that it carries.
    return "|".join((bundled, re.escape(assignment.library_name), *([re.escape(PurePath(own).name)] if own else [])))


class MappedFiles:
    def __init__(self, assignment: Assignment, reader: ProcessReader) -> None:
        self._reader, self._build = reader, assignment.build
        self._names = {library_pattern(assignment)}
        self._held: dict[str, Held] = {}
        self.library = cache(self._identify)

    def mapped_by(self, pid: int) -> list[str] | None:
        """Return the paths of the libraries that a process has mapped, or None if it cannot be read."""
        maps = self._reader.read(pid, "maps")
        if not maps or b"[stack]" not in maps:  # The stack comes last, so without it the process ended meanwhile.
            return None
        found = in_maps("|".join(sorted(self._names)), maps)
        for path, span in found.items():
            # map_files is the very file that is mapped, but needs privilege. A replaced file's path ends in
            # " (deleted)", so the other ways never hash its successor.
            self._hold(path, f"/proc/{pid}/map_files/{span}", f"/proc/{pid}/root{path}")
        return list(found)

    def hold_named(self, pid: int, path: str) -> None:
        """Open the file that a process knows by `path`, which may be relative, or lead through links.

        From now on a mapped file of that name counts as the library, whatever the name is.
        """
        on_host = []
        with suppress(OSError):
            on_host.append(_resolved(f"/proc/{pid}/root", PurePath(Path(f"/proc/{pid}/cwd").readlink(), path)))
        self._names |= {re.escape(name) for one in (path, *on_host) if ".so" in (name := PurePath(one).name)}
        self._hold(path, *on_host)

    def _hold(self, path: str, *on_host: str) -> None:
        if self._held.get(path) is None:
            self._held[path] = self._open(path, on_host)

    def _open(self, path: str, on_host: tuple[str, ...]) -> Held:
        for candidate in on_host:
            with suppress(OSError):
                if Path(candidate).is_file():
                    return Path(candidate).open("rb")
        printed = self._reader.run_inside(["nice", "sha256sum", "--", path], 60)
        return printed.split()[0].decode().lstrip("\\") if printed else None

    def _identify(self, path: str) -> MappedLibrary:
        """Hash and close the file that is held for a path."""
        file, shown = self._held.get(path), path.encode(errors="replace").decode()
        if file is None or isinstance(file, str):
            return MappedLibrary(path=shown, sha256=file, build_id=self._recorded_build_id(file))
        with file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            return MappedLibrary(path=shown, sha256=sha256, build_id=self._recorded_build_id(sha256) or _build_id(file))

    def _recorded_build_id(self, sha256: str | None) -> str | None:
        return self._build.build_id if self._build and sha256 in self._build.sha256s else None


def _resolved(root: str, path: PurePath) -> str:
    """Follow links as a process whose root is `root` would. The kernel would take an absolute one to the host's."""
    done, rest, links = PurePath("/"), list(path.parts), 0
    while rest and links < _MOST_LINKS:
        part = rest.pop(0)
        here = done.parent if part == ".." else done / part
        if part != "/" and (link := Path(f"{root}{here}")).is_symlink() and here.name:
            rest, links = [*link.readlink().parts, *rest], links + 1
        else:
            done = here
    return f"{root}{done}"


def _build_id(file: BufferedReader) -> str | None:
    from rcclab.overlay import elf

    file.seek(0)
    return elf.build_id(file)
