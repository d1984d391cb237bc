"""See which library a workload has mapped, and what its trainer's environment holds.

Probing ends with the first step. A mapped file is only opened then, and is hashed once the run is over.
"""

import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import BinaryIO, NamedTuple

from rcclab.host.processes import ProcessReader, Stat, trainers
from rcclab.protocol import Assignment, Probe
from rcclab_analysis.results.records import Library

_SETTLE_SECONDS = 0.1
"""A process that is starting or exiting seems to lack libraries and variables, so it is read again after this long."""


class _ProcessState(NamedTuple):
    env: dict[str, str] | None
    has_library: bool


class Prober:
    def __init__(self, assignment: Assignment, reader: ProcessReader) -> None:
        self._reader, self._watched, self._build = reader, assignment.watched, assignment.build
        self._passed = {*assignment.program.env, *assignment.program.append} & set(assignment.watched)
        own = assignment.build and assignment.build.library
        self._names = (assignment.library_name, *([PurePath(own).name] if own else []))
        self._files: dict[str, BinaryIO | str | None] = {}  # An open file, a hash made inside, or nothing.
        self._seen = Probe()

    def look(self, processes: Sequence[Stat], *, training: bool) -> None:
        """Note the libraries that are mapped now and, once steps are being made, the trainer's state."""
        mapped = {process.id: self._mapped(process.id) for process in processes}
        if not training:
            return
        self._seen = Probe()
        read = [process.id for process in trainers(processes) if mapped[process.id] is not None]
        states = {pid: _ProcessState(self._environment(pid), bool(mapped[pid])) for pid in read}
        if doubtful := [pid for pid, state in states.items() if self._lacks_something(state)]:
            time.sleep(_SETTLE_SECONDS)
            for pid in doubtful:
                env, libraries = self._environment(pid), self._mapped(pid)  # The maps last: they show that it lives.
                if libraries is None:
                    del states[pid]
                else:
                    states[pid] = _ProcessState(env, bool(libraries))
        environments = [state.env for state in states.values() if state.env is not None]
        values = {name: tuple(dict.fromkeys(env.get(name) for env in environments)) for name in self._watched}
        bare = not all(state.has_library for state in states.values())
        self._seen = Probe(training=bool(states), trainer_without_library=bare, env=values if environments else {})

    def finish(self) -> Probe:
        libraries = tuple(self._identify(path, file) for path, file in list(self._files.items()))
        seen = self._seen
        return Probe(
            libraries=libraries,
            training=seen.training,
            trainer_without_library=seen.trainer_without_library,
            env=seen.env,
        )

    def _lacks_something(self, state: _ProcessState) -> bool:
        lacks_variable = state.env is not None and not (state.env and self._passed <= state.env.keys())
        return lacks_variable or (self._build is not None and not state.has_library)

    def _mapped(self, pid: int) -> list[str] | None:
        maps = self._reader.read(pid, "maps")
        if not maps:
            return None
        names = [b"/" + os.fsencode(name) for name in self._names]
        rows = (os.fsdecode(row).split(maxsplit=5) for row in maps.splitlines() if any(name in row for name in names))
        found = {path: span for span, *_, path in rows if PurePath(path).name.startswith(self._names)}
        for path, span in found.items():
            if self._files.get(path) is None:
                self._files[path] = self._open_mapped(pid, path, span)
        return list(found)

    def _open_mapped(self, pid: int, path: str, span: str) -> BinaryIO | str | None:
        # map_files is the very file that is mapped, but needs privilege. A replaced file's path ends in " (deleted)",
        # so the other two ways never hash its successor.
        for candidate in (f"/proc/{pid}/map_files/{span}", f"/proc/{pid}/root{path}"):
            with suppress(OSError):
                return Path(candidate).open("rb")
        printed = self._reader.run_inside(["nice", "sha256sum", "--", path], 60)
        return printed.split()[0].decode().lstrip("\\") if printed else None

    def _environment(self, pid: int) -> dict[str, str] | None:
        block = self._reader.read(pid, "environ") if self._watched else None
        # A process that sets its title writes over this block, and pads it with NULs.
        if block is None or b"\0\0" in block or (block and b"=" not in block):
            return None
        entries = (os.fsdecode(entry).partition("=") for entry in block.split(b"\0"))
        return {name: value for name, _, value in entries}

    def _identify(self, path: str, file: BinaryIO | str | None) -> Library:
        path = path.encode(errors="replace").decode()
        if file is None or isinstance(file, str):
            return Library(path=path, sha256=file, build_id=self._recorded_build_id(file))
        with file:
            digest = hashlib.sha256()
            while block := file.read(1 << 20):
                digest.update(block)
            sha256 = digest.hexdigest()
            return Library(path=path, sha256=sha256, build_id=self._recorded_build_id(sha256) or _build_id(file))

    def _recorded_build_id(self, sha256: str | None) -> str | None:
        return self._build.build_id if self._build and sha256 in self._build.sha256s else None


def _build_id(file: BinaryIO) -> str | None:
    from rcclab.overlay import elf

    file.seek(0)
    return elf.build_id(file)
