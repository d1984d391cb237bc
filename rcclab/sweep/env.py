"""Read and merge layers of environment variables, keeping where each variable was set for error messages."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from rcclab.sweep import values
from rcclab.sweep.tree import Node
from rcclab.sweep.words import RUN_VARIABLES, is_expand, read_word
from rcclab.workloads.spec import Expanded
from rcclab_analysis.results.plan import INHERITED

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
RANK_VARIABLES = ("NNODES", "NODE_RANK", "RCCLAB_SCRATCH")
INTERFACES = ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME")
"""What points RCCL and Gloo at the interface that the coordinator uses."""


@dataclass(frozen=True)
class Variable:
    node: Node
    value: str | None
    """None leaves the value that the image or the host has."""
    append: str | None = None
    prepend: str | None = None

    @property
    def shown(self) -> str:
        if self.append or self.prepend:
            return _joined(self.prepend, INHERITED, self.append)
        return "unset" if self.value is None else self.value


Env = dict[str, Variable]


def read_env(node: Node) -> Env:
    return {name: read_variable(name, child) for name, child in env_entries(node).items()}


def env_entries(node: Node) -> dict[str, Node]:
    if node and not isinstance(node.value, dict):
        raise node.error("expected a mapping. Write NAME: value, not NAME=value.")
    return node.entries()


def read_variable(name: str, node: Node) -> Variable:
    if not NAME.fullmatch(name):
        shown = re.split(r"[=:]", name)[0]  # What follows may be a token.
        raise Node(None, node.place).error(
            f"env: {shown!r} does not start a 'NAME: value' entry. Put a colon and a space after the name,"
            " and quotes around a value that holds a comma."
        )
    if name in RANK_VARIABLES:
        raise node.error("rcclab sets this for each rank. Remove it; a cell's nodes gives the node count.")
    if isinstance(node.value, tuple):
        raise node.error(
            "a list multiplies out only in a cell's env or an arm's. Move it there, or quote the value as text."
        )
    if is_expand(node):
        if name in RUN_VARIABLES:
            raise node.error("this is one of the variables that are expanded. Give it a plain value.")
        return Variable(node, read_word(node))
    if isinstance(node.value, dict):
        if not node.value or not node.value.keys() <= {"append", "prepend"}:
            fix = "If it is text that starts with a brace, put it in quotes."
            raise node.wrong("a value, {prepend: PATH}, {append: PATH} or {expand: TEXT}", fix)
        before = ":".join(_search_folder(item) for item in node["prepend"].items())
        return Variable(node, None, ":".join(values.lines(node["append"])), before)
    if node.value == "" and not node:
        raise node.error(
            'has no value. Write "" for an empty one, or null to drop it.'
            " If it is the end of a value that holds a comma, put that value in quotes."
        )
    return Variable(node, node.text() if node else None)


def _search_folder(node: Node) -> str:
    """A relative folder starts from the sweep file, so that it means the same wherever the workload starts."""
    text = values.line(node)
    return ":".join(part if part.startswith("/") else values.host_path(node, part) for part in text.split(":") if part)


def defaults(variables: Mapping[str, str], node: Node) -> Env:
    """Make a layer of rcclab's default variables. Errors about them point at `node`."""
    return {name: Variable(node, value) for name, value in variables.items()}


def layered(layers: Iterable[Env]) -> Env:
    """Merge the layers, with later ones winning. An `append` or a `prepend` adds to the earlier value."""
    env: Env = {}
    for layer in layers:
        for name, variable in layer.items():
            adds = variable.append or variable.prepend
            env[name] = _added(env[name], variable) if adds and name in env else variable
    return {name: one for name, one in env.items() if one.value is not None or one.append or one.prepend}


def _added(below: Variable, added: Variable) -> Variable:
    if below.value is None:
        return Variable(added.node, None, _joined(below.append, added.append), _joined(added.prepend, below.prepend))
    if isinstance(below.value, Expanded):
        before, after = ((part or "").replace("$", "$$") for part in (added.prepend, added.append))
        return Variable(added.node, Expanded(_joined(before, below.value, after)))
    return Variable(added.node, _joined(added.prepend, below.value, added.append))


def _joined(*parts: str | None) -> str:
    return ":".join(filter(None, parts))


def read_secrets(node: Node) -> tuple[str, ...]:
    for item in node.items():
        if not (isinstance(item.value, str) and NAME.fullmatch(item.value)) or item.value.startswith("hf_"):
            raise item.error("expected a variable's name alone, such as HF_TOKEN. Export its value before you submit.")
    return tuple(dict.fromkeys(values.texts(node)))


def shown_values(env: Env, names: Iterable[str]) -> dict[str, str]:
    return {name: str(env[name].shown) for name in names if name in env}


def as_text(texts: Mapping[str, str]) -> dict[str, str]:
    """Turn each Expanded into a plain string, which is all that can be stored."""
    return {name: str(text) for name, text in texts.items()}


def differing(rows: Sequence[Mapping[str, str]]) -> set[str]:
    """Return the names whose value is not the same in every row."""
    return {name for row in rows for name, _ in row.items() ^ rows[0].items()}
