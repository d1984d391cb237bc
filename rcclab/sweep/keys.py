"""Refuse the keys that a sweep file or a cluster profile does not have."""

from collections.abc import Iterator

from rcclab.sweep.schema import ANY, SWEEP, WORKLOAD, Keys
from rcclab.sweep.tree import Node, closest, suggest


def paths(keys: Keys) -> Iterator[str]:
    """Yield each key's dotted path. A mapping's own keys come before the keys nested in them."""
    yield from keys
    for name, below in keys.items():
        if isinstance(below, dict):
            yield from (f"{name}.{path}" for path in paths(below))


def without_anchors(root: Node) -> Node:
    """Drop the top-level `x-` keys, which only hold anchors."""
    return root.without(*(key for key in root.entries() if key.startswith("x-")))


def check_keys(node: Node, keys: Keys) -> None:
    """Refuse an unknown key at any depth. A wrong type is left to the reader of that value."""
    if isinstance(each := keys.get(ANY), dict):
        for child in node.children():
            check_keys(child, each)
    elif isinstance(node.value, dict):
        for name, child in node.entries().items():
            if name not in keys:
                raise Node(None, child.place, path=node.path).error(f"unknown key {name!r}. {_fix(name, child, keys)}")
            if isinstance(below := keys[name], dict):
                check_keys(child, below)


def _fix(name: str, child: Node, keys: Keys) -> str:
    if name.partition(":")[0] in keys:
        return "Put a space after the colon."
    if "library" in keys and name in WORKLOAD:
        return "It belongs under workload: check the indentation."
    if name.isupper() and name.lower() not in keys and "env" in keys:
        return "A variable goes under env."
    homes = sorted((path for path in paths(SWEEP) if path.rpartition(".")[2] == name), key=lambda p: p.count("."))
    if homes:
        home = homes[0].rpartition(".")[0].replace("arms.*", "an arm").replace("cells.*", "a cell")
        return f"It belongs {f'under {home}' if home else 'at the top level'}: check the indentation."
    if child.value == "" and not child and not closest(name, keys):
        return "Inside braces, put a value that holds a comma in quotes."
    return suggest(name, keys)
