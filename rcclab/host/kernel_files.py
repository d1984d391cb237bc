"""Read files of /proc and /sys. Any of them may be missing, refused, or gone with its process, and is then empty."""

from contextlib import suppress
from pathlib import Path


def read_bytes(file: str | Path) -> bytes:
    with suppress(OSError):
        return Path(file).read_bytes()
    return b""


def read_text(file: str | Path) -> str:
    return read_bytes(file).decode(errors="replace")


def read_number(file: Path) -> int | None:
    with suppress(ValueError):
        return int(read_bytes(file))
    return None


def read_table(file: str) -> list[list[str]]:
    """Return the rows below the heading."""
    return [row.split() for row in read_text(file).splitlines()[1:]]
