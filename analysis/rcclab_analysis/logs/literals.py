"""Find hundreds of fixed texts in one pass.

Hyperscan takes a quarter of the time that Aho-Corasick libraries need for this many, which is most of `diagnose`.
"""

from collections.abc import Sequence
from functools import lru_cache

import hyperscan


class LiteralSearch:
    """Each instance is for one thread."""

    def __init__(self, literals: Sequence[str]) -> None:
        # The binding would end a literal at a NUL. No line holds one, or a newline.
        self._literals = tuple(literal.replace("\0", "\n").encode(errors="replace") for literal in literals)
        self._database = _compiled(self._literals) if literals else None
        self._scratch = hyperscan.Scratch(self._database) if self._database else None

    def find(self, data: bytes) -> list[tuple[int, int]]:
        """Return the literal's index and the start of every match, overlapping ones included."""
        found: list[tuple[int, int]] = []

        def on_match(index: int, _start: int, end: int, _flags: int, _context: object) -> None:
            found.append((index, end - len(self._literals[index])))

        if self._database and data:
            self._database.scan(data, on_match, scratch=self._scratch)
        return found


@lru_cache(maxsize=32)
def _compiled(literals: tuple[bytes, ...]) -> hyperscan.Database:
    database = hyperscan.Database()
    database.compile(literals, literal=True)
    return database
