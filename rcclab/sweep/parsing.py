"""Parse YAML into a tree of nodes. Every value stays text, so YAML never turns `no` into False or 1.10 into 1.1."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml

from rcclab.sweep.tree import Node, Place
from rcclab_analysis.errors import InputError

MAX_BYTES = 1024 * 1024
MAX_VALUES = 100_000
MAX_DEPTH = 32

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAGS = (None, *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "map", "seq")))
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_HINTS = (
    (r"^ *\t", "Indent with spaces, not tabs."),
    ("\u00a0", "Retype the line: it contains a no-break space, which is common in pasted text."),
    (r"^```", "Remove the Markdown fence lines."),
    (r"^(<{7}|={7}|>{7})", "Resolve the merge conflict."),
    (r"[\[{].*\$\{", "Inside brackets, put a value that holds ${...} in quotes."),
    (r'".*\\', "Use single quotes around a value that holds a backslash."),
    (r"(: |- )[%@`*]", "Put a value that starts with a symbol in quotes."),
    (r"^[^\[{]*: [^\[{'\"]*: ", "Put a value that holds ': ' in quotes."),
    (r"^\s*[\w-]+:\S", "Put a space after the colon."),
    (r"^\s*[\w-]+\s*=", "Write key: value, not key=value."),
)


def read_text(path: Path) -> str:
    """Return a file's text with Unix line ends, however an editor saved it."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of 1 MiB. Is it the right file?")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not {error.encoding.upper()} text. Save the file as UTF-8.") from None
    return re.sub(r"\r+\n|\r", "\n", text.lstrip("\ufeff").removesuffix("\x1a"))


def parse_file(path: Path, text: str, folder: Path | None = None) -> Node:
    """Relative paths start from `folder`, by default the file's own."""
    start = (folder or path.absolute().parent).resolve()
    return parse(text, lambda line: Place(f"{path}:{line}", start))


def parse(text: str, place: Callable[[int], Place]) -> Node:
    """Parse one YAML document. `place` names a line, counted from 1."""
    check_characters(text, place)
    try:
        documents = [node for node in _Composer(yaml.parse(text, LOADER), place).documents() if node]
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text.split("\n"), place) from None
    if len(documents) > 1:
        raise documents[1].error("a second YAML document starts here. Remove the '---' above it.")
    return documents[0] if documents else Node(None, place(1))


def check_characters(text: str, place: Callable[[int], Place]) -> None:
    if found := _CONTROL.search(text):
        label = place(text.count("\n", 0, found.start()) + 1).label
        raise InputError(f"{label}: holds the control character {found[0]!a}. Remove it, and save as UTF-8 text.")


def _syntax_error(error: yaml.MarkedYAMLError, lines: list[str], place: Callable[[int], Place]) -> InputError:
    # The line itself is not shown, since it may hold a token.
    marks = [min(mark.line, len(lines) - 1) for mark in (error.problem_mark, error.context_mark) if mark] or [0]
    # A line that lacks its ': ' reads as the start of a long value, and YAML objects only on the next.
    suspects = [*marks, marks[0] - 1] if marks[0] and "mapping values" in str(error.problem) else marks
    hints = ((line, hint) for pattern, hint in _HINTS for line in suspects if re.search(pattern, lines[line][:500]))
    line, hint = next(hints, (marks[0], "Check the indentation, and that every bracket and quote is closed."))
    context = f" {error.context} that starts on line {marks[-1] + 1}" if error.context and marks[-1] != line else ""
    return InputError(f"{place(line + 1).label}: not valid YAML: {error.problem}{context}. {hint}")


class _Composer:
    """Builds nodes from parser events. Each alias counts at its full size, so aliases cannot get around the limits."""

    def __init__(self, events: Iterator[Any], place: Callable[[int], Place]) -> None:
        self._events, self._place = events, place
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        self._size = self._deepest = 0

    def documents(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._node(event, 0)

    def _node(self, event: Any, depth: int) -> Node:
        here = Node(None, self._place(event.start_mark.line + 1))
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise here.error(f"*{event.anchor} has no complete &{event.anchor} above it. If it is text, quote it.")
            node, size, height = self._anchors[event.anchor]
            self._count(size, depth + height, here)
            return node
        if event.tag not in _TAGS:
            raise here.error(f"the YAML tag {event.tag} is not supported. If it is text, put it in quotes.")
        size, deepest, self._deepest = self._size, self._deepest, depth
        self._count(1 + len(getattr(event, "value", "")) // 100, depth, here)
        node = self._content(event, depth, here)
        if event.anchor:
            self._anchors[event.anchor] = (node, self._size - size, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return node

    def _count(self, size: int, depth: int, here: Node) -> None:
        self._size, self._deepest = self._size + size, max(self._deepest, depth)
        if self._size > MAX_VALUES:
            raise here.error(f"more than the limit of {MAX_VALUES:,} values, with aliases expanded. Split the sweep.")
        if depth > MAX_DEPTH:
            raise here.error(f"nested deeper than the limit of {MAX_DEPTH} levels. Check the brackets.")

    def _content(self, event: Any, depth: int, here: Node) -> Node:
        if isinstance(event, yaml.ScalarEvent):
            if "\0" in event.value:
                raise here.error("a value cannot hold a NUL character. Use single quotes to keep a backslash.")
            if not event.style and re.match("[\u2018\u201c\u201e]|[\u00a0\u200b\ufeff]", event.value):
                raise here.error(f"starts with {event.value[0]!a}, common in pasted text. Retype the quote or space.")
            return Node(event.value, here.place, quoted=bool(event.style or event.tag))
        children = []
        while not isinstance(child := next(self._events), yaml.CollectionEndEvent):
            children.append(self._node(child, depth + 1))
        return Node(tuple(children) if isinstance(event, yaml.SequenceStartEvent) else _mapping(children), here.place)


def _mapping(children: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    inherited: dict[str, Node] = {}
    for key, child in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise key.wrong("a name as the key", "If it is text that starts with a bracket, put it in quotes.")
        if key.value == "<<" and not key.quoted:
            for source in child.items():
                inherited |= {name: node for name, node in source.entries().items() if name not in inherited}
        elif key.value in own:
            raise key.error(f"{key.value!r} is repeated: it is already at {own[key.value].place.label}. Keep one.")
        else:
            own[key.value] = Node(child.value, key.place, child.quoted)
    return inherited | own
