"""Pick the few lines that matter out of a stream of bytes, in bounded memory.

Nearly all of a big log is NCCL INFO. So whole chunks are searched for literals, and only a line that holds one is
decoded and parsed.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from rcclab_analysis.logs.literals import LiteralSearch

_LONGEST_LINE = 32_768
_KEPT_TAIL = 4096
_ESCAPES = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]|[\x00-\x08\x0a-\x1f\x7f-\x9f\ufeff]")


class Line(NamedTuple):
    """One line, without colour codes or control characters."""

    offset: int
    text: str
    ended: bool = True
    """False when no line ending followed, so that the line may have been cut."""


def clean(raw: bytes) -> str:
    text = raw.decode(errors="replace")
    return text if text.isprintable() else _ESCAPES.sub("", text).replace("\xa0", " ")


def excerpt(text: str, around: int = 0, limit: int = 300) -> str:
    """At most `limit` characters of a line, with position `around` in view."""
    start = 0 if around < limit * 2 // 3 or len(text) <= limit else around - limit // 3
    text = ("..." + text[start:] if start else text).strip()
    return text if len(text) <= limit else text[: limit - 3] + "..."


class LineFilter:
    """Turns chunks into the lines that hold one of `literals`, or that `also` accepts."""

    def __init__(self, literals: Iterable[str], also: Callable[[str], object] | None = None) -> None:
        self._also = also
        self._pending = b""
        self._offset = 0
        self.look_for(literals)

    def look_for(self, literals: Iterable[str]) -> None:
        self._search = LiteralSearch(sorted(set(filter(None, literals))))

    def feed(self, chunk: bytes) -> list[Line]:
        # A progress bar ends its lines with a bare carriage return.
        block = self._pending + (chunk.replace(b"\r", b"\n") if b"\r" in chunk else chunk)
        end = block.rfind(b"\n") + 1
        if len(block) - end > _LONGEST_LINE:
            end = self._safe_cut(block)
        return self._take(block, end)

    def close(self) -> list[Line]:
        return self._take(self._pending, len(self._pending))

    def _safe_cut(self, block: bytes) -> int:
        """Where to break an endless line, so that the break is not inside something worth reading."""
        start = len(block) - 2 * _KEPT_TAIL
        hits = self._hits(block[start:])
        return start + min(hits[0] - 256, _KEPT_TAIL) if hits else start + _KEPT_TAIL

    def _hits(self, data: bytes) -> list[int]:
        return sorted(start for _, start in self._search.find(data))

    def _take(self, block: bytes, end: int) -> list[Line]:
        spans = dict(self._spans(block, end))
        if self._also:
            start = 0
            for raw in block[:end].split(b"\n"):
                if raw and self._also(clean(raw)):
                    spans[start] = start + len(raw)
                start += len(raw) + 1
        lines = [
            Line(self._offset + start, clean(block[start:stop]), stop < end) for start, stop in sorted(spans.items())
        ]
        self._pending = block[end:]
        self._offset += end
        return lines

    def _spans(self, block: bytes, end: int) -> Iterator[tuple[int, int]]:
        stop = 0
        for hit in self._hits(block):
            if stop <= hit < end:
                stop = block.find(b"\n", hit, end)
                stop = end if stop < 0 else max(stop, hit + 1)
                yield block.rfind(b"\n", 0, hit) + 1, stop
