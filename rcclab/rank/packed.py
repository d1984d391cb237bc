"""Look for secrets inside compressed files and archives, where blanking the file's own bytes would miss them."""

import tarfile
import zipfile
from collections.abc import Iterator
from typing import IO

from rcclab.host import secrets
from rcclab_analysis import compression

_UNREADABLE = (b"\x04\x22\x4d\x18", b"7z\xbc\xaf", b"Rar!\x1a")
"""How LZ4, 7-Zip and RAR files start."""
_DAMAGE = (*compression.ERRORS, RuntimeError, tarfile.TarError, zipfile.BadZipFile)
_DEEPEST = 4
_MOST_UNPACKED = 8 << 30
_CHUNK = 1 << 20


def may_pack_a_secret(file: IO[bytes], depth: int = 0) -> bool:
    """Whether something packed in the file holds a secret, or cannot be searched for one. The file is rewound."""
    try:
        return any(
            depth >= _DEEPEST or _may_hold_a_secret(one) or may_pack_a_secret(one, depth + 1) for one in _members(file)
        )
    except _DAMAGE:
        return True
    finally:
        file.seek(0)


def _may_hold_a_secret(file: IO[bytes]) -> bool:
    wanted = [value.encode(errors="surrogateescape") for value in secrets.values()]
    overlap, text = max(map(len, wanted), default=1), b""
    while chunk := file.read(_CHUNK):
        text = text[-overlap:] + chunk
        if any(value in text for value in wanted) or file.tell() > _MOST_UNPACKED:
            return True
    file.seek(0)
    return False


def _members(file: IO[bytes]) -> Iterator[IO[bytes]]:
    head = file.read(512)
    file.seek(0)
    if head.startswith(_UNREADABLE):
        raise NotImplementedError
    if head.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(file)
        yield from map(archive.open, archive.infolist())
    elif head[257:262] == b"ustar":
        tar = tarfile.TarFile(fileobj=file)
        yield from filter(None, (tar.extractfile(member) for member in tar if member.isfile()))
    elif head.startswith(compression.MAGIC):
        yield compression.decompressed(file, head)
