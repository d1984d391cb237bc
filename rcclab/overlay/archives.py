"""Image archives that share layers. A base is stored whole, and an arm's archive holds only what its parent lacks.

An archive is what `docker save` writes. Members are compared by content, since engines name them in different ways.
An archive with no LAYERING beside it is whole.
"""

import io
import json
import os
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from msgspec import Struct

from rcclab.overlay.cache import ARCHIVE, LAYERING
from rcclab_analysis.results.files import read_record

_CHUNK = 1 << 20
_SMALLEST_SHARED = 1 << 16
"""Smaller members are the manifest and configuration, or not worth a reference."""


class Layering(Struct, frozen=True, kw_only=True):
    """How to complete an arm's archive."""

    parent: str
    """The parent's entry, from the top of the cache."""
    parent_id: str
    shared: dict[str, str]
    """Each member that was left out, and its name in the parent's archive."""
    mounts: tuple[str, ...] | None = None
    """The top layer's files and folders that turn the parent into this image. None if mounts cannot do that."""


class _Member(NamedTuple):
    archive: Path
    offset: int
    size: int


def layering(archive: Path) -> Layering | None:
    return read_record(archive.with_name(LAYERING), Layering)


def lineage(archive: Path) -> list[Path]:
    """Return an archive, then its parent's and so on: all that loading it may read."""
    own = layering(archive)
    return [archive, *lineage(parent_archive(archive, own))] if own else [archive]


def parent_archive(archive: Path, own: Layering) -> Path:
    return archive.parents[2] / own.parent / ARCHIVE


def whole_size(archive: Path) -> int:
    return sum(member.size for member in _members(archive).values())


def write_difference(saved: IO[bytes], parent: Path, target: IO[bytes]) -> dict[str, str]:
    """Copy the stream `saved` to `target`, less the members that `parent` has. Return `Layering.shared`."""
    known, shared = _members(parent), {}
    with tarfile.open(fileobj=saved, mode="r|", bufsize=_CHUNK) as source, _writing(target) as thin:
        for info in source:
            content = source.extractfile(info) if info.isfile() else None
            alike = {name: one for name, one in known.items() if one.size == info.size >= _SMALLEST_SHARED}
            if content and alike:
                same, content = _compare(content, alike)
                if same:
                    shared[info.name] = same
                    continue
            thin.addfile(info, content)
    return shared


def write_whole(archive: Path, target: IO[bytes]) -> None:
    """Write the archive that the engine saved, with the shared members back in it."""
    members, own = _members(archive), layering(archive)
    with _writing(target) as whole, tarfile.open(archive) as thin:
        for info in thin:
            whole.addfile(info, thin.extractfile(info) if info.isfile() else None)
        for name in own.shared if own else ():
            info = tarfile.TarInfo(name)
            info.size = members[name].size
            with _opened(members[name]) as content:
                whole.addfile(info, content)


def unpack_mounts(archive: Path, mounts: tuple[str, ...], folder: Path) -> None:
    """Write the top layer's content of each mount to `folder/N`. A mount that is no file in it is a folder."""
    with tarfile.open(archive) as image:
        top = json.load(_content(image, "manifest.json"))[0]["Layers"][-1]
        with tarfile.open(fileobj=_content(image, top)) as layer:
            files = {"/" / PurePosixPath(info.name): info for info in layer if info.isfile() or info.islnk()}
            for number, mount in enumerate(map(PurePosixPath, mounts)):
                place = folder / str(number)
                inside = {place / path.name: info for path, info in files.items() if path.parent == mount}
                if mount not in files:
                    place.mkdir()
                for file, info in ({place: files[mount]} if mount in files else inside).items():
                    if not file.name.startswith(".wh."):  # The engine's marks for deleted files.
                        with file.open("wb") as copy:
                            shutil.copyfileobj(_content(layer, info.name), copy)
                        file.chmod(info.mode & 0o755 | 0o444)


def _members(archive: Path) -> dict[str, _Member]:
    with tarfile.open(archive, "r:") as file:
        members = {info.name: _Member(archive, info.offset_data, info.size) for info in file if info.isfile()}
    if own := layering(archive):
        inherited = _members(parent_archive(archive, own))
        if not inherited.keys() >= set(own.shared.values()):
            raise tarfile.ReadError(f"{own.parent} no longer holds the layers that it shares")
        members |= {name: inherited[theirs] for name, theirs in own.shared.items()}
    return members


def _compare(content: IO[bytes], alike: dict[str, _Member]) -> tuple[str | None, IO[bytes]]:
    """Return the name of the member that equals `content`, or else a stream that gives `content` from its start."""
    with ExitStack() as stack:
        equal, done = {name: stack.enter_context(_opened(member)) for name, member in alike.items()}, 0
        while chunk := content.read(_CHUNK):
            last = next(iter(equal))
            if not (equal := {name: file for name, file in equal.items() if file.read(len(chunk)) == chunk}):
                return None, io.BufferedReader(_Replay(alike[last]._replace(size=done), chunk, content))
            done += len(chunk)
        return next(iter(equal)), content


class _Replay(io.RawIOBase):
    """A stream whose start was consumed: it gives the equal start of a member, the chunk that differed, the rest."""

    def __init__(self, start: _Member, chunk: bytes, rest: IO[bytes]):
        self._start, self._streams = start, [io.BytesIO(chunk), rest]

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        archive, offset, size = self._start
        if size:
            with _opened(self._start) as file:
                data = file.read(min(len(buffer), size))
            self._start = _Member(archive, offset + len(data), size - len(data))
        else:
            data = self._streams[0].read(len(buffer)) or self._streams[1].read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def _opened(member: _Member) -> Iterator[IO[bytes]]:
    with member.archive.open("rb") as file:
        file.seek(member.offset, os.SEEK_SET)
        yield file


def _writing(target: IO[bytes]) -> tarfile.TarFile:
    archive = tarfile.open(fileobj=target, mode="w|", bufsize=_CHUNK)  # noqa: SIM115
    archive.copybufsize = _CHUNK  # type: ignore[attr-defined]
    return archive


def _content(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    if content := archive.extractfile(name):
        return content
    raise tarfile.ReadError(f"{name} is not a file")
