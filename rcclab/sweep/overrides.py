"""`--set KEY=VALUE`: change one value of the tree, as if it had been typed in the file."""

import re
from collections.abc import Sequence
from dataclasses import replace

from rcclab.sweep.parsing import check_characters, parse
from rcclab.sweep.tree import Node, Place, merge, suggest
from rcclab_analysis.errors import InputError

# Keys that may be written as one value, and the subkeys that the value sets.
_SHORTHAND = {"cluster": ("base",), "pairs": ("min", "max")}


def apply_overrides(root: Node, settings: Sequence[str]) -> Node:
    """Return the tree with each dotted key set. Errors name only the key, since the value may be a secret.

    `null` removes an arm or an item of a list. That is done last, so that an index means the same in every setting.
    """
    for setting in settings:
        root = _set(root, setting, "")
    return _without_removed(root) if settings else root


def _without_removed(node: Node) -> Node:
    if isinstance(node.value, tuple):
        return replace(node, value=tuple(_without_removed(item) for item in node.value if item.value is not None))
    if isinstance(node.value, dict):
        kept = {key: _without_removed(child) for key, child in node.value.items() if child.value is not None}
        return replace(node, value=kept)
    return node


def _set(node: Node, rest: str, done: str) -> Node:
    children = _children(node)
    name = _first_name(node, rest, children, done)
    key, tail = done + name, rest[len(name) + 1 :]
    place = Place(f"--set {key}", node.place.folder)
    child = children[name] if name in children else Node(None, place, path=key)
    if rest[len(name)] != "=":
        changed = _set(_as_mapping(child, name, place), tail, key + ".")
    elif not (value := _value(tail, place)) and (done == "arms." or isinstance(node.value, tuple)):
        changed = Node(None, place)
    else:
        changed = merge(child, value)
        if key == "arms" and isinstance(value.value, dict):
            removed = {arm: Node(None, place) for arm, given in value.value.items() if given.value and not given}
            changed = Node(changed.entries() | removed, changed.place)
    if isinstance(node.value, tuple):
        return Node(tuple(changed if item.path == child.path else item for item in node.items()), node.place)
    return Node(children | {name: changed}, node.place)


def _children(node: Node) -> dict[str, Node]:
    """Return the children by key. List items are addressed by index, from 0, and cells also by `name`."""
    if not isinstance(node.value, tuple):
        return node.entries()
    items = node.items()
    named = {item["name"].text(): item for item in items if isinstance(item.value, dict) and item["name"]}
    return {str(index): item for index, item in enumerate(items)} | named


def _first_name(node: Node, rest: str, children: dict[str, Node], done: str) -> str:
    """A name may hold `.` or `=`, so the longest one that exists is taken before any splitting."""
    known = [name for name in children if rest.startswith((name + ".", name + "=")) and "=" in rest[len(name) :]]
    if known:
        return max(known, key=len)
    name = re.split(r"[.=]", rest)[0]
    label = f"--set {done}{rest.partition('=')[0]}"
    if not name or "=" not in rest:
        raise InputError(f"{label}: expected KEY=VALUE, such as slurm.partition=gpu.")
    if done == "arms." or isinstance(node.value, tuple):
        raise InputError(f"{label}: {done[:-1]} has no such entry. {suggest(name, children)}")
    return name


def _as_mapping(node: Node, name: str, place: Place) -> Node:
    if not (node and isinstance(node.value, str)):
        return node
    if name not in _SHORTHAND:
        raise InputError(f"{place.label}: it holds a single value, so it has no keys. Set {node.path} itself.")
    return Node(dict.fromkeys(_SHORTHAND[name], node), node.place, path=node.path)


def _value(text: str, place: Place) -> Node:
    if text.startswith(("[", "{", "'", '"')):
        return parse(text, lambda _: place)
    check_characters(text, lambda _: place)
    return Node(text, place, quoted=not text)
