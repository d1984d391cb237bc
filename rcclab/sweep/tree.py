"""A YAML value that keeps its text as typed and the place where it was typed."""

import difflib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from rcclab_analysis.errors import InputError

_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True, slots=True)
class Place:
    label: str
    """`sweep.yaml:12`, or the `--set` that gave the value."""
    folder: Path
    """What a relative path typed here is relative to."""


@dataclass(frozen=True, slots=True)
class Node:
    """Text, a list or a mapping. A key that is not there gives a node whose value is None, at its parent's place."""

    value: "str | tuple[Node, ...] | dict[str, Node] | None"
    place: Place
    quoted: bool = False
    path: str = ""

    def __bool__(self) -> bool:
        """Whether a value is given. An unquoted `null` counts as no value, so it unsets an inherited one."""
        if isinstance(self.value, str):
            return self.quoted or self.value not in _NULLS
        return self.value is not None

    def __getitem__(self, key: str) -> "Node":
        child = self._mapping().get(key)
        return self._below(key, Node(None, self.place) if child is None else child)

    def entries(self) -> dict[str, "Node"]:
        return {key: self._below(key, child) for key, child in self._mapping().items()}

    def items(self) -> list["Node"]:
        """Return a list's items. A single value stands for a list of one."""
        if isinstance(self.value, tuple):
            return [self._below(str(index), child) for index, child in enumerate(self.value)]
        return [self] if self else []

    def children(self) -> Iterable["Node"]:
        """Return a mapping's values or a list's items. Text has none."""
        if isinstance(self.value, dict):
            return self.entries().values()
        return self.items() if isinstance(self.value, tuple) else ()

    def leaves(self) -> Iterator["Node"]:
        if isinstance(self.value, str):
            yield self
        for child in self.children():
            yield from child.leaves()

    def without(self, *keys: str) -> "Node":
        kept = {key: child for key, child in self._mapping().items() if key not in keys}
        return Node(kept, self.place, path=self.path)

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.wrong("a single value", "If it is text that starts with a bracket, put it in quotes.")
        return self.value

    def says(self, problem: str) -> str:
        path = "" if self.place.label == f"--set {self.path}" else self.path
        return ": ".join(part for part in (self.place.label, path, problem) if part)

    def error(self, problem: str) -> InputError:
        return InputError(self.says(problem))

    def wrong(self, expected: str, fix: str = "") -> InputError:
        if isinstance(self.value, str) and self.value:
            found = repr(self.value if len(self.value) <= 60 else self.value[:57] + "...")
        else:
            found = {"tuple": "a list", "dict": "a mapping"}.get(type(self.value).__name__, "nothing")
        return self.error(f"expected {expected}, found {found}. {fix}".strip())

    def _mapping(self) -> dict[str, "Node"]:
        if isinstance(self.value, dict):
            return self.value
        if self:
            raise self.wrong("a mapping", "Write it as {key: value}, with a space after the colon.")
        return {}

    def _below(self, key: str, child: "Node") -> "Node":
        return Node(child.value, child.place, child.quoted, f"{self.path}.{key}" if self.path else key)


def merge(lower: Node, upper: Node) -> Node:
    """Merge two nodes, with `upper` winning. Mappings merge key by key, and any other value replaces."""
    if upper.value is None:
        return lower
    if not (isinstance(lower.value, dict) and isinstance(upper.value, dict)):
        return upper
    merged = dict(lower.value)
    for key, child in upper.value.items():
        merged[key] = merge(merged[key], child) if key in merged else child
    return Node(merged, upper.place, path=upper.path)


def closest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `word` is probably a typo of."""
    folded = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), folded, n=1, cutoff=0.7)
    return folded[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Name the likely choice, or else the choices."""
    names = list(choices)
    if match := closest(word, names):
        return f"Did you mean {match!r}?"
    return f"Choose from: {', '.join(names[:40])}{', ...' if len(names) > 40 else ''}."
