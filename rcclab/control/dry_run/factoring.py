"""Split a table of facts, one set for each cell and arm, so that each fact is said once."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Words = tuple[str, ...]


@dataclass
class Factored(Generic[Key]):
    """A run's facts are the shared ones, its arm's and its cell's, and then any exception for its arm in its cell."""

    shared: dict[Key, str] = field(default_factory=dict)
    arms: dict[int, dict[Key, str]] = field(default_factory=lambda: defaultdict(dict))
    cells: dict[int, dict[Key, str]] = field(default_factory=lambda: defaultdict(dict))
    exceptions: dict[int, dict[int, dict[Key, str | None]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(dict))
    )
    """By cell, then by arm. None means that the arm lacks a fact that the cell has."""


def factor(table: Sequence[Sequence[Mapping[Key, str]]]) -> Factored[Key]:
    """`table[cell][arm]` holds the facts of one arm in one cell."""
    result = Factored[Key]()
    for key in dict.fromkeys(key for row in table for facts in row for key in facts):
        rows = [[facts.get(key) for facts in row] for row in table]
        if any(row != rows[0] for row in rows):
            for cell, row in enumerate(rows):
                _add_to_cell(result, cell, key, row)
        elif len(set(rows[0])) == 1:
            result.shared[key] = table[0][0][key]
        else:
            for arm, value in enumerate(rows[0]):
                if value is not None:
                    result.arms[arm][key] = value
    return result


def _add_to_cell(result: Factored[Key], cell: int, key: Key, row: Sequence[str | None]) -> None:
    ((usual, _),) = Counter(row).most_common(1)
    if usual is not None:
        result.cells[cell][key] = usual
    for arm, value in enumerate(row):
        if value != usual:
            result.exceptions[cell][arm][key] = value


def template(commands: Collection[Words], first_slot: int = 1) -> tuple[list[str], dict[Words, dict[str, str]]]:
    """Return the quoted words that the commands share, with a slot such as `<1>` wherever they differ.

    Also return each command's text for the slots that it fills.
    """
    distinct = list(dict.fromkeys(commands))
    common: list[str] = list(distinct[0])
    for command in distinct[1:]:
        blocks = SequenceMatcher(None, common, command, autojunk=False).get_matching_blocks()
        common = [word for start, _, size in blocks for word in common[start : start + size]]
    gaps = {command: _gaps(command, common) for command in distinct}
    words: list[str] = []
    slots: dict[int, str] = {}
    for place in range(len(common) + 1):
        if any(own[place] for own in gaps.values()):
            slots[place] = f"<{first_slot + len(slots)}>"
            words.append(slots[place])
        words += map(shlex.quote, common[place : place + 1])
    filled = {
        command: {slot: shlex.join(own[place]) for place, slot in slots.items() if own[place]}
        for command, own in gaps.items()
    }
    return words, filled


def _gaps(command: Words, common: Sequence[str]) -> list[Words]:
    """Return the command's own words before each common word, and those after the last."""
    gaps, start = [], 0
    for word in common:
        found = command.index(word, start)
        gaps.append(command[start:found])
        start = found + 1
    return [*gaps, command[start:]]
