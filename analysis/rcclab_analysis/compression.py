"""Read gzip, xz, bzip2 and zstd, which are told apart by their first bytes."""

import bz2
import gzip
import lzma
import sys
import zlib
from collections.abc import Callable
from typing import IO, Any

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

GZIP = b"\x1f\x8b\x08"
_ZSTD_OPTIONS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
"""The long-range mode writes windows larger than the default limit."""
_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    GZIP: gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
    b"\x28\xb5\x2f\xfd": lambda file: zstd.open(file, options=_ZSTD_OPTIONS),
}
MAGIC = tuple(_OPENERS)
ERRORS = (EOFError, OSError, lzma.LZMAError, zlib.error, zstd.ZstdError)


def decompressed(file: IO[bytes], head: bytes) -> Any:
    """Return a stream of what a file with these first bytes holds. That is the file itself if it is not compressed."""
    return next((opener(file) for magic, opener in _OPENERS.items() if head.startswith(magic)), file)


def start_of_zstd_frame(data: bytes, size: int) -> bytes:
    """Return the first `size` bytes that the frame holds, whatever follows it."""
    return zstd.ZstdDecompressor(options=_ZSTD_OPTIONS).decompress(data, size)


def is_damage(error: Exception) -> bool:
    """Whether the data is at fault, and not the disk. gzip and bzip2 tell of damage by an OSError with no number."""
    return not (isinstance(error, OSError) and error.errno)
