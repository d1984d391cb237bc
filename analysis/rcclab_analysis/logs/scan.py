"""Read a log in one pass, and give each line to the callbacks that asked for it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from rcclab_analysis.logs.lines import Line, LineFilter, Picked

_FIRST_QUOTA = 2000
_LATER_QUOTA = 200
_STRETCH = 64 << 20
_LINES_PER_COMPILATION = 400
"""The search is compiled anew once it has picked this many lines that nobody wants, which takes about as long."""


class Topic(NamedTuple):
    """A subscription to one kind of line: `take` is called with each line that contains one of `literals`."""

    literals: tuple[str, ...]
    take: Callable[[Line], None]
    repetitive: bool = False
    """After thousands of such lines, only a sample of the rest is read. A flood would otherwise take minutes."""
    wants_all: Callable[[], bool] | None = None
    """Whether it wants the next line, whatever that holds. Reading is slow for as long as it does."""
    most: int | None = None
    """For a topic that a sample would mislead: it gets this many lines, and no more."""


class KeptLines:
    """Holds back the lines of some topics, since only a log's end shows which of its runs each belongs to."""

    def __init__(self, topics: Sequence[Topic]) -> None:
        self._lines: list[tuple[int, Line]] = []
        self.topics = [topic._replace(take=partial(self._keep, index)) for index, topic in enumerate(topics)]

    def _keep(self, index: int, line: Line) -> None:
        self._lines.append((index, line))

    def replay(self, topics: Sequence[Topic], since: int, until: int) -> None:
        """Give the lines between two offsets to the same topics of another reader."""
        for index, line in self._lines:
            if since <= line.offset <= until:
                topics[index].take(line)


class Scan:
    """Feed it a log's chunks, then close it. The topics that want a line get it in the order given."""

    def __init__(self, topics: Sequence[Topic]) -> None:
        self._topics = topics
        self._owners: defaultdict[str, list[int]] = defaultdict(list)
        for index, topic in enumerate(topics):
            for literal in topic.literals:
                self._owners[literal].append(index)
        self._askers = [(index, topic.wants_all) for index, topic in enumerate(topics) if topic.wants_all]
        self._quotas = {
            index: topic.most or _FIRST_QUOTA for index, topic in enumerate(topics) if topic.repetitive or topic.most
        }
        self._muted: set[int] = set()
        self._wanting_all: set[int] = set()
        self._stretch = self._unwanted = 0
        self._filter = LineFilter(self._owners, self._wants_all)

    def feed(self, chunk: bytes) -> None:
        self._dispatch(self._filter.feed(chunk))
        self._stretch += len(chunk)
        if self._stretch >= _STRETCH:
            sampled = {index for index in self._quotas if self._topics[index].repetitive}
            self._quotas |= {index: max(self._quotas[index], _LATER_QUOTA) for index in sampled}
            self._stretch, self._muted = 0, self._muted - sampled
            self._search_for_wanted()
        elif self._unwanted >= _LINES_PER_COMPILATION:
            self._search_for_wanted()

    def close(self) -> None:
        self._dispatch(self._filter.close())

    def _search_for_wanted(self) -> None:
        self._unwanted = 0
        self._filter.look_for(text for text, owners in self._owners.items() if not self._muted.issuperset(owners))

    def _wants_all(self) -> bool:
        self._wanting_all = {index for index, wants_all in self._askers if wants_all()}
        return bool(self._wanting_all)

    def _dispatch(self, lines: Iterable[Picked]) -> None:
        for line, literals in lines:
            takers = {index for literal in literals for index in self._owners[literal]} - self._muted
            self._unwanted += bool(literals and not takers)
            for index in sorted(takers | self._wanting_all):
                if index in self._quotas:
                    self._quotas[index] -= 1
                    if not self._quotas[index]:
                        self._muted.add(index)
                self._topics[index].take(line)
