"""Where a HIP library keeps its GPU code: in a clang offload bundle inside it, or in kpack files beside it."""

import os
import re
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import msgspec

from rcclab_analysis import compression

_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED_HEADER_BYTES = {1: 20, 2: 24, 3: 32}
_INDEX_BYTES = 1 << 16
_USUAL_KPACK = "../.kpack/rccl*.kpack"


class _Reference(msgspec.Struct):
    kpack_search_paths: list[str]


def bundled_targets(section: bytes) -> tuple[str, ...]:
    """Return the GPU targets in the first bundle of a `.hip_fatbin` section, or none if it is in no known form."""
    try:
        index = _decompressed(section) if section.startswith(b"CCOB") else section
        names = list(_entry_names(index)) if index.startswith(_BUNDLE) else []
    except (*compression.ERRORS, struct.error, KeyError):
        return ()
    return tuple(sorted({match[0] for name in names if (match := re.search(r"gfx.+", name))}))


def kpack_patterns(section: bytes) -> tuple[str, ...]:
    """Return glob patterns for the kernel files that a `.rocm_kpack_ref` section names."""
    try:
        paths = msgspec.msgpack.decode(section.rstrip(b"\0"), type=_Reference).kpack_search_paths
    except msgspec.MsgspecError:
        paths = []
    patterns = tuple(path.replace("@GFXARCH@", "*") for path in paths if not path.startswith("/"))
    return patterns if patterns and all(path.endswith(".kpack") for path in patterns) else (_USUAL_KPACK, *patterns)


def kpack_files(library: Path, patterns: Iterable[str]) -> dict[str, Path]:
    """Return the kernel files that lie beside a library, by their path from its folder."""
    folder = library.resolve().parent
    found = (file for pattern in patterns for file in folder.glob(pattern) if file.is_file() and file.stat().st_size)
    return {os.path.relpath(file, folder): file for file in sorted(found)}


def kpack_among(paths: Iterable[PurePosixPath], folder: PurePosixPath, patterns: Iterable[str]) -> list[PurePosixPath]:
    """Return those of `paths` that a library in `folder` would read."""
    wanted = [PurePosixPath(os.path.normpath(folder / pattern)) for pattern in patterns]
    return [path for path in paths if any(path.parent == each.parent and path.match(each.name) for each in wanted)]


def named_targets(files: Iterable[str]) -> tuple[str, ...]:
    """Return the GPU targets in the names of kpack files."""
    return tuple(sorted({match[1] for file in files if (match := re.search(r"(gfx[^/]+)\.kpack$", file))}))


def _decompressed(section: bytes) -> bytes:
    version, method = struct.unpack_from("<HH", section, 4)
    body = section[_COMPRESSED_HEADER_BYTES[version] :]
    if method == 0:
        return zlib.decompressobj().decompress(body, _INDEX_BYTES)
    return compression.start_of_zstd_frame(body, _INDEX_BYTES)


def _entry_names(index: bytes) -> Iterable[str]:
    (count,) = struct.unpack_from("<Q", index, len(_BUNDLE))
    at = len(_BUNDLE) + 8
    for _ in range(count):
        _, _, length = struct.unpack_from("<QQQ", index, at)
        at += 24 + length
        yield index[at - length : at].decode(errors="replace")
