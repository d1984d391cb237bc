"""Take a library, with its kernels and tables, out of a wheel or a tar archive.

Only plain files are ever written, so no link can lead a later member outside the folder.
"""

import posixpath
import re
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from rcclab.overlay import elf, space, tables
from rcclab_analysis import compression
from rcclab_analysis.errors import InputError
from rcclab_analysis.wording import printable, some

MOST_BYTES = 16 << 30
_BLOCK = 4096
"""The least room that a file takes."""
_ELF, _ZIP = b"\x7fELF", b"PK"
# zipfile raises RuntimeError for a member that is encrypted, or packed in a way that it does not know.
_ERRORS = (*compression.ERRORS, tarfile.TarError, zipfile.BadZipFile, RuntimeError)


class _Member(NamedTuple):
    name: str
    size: int
    content: IO[bytes] | None = None
    """It can be read until the next member is asked for. A link has none."""
    link: str = ""
    """From the top of the archive."""


def is_archive(file: Path) -> bool:
    head = _head(file)
    return head.startswith((_ZIP, *compression.MAGIC)) or head[257:262] == b"ustar"


def is_elf(file: Path) -> bool:
    return _head(file).startswith(_ELF)


def unpack_library(archive: Path, shown: str, name: str, into: Path) -> Path:
    """Return the archive's one library whose file name is `name`, perhaps with a version."""
    is_library = re.compile(rf"{re.escape(name)}(\.\d+)*").fullmatch
    try:
        links = _unpack(archive, shown, is_library, into)
    except _ERRORS as error:
        if not compression.is_damage(error):
            raise
        raise InputError(f"{shown} is damaged or cut short ({error}). Get it again.") from None
    for link in links:
        if not is_library(posixpath.basename(link)):  # A link to the library is only another name for it.
            _copy_linked(link, links, shown, into)
    files = [file for file in sorted(into.rglob("*")) if is_library(file.name) and file.is_file() and is_elf(file)]
    found = list({elf.sha256(file): file for file in files}.values())  # A wheel has copies in place of links.
    if not found:
        raise InputError(f"{shown} holds no library named {name}. Check the archive, and the sweep's library_name.")
    if len(found) > 1:
        names = some([printable(str(file.relative_to(into))) for file in found])
        raise InputError(f"{shown} holds several different libraries: {names}. Unpack it, and name one.")
    return found[0]


def _unpack(archive: Path, shown: str, is_library: Callable[[str], object], into: Path) -> dict[str, str]:
    """Write the files that belong to a library, and return the links that do."""
    links, most, used = {}, min(MOST_BYTES, shutil.disk_usage(into).free // 2), 0
    for member in _zip_members(archive) if _head(archive).startswith(_ZIP) else _tar_members(archive):
        path = PurePosixPath(member.name)
        if path.is_absolute() or ".." in path.parts:
            raise InputError(f"{shown} holds {member.name!r}, which leads outside it. Do not trust this archive.")
        if not (is_library(path.name) or path.suffix == ".kpack" or tables.is_table(path)):
            continue
        if (used := used + max(member.size, _BLOCK)) > most:
            why = "the limit" if most == MOST_BYTES else "the cache has room for"
            raise InputError(f"{shown} unpacks to more than {why}, which is {space.readable(most)}.")
        if member.content is None:
            links[str(path)] = member.link
            continue
        (into / path).parent.mkdir(parents=True, exist_ok=True)
        with (into / path).open("wb") as file:
            shutil.copyfileobj(member.content, file)
    return links


def _copy_linked(link: str, links: dict[str, str], shown: str, into: Path) -> None:
    target = link
    for _ in links:
        target = posixpath.normpath(links.get(target, target))
    if target.startswith(("/", "../")) or not (into / target).is_file():
        raise InputError(f"{shown} holds {link!r} as a link to {target!r}, which is not a file of the library.")
    if not (into / link).exists():
        (into / link).parent.mkdir(parents=True, exist_ok=True)
        (into / link).hardlink_to(into / target)


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as opened:
        for one in opened.infolist():
            with opened.open(one) as content:
                if stat.S_ISLNK(one.external_attr >> 16):
                    yield _Member(one.filename, 0, link=_beside(one.filename, content.read(_BLOCK).decode("latin-1")))
                elif not one.is_dir():
                    yield _Member(one.filename, one.file_size, content)


def _tar_members(archive: Path) -> Iterator[_Member]:
    with archive.open("rb") as file:
        stream = compression.decompressed(file, _head(archive))
        with tarfile.open(fileobj=stream, mode="r|", bufsize=tarfile.BLOCKSIZE * 64) as opened:
            for one in opened:
                if one.isfile():
                    yield _Member(one.name, one.size, opened.extractfile(one))
                elif one.issym() or one.islnk():
                    yield _Member(one.name, 0, link=_beside(one.name, one.linkname) if one.issym() else one.linkname)
            # tarfile takes a cut between two members for the end. A whole archive ends in a second block of zeros.
            if not opened.fileobj or opened.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("its end is missing")
        stream.read(1 << 20)  # The checksum is at the end, after the padding.


def _beside(name: str, target: str) -> str:
    return posixpath.join(posixpath.dirname(name), target)


def _head(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.read(tarfile.BLOCKSIZE)
