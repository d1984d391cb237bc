"""Read a log in one pass, and give each line to the callbacks that asked for it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rcclab_analysis.logs.lines import Line, LineFilter
from rcclab_analysis.logs.literals import LiteralSearch

_FIRST_QUOTA = 2000
_LATER_QUOTA = 200
_STRETCH = 64 << 20


class Topic(NamedTuple):
    """A subscription to one kind of line: `take` is called with each line that contains one of `literals`."""

    literals: tuple[str, ...]
    take: Callable[[Line], None]
    repetitive: bool = False
    """After thousands of such lines, only a sample of the rest is read. A flood would otherwise take minutes."""
    also: Callable[[str], object] | None = None
    """For a topic with no literal: whether it wants a line. Every line then has to be decoded."""


class Scan:
    """Feed it a log's chunks, then close it. The topics that want a line get it in the order given."""

    def __init__(self, topics: Sequence[Topic]) -> None:
        self._topics = topics
        self._owners = [index for index, topic in enumerate(topics) for _ in topic.literals]
        self._literals = LiteralSearch([literal for topic in topics for literal in topic.literals])
        self._unfiltered = {index for index, topic in enumerate(topics) if topic.also}
        self._quotas = {index: _FIRST_QUOTA for index, topic in enumerate(topics) if topic.repetitive}
        self._muted: set[int] = set()
        self._stretch = 0
        self._filter = LineFilter(self._wanted(), self._also if self._unfiltered else None)

    def feed(self, chunk: bytes) -> None:
        lines = self._filter.feed(chunk)
        self._dispatch(lines)
        self._stretch += len(chunk)
        if self._stretch >= _STRETCH:
            self._stretch = 0
            self._quotas = {index: max(left, _LATER_QUOTA) for index, left in self._quotas.items()}
        if lines or not self._stretch:
            muted = {index for index, left in self._quotas.items() if left <= 0}
            if muted != self._muted:
                self._muted = muted
                self._filter.look_for(self._wanted())

    def close(self) -> None:
        self._dispatch(self._filter.close())

    def _wanted(self) -> list[str]:
        return [text for index, topic in enumerate(self._topics) if index not in self._muted for text in topic.literals]

    def _also(self, text: str) -> bool:
        return any(also(text) for index in self._unfiltered if (also := self._topics[index].also))

    def _dispatch(self, lines: list[Line]) -> None:
        for line in lines:
            hits = self._literals.find(line.text.encode())
            for index in sorted({self._owners[hit[0]] for hit in hits} - self._muted | self._unfiltered):
                if index in self._quotas:
                    self._quotas[index] -= 1
                self._topics[index].take(line)
