"""See which library a workload has mapped, and what its trainer's environment holds.

The looks end with the first step. A mapped file is only opened then, and hashed once the run is over.
"""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import BinaryIO

from rcclab.protocol import Assignment, Probe
from rcclab.rank.processes import ProcessReader, Stat, trainers
from rcclab_analysis.errors import RcclabError
from rcclab_analysis.results.records import Library


class Prober:
    def __init__(self, assignment: Assignment, reader: ProcessReader) -> None:
        self._reader, self._watched, self._build = reader, assignment.watched, assignment.build
        own = assignment.build and assignment.build.library
        self._names = (assignment.library_name, *([PurePath(own).name] if own else []))
        self._files: dict[str, BinaryIO | str | None] = {}  # An open file, a hash made inside, or nothing.
        self._seen = Probe()

    def look(self, processes: Sequence[Stat], *, training: bool) -> None:
        """Note the libraries that are mapped now and, once steps are being made, the trainer's state."""
        mapped = {process.id: self._mapped(process.id) for process in processes}
        read = [process.id for process in trainers(processes) if mapped[process.id] is not None]
        if not training or not read:
            return
        environments = [env for pid in read if self._watched and (env := self._environment(pid)) is not None]
        values = {name: tuple(dict.fromkeys(env.get(name) for env in environments)) for name in self._watched}
        bare = any(not mapped[pid] for pid in read)
        self._seen = Probe(training=True, trainer_without_library=bare, env=values if environments else {})

    def finish(self) -> Probe:
        libraries = tuple(self._identify(path, file) for path, file in list(self._files.items()))
        seen = self._seen
        return Probe(
            libraries=libraries,
            training=seen.training,
            trainer_without_library=seen.trainer_without_library,
            env=seen.env,
        )

    def _mapped(self, pid: int) -> list[str] | None:
        maps = self._reader.read(pid, "maps")
        if not maps:
            return None
        names = [b"/" + os.fsencode(name) for name in self._names]
        rows = (os.fsdecode(row).split(maxsplit=5) for row in maps.splitlines() if any(name in row for name in names))
        found = {path: span for span, *_, path in rows if PurePath(path).name.startswith(self._names)}
        for path, span in found.items():
            if self._files.get(path) is None:
                self._files[path] = self._hold(pid, path, span)
        return list(found)

    def _hold(self, pid: int, path: str, span: str) -> BinaryIO | str | None:
        # map_files is the very file that is mapped, but needs privilege. A replaced file's path ends in " (deleted)",
        # so the other two ways never hash its successor.
        for candidate in (f"/proc/{pid}/map_files/{span}", f"/proc/{pid}/root{path}"):
            with suppress(OSError):
                return Path(candidate).open("rb")
        printed = self._reader.run_inside(["nice", "sha256sum", "--", path], 60)
        return printed.split()[0].decode().lstrip("\\") if printed else None

    def _environment(self, pid: int) -> dict[str, str] | None:
        block = self._reader.read(pid, "environ")
        # A process that sets its title writes over this block, and pads it with NULs.
        if block is None or b"\0\0" in block or (block and b"=" not in block):
            return None
        entries = (os.fsdecode(entry).partition("=") for entry in block.split(b"\0"))
        return {name: value for name, _, value in entries}

    def _identify(self, path: str, file: BinaryIO | str | None) -> Library:
        path = path.encode(errors="replace").decode()
        if file is None or isinstance(file, str):
            return Library(path=path, sha256=file)
        with file:
            digest = hashlib.sha256()
            while block := file.read(1 << 20):
                digest.update(block)
            if self._build and self._build.build_id and digest.hexdigest() in self._build.sha256s:
                return Library(path=path, sha256=digest.hexdigest(), build_id=self._build.build_id)
            return Library(path=path, sha256=digest.hexdigest(), build_id=_build_id(file))


def _build_id(file: BinaryIO) -> str | None:
    from rcclab.overlay import elf

    file.seek(0)
    with suppress(RcclabError):
        return elf.build_id(file)
    return None
